"""`run`: from a project or a catalogue to a report."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

from conformance.errors import InputError
from conformance.execution.pool import Pool
from conformance.execution.targets import has_provider, provider_names, targets_for, worker_group_of
from conformance.exporters.registry import DEFAULT_EXPORTS
from conformance.runtimes.kernel import DEFAULT_CONVENTION
from conformance.runtimes.registry import DEFAULT_RUNTIMES, adapter_of
from conformance.suite.catalogue.locations import locate
from conformance.suite.catalogue.scope import Scope, scope_of

if TYPE_CHECKING:
    from conformance.suite.results.report import Report

TIMEOUT = 30.0
PathLike = str | os.PathLike[str]


def run(
    *,
    providers: Sequence[str] = (),
    runtimes: Sequence[str] = (),
    exports: Sequence[str] = (),
    pattern: str | None = None,
    where: str | None = None,
    kernel: PathLike | Sequence[PathLike] = (),
    convention: PathLike | None = None,
    quick: bool = False,
    strict: bool = False,
    project: PathLike | None = None,
    catalogue: bool = False,
    models: PathLike | None = None,
    golden: PathLike | None = None,
    known_deviations: Sequence[PathLike] = (),
    shipped_deviations: bool = True,
    provider_options: Mapping[str, str] | None = None,
    optimization: str | None = None,
    shard: tuple[int, int] | None = None,
    jobs: int | None = None,
    timeout: float = TIMEOUT,
    boundaries: bool = True,
    progress: Callable[[int, int], None] | None = None,
    on_unusable: Callable[[str, str], None] = lambda model, reason: None,
) -> "Report":
    """Run the suite, as `conformance run` does. The verdict is `Report.conforms`.

    `where` chooses cases by their keys. `kernel` is one or more C files, whose weights are in `convention`.
    `on_unusable` is told at once of each model of a project that cannot be checked, as when its golden is stale.
    """
    started, options = time.monotonic(), provider_options or {}
    named, deviation_files = _unique(runtimes), [Path(path) for path in _unique(known_deviations)]
    sources = [Path(source) for source in _unique(kernel or ())]
    if sources and any((named, providers, exports, options, optimization, project)):
        raise InputError(
            "--kernel takes the place of a runtime, on the built-in cases. Leave out --runtime, --provider, "
            "--provider-option, --optimization, --export and --project"
        )
    if convention and not sources:
        raise InputError("--convention says how a kernel's weights are stored; add --kernel, or leave it out")
    if sources:
        scope, exports = Scope(locate(_path(models), _path(golden))), ["node"]
    else:
        scope = scope_of(_path(project), _path(models), _path(golden), catalogue)
    flags = [word for key, value in options.items() for word in ("--provider-option", f"{key}={value}")]
    if optimization:
        flags += ["--optimization", optimization]
    if timeout != TIMEOUT:
        flags += ["--timeout", f"{timeout:g}"]
    flags += [word for source in sources for word in ("--kernel", str(source))]
    if convention:
        flags += ["--convention", str(convention)]
    with ExitStack() as stack:
        if sources:
            from conformance.runtimes.kernel.compiling import compiled

            targets = [stack.enter_context(compiled(sources, str(convention or DEFAULT_CONVENTION)))]
        else:
            providers = _unique(providers)
            targets = targets_for(named or _runtimes_of(scope, providers), providers, options, optimization)
        pool = stack.enter_context(Pool(jobs, timeout))
        pool.prepare([worker_group_of(target) for target in targets])
        # Imported while the workers load their runtimes.
        from conformance.suite.catalogue.selection import select
        from conformance.suite.collector import Collector
        from conformance.suite.goldens.golden_store import unusable_models
        from conformance.suite.kernels import on_a_kernel, with_kernel_cases
        from conformance.suite.plan import checks_for

        collector = Collector(started, progress, scope, deviation_files, shipped_deviations, strict, shard, boundaries)
        listed = scope.cases()
        cases = select(with_kernel_cases(listed) if sources and not models else listed, pattern, shard, quick, where)
        if scope.project:
            collector.unusable = unusable_models([case for case in cases if case.traits.model], scope.locations)
        for model, reason in collector.unusable.items():
            on_unusable(model, reason)
        checks = []
        usable = (case for case in cases if case.traits.model not in collector.unusable)
        for locations, located in groupby(usable, scope.locations_of):
            checks += checks_for(
                list(located), targets, _unique(exports) or DEFAULT_EXPORTS, locations.golden.absolute()
            )
        if sources:
            checks = on_a_kernel(checks, listed)
        busy = {check.target for check in checks}
        targets = [target for target in targets if target in busy or (named and not target.tf32)]
        return collector.run(pool, checks, targets, flags)


def _runtimes_of(scope: Scope, providers: Sequence[str]) -> list[str]:
    """Return those of a project's runtimes that have one of the providers. With none, the defaults apply."""
    if scope.project is None:
        return []
    runtimes = scope.project.runtimes or DEFAULT_RUNTIMES
    if not scope.catalogue and not any(entry.module for entry in scope.project.models.values()):
        runtimes = [runtime for runtime in runtimes if adapter_of(runtime).runs_onnx] or runtimes
    usable = [name for name in runtimes if any(has_provider(name, p) for p in provider_names(providers))]
    return usable or list(runtimes)


def _path(given: PathLike | None) -> Path | None:
    return Path(given) if given else None


def _unique(values: Any) -> list[Any]:
    return [values] if isinstance(values, str | os.PathLike) else list(dict.fromkeys(values))
