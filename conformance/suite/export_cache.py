"""Exports by frameworks. They are slow, so they are made once, apart from the checks, and cached."""

import hashlib
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import msgspec

from conformance.diagnosis.versions import package_version
from conformance.errors import InputError, NotExpressibleError, RefusedError
from conformance.execution import worker
from conformance.execution.pipeline import Pipeline
from conformance.execution.pool import Crash, WorkerGroup
from conformance.execution.targets import worker_group_of
from conformance.exporters.registry import EXPORTERS
from conformance.files.atomic import write_bytes
from conformance.files.cache import cache_folder
from conformance.runtimes.base import RuntimeFailedError, Target
from conformance.suite.cases.base import Case, Golden
from conformance.suite.goldens.archives import encode
from conformance.suite.goldens.for_runs import golden_of
from conformance.suite.goldens.staging import current

_SECONDS = 600.0
_CHECKSUM_BYTES = 32
SOURCES = ("networks/**/*.py", "exporters/**/*.py", "suite/cases/**/*.py")


class Exported(msgspec.Struct, frozen=True):
    models: dict[str, bytes] = {}  # by part
    refusal: str | None = None
    is_unusable: bool = False  # the refusal is ours, of a project's entry


@dataclass(frozen=True)
class Export:
    case: Case
    golden_source: Golden | Path | None = field(compare=False)
    exporter: str

    @property
    def group(self) -> WorkerGroup:
        row = EXPORTERS[self.exporter]
        if row.shares_process_with:
            return worker_group_of(Target(row.shares_process_with))
        if row.remembers_sizes and self.case.traits.is_dynamic:
            return WorkerGroup(f"{self.exporter} dynamic", row.startup)
        return WorkerGroup(self.exporter, row.startup)

    @property
    def cost(self) -> float:
        return self.case.traits.model_count * EXPORTERS[self.exporter].seconds

    def __call__(self) -> Exported | Crash:
        worker.allow(_SECONDS)
        pipeline = Pipeline(Target(""), self.exporter)
        try:
            models = self.case.models(golden_of(self.case, self.golden_source, later_calls=False))
            return Exported({part: pipeline.exported(model).SerializeToString() for part, model in models.items()})
        except (RefusedError, NotExpressibleError) as refusal:
            return Exported(refusal=str(refusal))
        except RuntimeFailedError as failure:
            return Crash(str(failure))
        except InputError as error:
            if not self.case.traits.model:
                raise
            return Exported(refusal=str(error), is_unusable=True)


@cache
def _toolchain(exporter: str) -> bytes:
    """Return everything besides the case that an export depends on."""
    package = Path(__file__).parent.parent
    versions = [package_version(name) for name in EXPORTERS[exporter].packages]
    sources = [path.read_bytes() for pattern in SOURCES for path in sorted(package.glob(pattern))]
    return hashlib.sha256(b"\0".join([repr((versions, sys.version_info[:2])).encode(), *sources])).digest()


def _entry(export: Export) -> Path:
    source = export.golden_source
    numbers = current(source).read_bytes() if isinstance(source, Path) else encode(golden_of(export.case, source))
    key = hashlib.sha256(_toolchain(export.exporter) + f"{export.exporter} {export.case.digest}".encode() + numbers)
    return cache_folder() / f"{key.hexdigest()[:32]}.msgpack"


def _is_lasting(export: Export, exported: Exported) -> bool:
    """Return whether another try would give the same.

    A refusal may be the machine's doing, unless its class says not.
    """
    if exported.refusal is None:
        return bool(exported.models)
    return exported.refusal.partition(":")[0] in EXPORTERS[export.exporter].model_errors


def _sealed(entry: Path, content: bytes) -> bytes:
    """Return the content behind a checksum, which also ties it to this entry's name."""
    return hashlib.sha256(entry.name.encode() + content).digest() + content


def cached(export: Export) -> Exported | None:
    """Return the stored export. A damaged entry counts as none."""
    if export.case.traits.model:  # a user's module may depend on any code
        return None
    with suppress(OSError):
        entry = _entry(export)
        stored = entry.read_bytes()
        if stored == _sealed(entry, stored[_CHECKSUM_BYTES:]):
            return msgspec.msgpack.decode(stored[_CHECKSUM_BYTES:], type=Exported)
    return None


def store(export: Export, exported: Exported) -> None:
    """Keep an export for later runs, which may share the cache. One that cannot be written only costs time."""
    if not export.case.traits.model and _is_lasting(export, exported):
        with suppress(OSError, InputError, UnicodeError):
            entry = _entry(export)
            write_bytes(entry, _sealed(entry, msgspec.msgpack.encode(exported)))
