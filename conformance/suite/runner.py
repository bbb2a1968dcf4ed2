"""`run`: from the catalogue to a report."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from conformance.execution.pool import Pool
from conformance.execution.targets import targets_for, worker_group_of
from conformance.exporters.registry import DEFAULT_EXPORTS
from conformance.suite.catalogue.locations import locate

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
    quick: bool = False,
    strict: bool = False,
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
) -> "Report":
    """Run the suite, as `conformance run` does. The verdict is `Report.conforms`."""
    started, options = time.monotonic(), provider_options or {}
    named, deviation_files = _unique(runtimes), [Path(path) for path in _unique(known_deviations)]
    targets = targets_for(named, _unique(providers), options, optimization)
    locations = locate(Path(models) if models else None, Path(golden) if golden else None)
    flags = [word for key, value in options.items() for word in ("--provider-option", f"{key}={value}")]
    if optimization:
        flags += ["--optimization", optimization]
    with Pool(jobs, timeout) as pool:
        pool.prepare([worker_group_of(target) for target in targets])
        # Imported while the workers load their runtimes.
        from conformance.suite.catalogue.loading import load_catalogue
        from conformance.suite.catalogue.selection import select
        from conformance.suite.collector import Collector
        from conformance.suite.plan import checks_for

        collector = Collector(
            started, progress, locations, deviation_files, shipped_deviations, strict, shard, boundaries
        )
        cases = select(load_catalogue(locations.models), pattern, shard, quick)
        checks = checks_for(cases, targets, _unique(exports) or DEFAULT_EXPORTS, locations.golden.absolute())
        busy = {check.target for check in checks}
        targets = [target for target in targets if target in busy or (named and not target.tf32)]
        return collector.run(pool, checks, targets, flags)


def _unique(values: Any) -> list[Any]:
    return [values] if isinstance(values, str | os.PathLike) else list(dict.fromkeys(values))
