"""`run`: from the catalogue to a report."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from conformance.errors import UnavailableError
from conformance.runtimes.base import Target
from conformance.runtimes.pool import Crash, Pool
from conformance.suite import goldens, known
from conformance.suite.cases.base import EXPORTS, Case
from conformance.suite.catalogue import load_catalogue
from conformance.suite.check import Check
from conformance.suite.environment import Describe, environment
from conformance.suite.locations import Locations, locate
from conformance.suite.plan import checks_for, targets_for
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
    named, deviation_files = _unique(runtimes), _unique(known_deviations)
    targets = targets_for(named, _unique(providers), options, optimization)
    locations = locate(Path(models) if models else None, Path(golden) if golden else None)
    described: list[dict[str, Any]] = []
    tally = Tally(started, progress)
    with Pool(jobs, timeout) as pool:
        pool.prepare([Describe(target).lane for target in targets])
        deviations = known.load_deviations([*[known.SHIPPED] * shipped_deviations, *map(Path, deviation_files)])
        cases = select(load_catalogue(locations.models), pattern, shard)
        goldens.verify(cases, locations)
        checks = checks_for(cases, targets, _unique(exports) or EXPORTS, locations.golden.absolute())
        busy = {check.target for check in checks}
        targets = [target for target in targets if target in busy or (named and not target.tf32)]
        with suppress(KeyboardInterrupt):
            described = describe(pool, targets)
            tally.collect(pool, checks)
    flags = [*locations.flags, *(word for path in deviation_files for word in ("--known", os.fspath(path)))]
    flags += [word for key, value in options.items() for word in ("--provider-option", f"{key}={value}")]
    flags += ["--optimization", optimization] if optimization else []
    return tally.report(cases, targets, described, locations, deviations, flags, strict=strict, is_shard=bool(shard))


class Tally:
    """Results as they arrive, so that an interrupted run still has a report."""

    def __init__(self, started: float, progress: Progress | None) -> None:
        self._started, self._progress, self._partial = started, progress, True
        self._done: dict[int, tuple[Check, Result]] = {}

    def collect(self, pool: Pool, checks: list[Check]) -> None:
        for position, check, result in run_checks(pool, checks):
            self._done[position] = check, result
            if self._progress:
                self._progress(len(self._done), len(checks))
        self._partial = False

    def report(
        self,
        cases: Sequence[Case],
        targets: Sequence[Target],
        described: list[dict[str, Any]],
        locations: Locations,
        deviations: Sequence[known.Deviation],
        flags: Sequence[str],
        *,
        strict: bool,
        is_shard: bool,
    ) -> Report:
        """Raises `Interrupted` if `collect` did not finish."""
        record, features = environment(described), {case.id: case.features for case in cases}
        done = [self._done[at] for at in sorted(self._done)]
        marked, stale = known.apply_deviations(deviations, [result for _, result in done], features, record["versions"])
        report = Report(
            tuple(marked),
            record | {"catalogue": str(locations.models), "goldens": str(locations.golden)},
            features,
            asked=tuple(dict.fromkeys((target.runtime, target.provider) for target in targets)),
            # Another shard, or the rest of an interrupted run, may hold the case that shows it.
            stale=() if self._partial or is_shard else tuple(each.to_json() for each in stale),
            flags=tuple(flags),
            strict=strict,
            partial=self._partial,
            seconds=time.monotonic() - self._started,
            checks=tuple(check for check, _ in done),
        )
        if self._partial:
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
