"""`fuzz`: random cases against the reference, with each distinct failure shrunk to a minimal one."""

import math
import random
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import hypothesis
from hypothesis.configuration import set_hypothesis_home_dir
from hypothesis.errors import NoSuchExample, Unsatisfiable

from conformance.errors import InputError
from conformance.execution.pool import Pool
from conformance.execution.targets import targets_for, worker_group_of
from conformance.exporters.registry import BUILT_EXPORTS
from conformance.fuzzing.strategies import layer_keys
from conformance.runtimes.base import Capabilities, Target
from conformance.suite.cases.layer import LayerCase
from conformance.suite.environment import describe, environment
from conformance.suite.goldens.making import is_fair, unmeasured_golden
from conformance.suite.plan import checks_for, within_promises
from conformance.suite.results import known
from conformance.suite.results.check_result import CheckResult
from conformance.suite.results.findings import party_of
from conformance.suite.runner import TIMEOUT
from conformance.suite.scheduling import run_checks

SECONDS = 60.0
SHRINK_SECONDS = 20.0  # for each failure, on top of the time asked for
SHRINK_CASES = 400  # the same, on top of the cases asked for
_SETTINGS = hypothesis.settings(
    max_examples=200,
    database=None,
    deadline=None,
    derandomize=False,
    suppress_health_check=list(hypothesis.HealthCheck),
    phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
    verbosity=hypothesis.Verbosity.quiet,
)
_FaultKey = tuple[str, str, str]


class FailingCase(NamedTuple):
    case: LayerCase
    result: CheckResult


class _Limit(NamedTuple):
    deadline: float
    cases: float

    def is_met(self, tried: int) -> bool:
        return tried >= self.cases or time.monotonic() >= self.deadline

    def for_shrinking(self, tried: int) -> "_Limit":
        deadline = math.inf if self.deadline == math.inf else time.monotonic() + SHRINK_SECONDS
        return _Limit(deadline, math.inf if self.cases == math.inf else tried + SHRINK_CASES)


@dataclass
class Campaign:
    failures: list[FailingCase] = field(default_factory=list)
    results: list[CheckResult] = field(default_factory=list)
    interrupted: bool = False

    @property
    def cases(self) -> int:
        return len({result.case for result in self.results})

    @property
    def conforms(self) -> bool:
        return not self.failures and any(result.status == "pass" for result in self.results)


def fuzz(
    *,
    seconds: float | None = None,
    cases: int | None = None,
    seed: int = 0,
    providers: Sequence[str] = (),
    runtimes: Sequence[str] = (),
    exports: Sequence[str] = (),
    known_deviations: Sequence[Path] = (),
    shipped_deviations: bool = True,
    provider_options: Mapping[str, str] | None = None,
    optimization: str | None = None,
    timeout: float = TIMEOUT,
) -> Campaign:
    """Try random cases until the first limit is met. With `cases` alone, no clock has a say in what is tried."""
    if seconds is None and cases is None:
        seconds = SECONDS
    targets = targets_for(runtimes, providers, provider_options or {}, optimization)
    files = [known.SHIPPED, *known_deviations] if shipped_deviations else known_deviations
    deviations = known.load_deviations(files)
    # One worker for each runtime and provider: with fewer, they would restart for every case.
    with (
        Pool(len({worker_group_of(target).name for target in targets}), timeout) as pool,
        tempfile.TemporaryDirectory() as scratch,
    ):
        set_hypothesis_home_dir(scratch)
        described = describe(pool, targets)
        promises, record = (
            {target: description.promises for target, description in described.items()},
            environment(described),
        )
        deviations = known.with_inherited(deviations, record["targets"])
        fuzzer = _Fuzzer(pool, promises, exports or BUILT_EXPORTS, deviations, record["versions"])
        try:
            fuzzer.run(_Limit(time.monotonic() + (seconds or math.inf), cases or math.inf), random.Random(seed))
        except KeyboardInterrupt:
            fuzzer.campaign.interrupted = True
        finally:
            set_hypothesis_home_dir(None)
    return fuzzer.campaign


def _fault_keys(result: CheckResult, case: LayerCase) -> list[_FaultKey]:
    """Return a key for each fault that a result shows. Failures that share one are taken for the same."""
    diagnosis = result.diagnosis
    if diagnosis and diagnosis.is_named:
        # A change's scope, such as one direction, varies with the case.
        subjects = [cause.change.partition("@")[0] for cause in diagnosis.causes if not cause.allowed]
    else:
        subjects = [f"{case.kind} {result.export}"]
    return [(party_of(result), result.status, subject) for subject in subjects]


@dataclass
class _Fuzzer:
    pool: Pool
    promises: Mapping[Target, Capabilities]
    exports: Sequence[str]
    deviations: Sequence[known.Deviation]
    versions: Any
    campaign: Campaign = field(default_factory=Campaign)
    _tried: dict[str, dict[_FaultKey, FailingCase]] = field(default_factory=dict)
    _found: set[_FaultKey] = field(default_factory=set)
    _shrinking: _FaultKey | None = None
    _limit: _Limit = field(init=False)

    def run(self, limit: _Limit, source: random.Random) -> None:
        while not limit.is_met(len(self._tried)) or self._unshrunk():
            self._shrinking, self._limit = None, limit
            if limit.is_met(len(self._tried)):  # met on the way to another failure: reported as it is
                self._keep(*self._unshrunk()[0])
                continue
            with suppress(NoSuchExample, Unsatisfiable):
                keys = hypothesis.find(layer_keys(), self._shows, settings=_SETTINGS, random=source)
                assert self._shrinking
                self.campaign.failures.pop()
                self._keep(self._shrinking, self._failures(keys)[self._shrinking])

    def _unshrunk(self) -> list[tuple[_FaultKey, FailingCase]]:
        met = [item for failures in self._tried.values() for item in failures.items() if item[0] not in self._found]
        return sorted(met, key=lambda item: len(item[1].case.definition))

    def _keep(self, fault_key: _FaultKey, failure: FailingCase) -> None:
        self._found |= {fault_key, *_fault_keys(failure.result, failure.case)}
        self.campaign.failures.append(failure)

    def _shows(self, keys: dict[str, Any]) -> bool:
        failures = self._failures(keys)
        new = [key for key in failures if key not in self._found]
        if self._shrinking is None and new:
            self._shrinking, self._limit = new[0], self._limit.for_shrinking(len(self._tried))
            self.campaign.failures.append(failures[new[0]])  # in case of Ctrl-C while it shrinks
        return self._shrinking in failures

    def _failures(self, keys: dict[str, Any]) -> dict[_FaultKey, FailingCase]:
        case = LayerCase(**keys)
        if case.id not in self._tried and not self._limit.is_met(len(self._tried)):
            failing = [result for result in self._results(case) if result.fails]
            self._tried[case.id] = {
                key: FailingCase(case, r) for r in reversed(failing) for key in _fault_keys(r, case)
            }
        return self._tried.get(case.id, {})

    def _results(self, case: LayerCase) -> list[CheckResult]:
        try:
            checks = checks_for([case], list(self.promises), self.exports, Path())
        except InputError:  # beyond these runtimes
            return []
        golden = unmeasured_golden(case)
        checks = [replace(check, golden_source=golden) for check in within_promises(checks, self.promises)]
        results = [result for _, _, result in sorted(run_checks(self.pool, checks), key=lambda done: done[0])]
        if any(result.status == "mismatch" for result in results) and not is_fair(case, golden):
            return []
        marked, _ = known.apply_deviations(self.deviations, results, {case.id: case.features}, self.versions)
        self.campaign.results += marked
        return list(marked)
