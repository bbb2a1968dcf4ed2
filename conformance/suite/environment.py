"""The record of what a run ran on."""

import platform
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, NamedTuple

from conformance.diagnosis.versions import package_version
from conformance.errors import ConformanceError, UnavailableError
from conformance.execution.pool import Crash, Pool, WorkerGroup
from conformance.execution.targets import worker_group_of
from conformance.exporters.registry import EXPORTERS
from conformance.runtimes import gpu
from conformance.runtimes.base import Capabilities, Target
from conformance.runtimes.registry import open_runtime

_PACKAGES = ("rnn-conformance", "numpy", "onnx", "onnxscript", "onnx-ir", "torch")


class TargetDescription(NamedTuple):
    facts: dict[str, Any]
    promises: Capabilities
    gpus: Sequence[str] = ()
    driver: str | None = None


@dataclass(frozen=True)
class Describe:
    """A worker's job: open the target, which raises if this machine cannot run it."""

    target: Target
    cost = 0.0

    @property
    def group(self) -> WorkerGroup:
        return worker_group_of(self.target)

    def __call__(self) -> TargetDescription:
        target, runtime = self.target, open_runtime(self.target)
        facts = {"runtime": target.runtime, "provider": target.provider, "tf32": target.tf32, "version": "unknown"}
        try:
            facts |= {str(key): str(value) for key, value in runtime.describe().items()}
        except ConformanceError:
            raise
        except Exception as error:
            raise UnavailableError(f"{target.runtime} cannot describe itself: {error!r}") from error
        if "built_on" in facts and "built_on_version" not in facts:
            facts["built_on_version"] = open_runtime(Target(str(facts["built_on"]))).describe()["version"]
        if runtime.capabilities.precision:
            facts["judged_as"] = runtime.capabilities.precision
        if target.provider == "cpu":
            return TargetDescription(facts, runtime.capabilities)
        return TargetDescription(facts, runtime.capabilities, gpu.gpu_names(), gpu.driver_version())


def environment(described: Mapping[Target, TargetDescription], exports: Collection[str | None] = ()) -> dict[str, Any]:
    on_gpu = next((description for description in described.values() if description.gpus), None)
    packages = [*_PACKAGES, *(name for export, row in EXPORTERS.items() if export in exports for name in row.packages)]
    versions = {name: package_version(name) for name in packages if package_version(name)}
    return {
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "python": platform.python_version(),
        "platform": f"{platform.system()} {platform.release()} {platform.machine()}",
        "versions": versions
        | {target.runtime: description.facts["version"] for target, description in described.items()},
        "gpus": list(on_gpu.gpus) if on_gpu else [],
        "driver": on_gpu.driver if on_gpu else None,
        "targets": [description.facts for description in described.values()],
    }


def describe(pool: Pool, targets: Sequence[Target]) -> dict[Target, TargetDescription]:
    """Return what each target says of itself. Raises, before any check, if this machine cannot run one."""
    described = {}
    for position, outcome in pool.run([Describe(target) for target in targets]):
        if isinstance(outcome, Crash):
            raise UnavailableError(f"{targets[position].runtime} cannot start: {outcome.message}")
        described[position] = outcome
    return {target: described[position] for position, target in enumerate(targets)}
