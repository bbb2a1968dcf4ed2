"""`run`: from the catalogue to a report."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from conformance.errors import UnavailableError
from conformance.runtimes.base import Target
from conformance.runtimes.pool import Crash, Pool
from conformance.runtimes.registry import DEFAULT_RUNTIMES
from conformance.suite import goldens, known
from conformance.suite.cases.base import EXPORTS
from conformance.suite.catalogue import load_catalogue
from conformance.suite.environment import Describe, environment
from conformance.suite.locations import locate
from conformance.suite.plan import checks_for, has_provider, targets_for
from conformance.suite.results import Report, Result
from conformance.suite.rounds import run_checks
from conformance.suite.selection import select

TIMEOUT = 30.0
PathLike = str | os.PathLike[str]
Progress = Callable[[int, int], None]


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, with the results so far."""

    def __init__(self, report: Report) -> None:
        super().__init__()
        self.report = report


def run(
    *,
    providers: Sequence[str] = (),
    runtimes: Sequence[str] = (),
    exports: Sequence[str] = (),
    pattern: str | None = None,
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
    progress: Progress | None = None,
) -> Report:
    """Run the suite, as `conformance run` does. The verdict is `Report.conforms`."""
    started, options = time.monotonic(), provider_options or {}
    providers = [name.lower().removesuffix("executionprovider") for name in _unique(providers) or ["cpu"]]
    named, deviation_files = _unique(runtimes), _unique(known_deviations)
    runtimes = named or [name for name in DEFAULT_RUNTIMES if any(has_provider(name, each) for each in providers)]
    targets = targets_for(runtimes, _unique(providers), options, optimization)
    locations = locate(Path(models) if models else None, Path(golden) if golden else None)
    described: list[dict[str, Any]] = []
    results: dict[int, Result] = {}
    with Pool(jobs, timeout) as pool:
        pool.prepare([Describe(target).lane for target in targets])
        deviations = known.load_deviations([*[known.SHIPPED] * shipped_deviations, *map(Path, deviation_files)])
        cases = select(load_catalogue(locations.models), pattern, shard)
        goldens.verify(cases, locations)
        checks = checks_for(cases, targets, _unique(exports) or EXPORTS, locations.golden.absolute())
        busy = {check.target for check in checks}
        targets = [target for target in targets if target in busy or (named and not target.tf32)]
        try:
            described = describe(pool, targets)
            for position, check, result in run_checks(pool, checks):
                checks[position], results[position] = check, result
                if progress:
                    progress(len(results), len(checks))
            partial = False
        except KeyboardInterrupt:
            partial = True

    record: dict[str, Any] = environment(described) | {
        "catalogue": str(locations.models),
        "goldens": str(locations.golden),
    }
    features = {case.id: case.features for case in cases}
    marked, stale = known.apply_deviations(
        deviations, [results[at] for at in sorted(results)], features, record["versions"]
    )
    flags = [*locations.flags, *(word for path in deviation_files for word in ("--known", os.fspath(path)))]
    flags += [word for key, value in options.items() for word in ("--provider-option", f"{key}={value}")]
    report = Report(
        tuple(marked),
        record,
        features,
        asked=tuple(dict.fromkeys((target.runtime, target.provider) for target in targets)),
        # Another shard, or the rest of an interrupted run, may hold the case that shows it.
        stale=() if partial or shard else tuple(each.to_json() for each in stale),
        flags=(*flags, *(("--optimization", optimization) if optimization else ())),
        strict=strict,
        partial=partial,
        seconds=time.monotonic() - started,
        checks=tuple(checks[at] for at in sorted(results)),
    )
    if partial:
        raise Interrupted(report)
    return report


def _unique(values: Any) -> list[Any]:
    return [values] if isinstance(values, str | os.PathLike) else list(dict.fromkeys(values))


def describe(pool: Pool, targets: Sequence[Target]) -> list[dict[str, Any]]:
    """Raises before any check if this machine cannot run one of them."""
    described = {}
    for position, facts in pool.run([Describe(target) for target in targets]):
        if isinstance(facts, Crash):
            raise UnavailableError(f"{targets[position].runtime} cannot start: {facts.message}")
        described[position] = facts
    return [described[position] for position in range(len(targets))]
