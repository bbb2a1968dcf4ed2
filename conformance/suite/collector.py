"""From checks to a report. Results are kept as they arrive, so that an interrupted run still has one."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from conformance.errors import InputError
from conformance.execution.pool import Pool
from conformance.runtimes.base import Target
from conformance.suite.catalogue.scope import Scope
from conformance.suite.check import Check
from conformance.suite.environment import describe, environment
from conformance.suite.goldens import golden_store
from conformance.suite.interruption import Interrupted
from conformance.suite.plan import within_promises
from conformance.suite.results import known
from conformance.suite.results.check_result import CheckResult, with_unchecked
from conformance.suite.results.loop_tails import with_tails_noted
from conformance.suite.results.report import Report, StaleDeviation
from conformance.suite.scheduling import Done, run_checks

Progress = Callable[[int, int], None]


@dataclass
class Collector:
    """Gets checks done and makes their report, for `run` and `run --outputs` alike."""

    started: float
    progress: Progress | None
    scope: Scope
    deviation_files: Sequence[Path]
    shipped_deviations: bool
    strict: bool
    shard: tuple[int, int] | None
    boundaries: bool = True
    unusable: dict[str, str] = field(default_factory=dict)  # the models or cases that cannot be checked, and why

    def __post_init__(self) -> None:
        shipped = [known.SHIPPED] if self.shipped_deviations else []
        self._deviations = known.load_deviations([*shipped, *self.deviation_files])
        if project := self.scope.project:
            self._deviations += known.deviations_from(project.deviations, project.path, project.models)
        self._done: dict[int, tuple[Check, CheckResult]] = {}
        self._record = environment({})
        self._partial = True

    def run(self, pool: Pool, checks: Sequence[Check], targets: Sequence[Target], flags: Sequence[str]) -> Report:
        """Return the report, or raise `Interrupted` on Ctrl-C. A rerun needs `flags`, besides the files."""
        stored = (check.case for check in checks if check.golden_source is not None)
        cases = {case.id: case for case in stored if not case.traits.model}
        if cases:
            golden_store.verify(list(cases.values()), self.scope.catalogue or self.scope.locations)
        if not checks and self.unusable:
            self._partial = False
            return self._report(checks, [], flags)
        if not checks:
            raise InputError(
                "none of the selected cases can run on these runtimes with these exports; try other -k or --export"
            )
        with suppress(KeyboardInterrupt):
            if not any(check.stand_in for check in checks):
                described = describe(pool, targets)
                checks = within_promises(
                    checks, {target: description.promises for target, description in described.items()}
                )
                self._record = environment(described, {check.export for check in checks})
                self._deviations = known.with_inherited(self._deviations, self._record["targets"])
            if not checks:
                raise InputError(
                    "the selected cases need threads or overridable initializers, which these runtimes do not offer"
                )
            self._collect(pool, checks)
        report = self._report(checks, targets, flags)
        if self._partial:
            raise Interrupted(report)
        return report

    def _collect(self, pool: Pool, checks: Sequence[Check]) -> None:
        versions = self._record["versions"]

        def is_known(check: Check, result: CheckResult) -> bool:
            features = {check.case.id: check.case.features}
            (marked,), _ = known.apply_deviations(self._deviations, [result], features, versions)
            return marked.known is not None

        def keep(done: Done) -> None:
            position, check, result = done
            self._done[position] = check, result
            if self.progress:  # the count is not full until the failures are diagnosed
                self.progress(min(len(self._done), len(checks) - 1), len(checks))

        for done in run_checks(pool, checks, is_known if self.boundaries else None, keep):
            keep(done)
        self._partial = False
        if self.progress:
            self.progress(len(checks), len(checks))

    def _report(self, checks: Sequence[Check], targets: Sequence[Target], flags: Sequence[str]) -> Report:
        record = self._record
        cases = {check.case.id: check.case for check in checks}
        features = {name: case.features for name, case in cases.items()}
        done = [self._done[at] for at in sorted(self._done)]
        unusable = self.unusable | {str(r.model): f"{r.message}." for _, r in reversed(done) if r.blame == "project"}
        done = [(check, result) for check, result in done if result.model not in unusable]
        results = with_unchecked([result for _, result in done])
        asked = dict.fromkeys((target.runtime, target.provider) for target in targets)
        if unusable:  # a runtime may have been there for those models alone
            asked = dict.fromkeys((result.runtime, result.provider) for result in results)
        marked, stale = known.apply_deviations(self._deviations, results, features, record["versions"])
        if self._partial or self.shard:
            stale = []  # another shard, or the rest of the run, may hold the case that shows it
        files = [word for path in self.deviation_files for word in ("--known", str(path))]
        if not self.shipped_deviations:
            files.append("--no-shipped-known")
        return Report(
            tuple(with_tails_noted(marked, features)),
            record | {"catalogue": str(self.scope.locations.models), "goldens": str(self.scope.locations.golden)},
            features,
            asked=tuple(asked),
            unusable=unusable,
            stale=tuple(msgspec.convert(deviation, StaleDeviation, from_attributes=True) for deviation in stale),
            flags=(*flags, *self.scope.flags, *files),
            strict=self.strict,
            shard=self.shard,
            partial=self._partial,
            not_run=len(checks) - len(self._done) if self._partial else None,
            seconds=time.monotonic() - self.started,
            checks=tuple(check for check, _ in done),
            digests={name: case.digest for name, case in cases.items()},
        )
