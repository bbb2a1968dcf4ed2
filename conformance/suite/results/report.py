"""The result model that every report is a view of."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

from msgspec import Struct, to_builtins

from conformance.errors import InputError
from conformance.suite.cases.base import Feature
from conformance.suite.check import Check
from conformance.suite.results.baseline import SinceBaseline, changed_results, changed_versions, with_regressions
from conformance.suite.results.check_result import WRONG, CheckResult
from conformance.suite.results.coverage import Gap, gaps_in
from conformance.wording import listed, plural

SCHEMA = 1  # of the JSON
_SWITCHES = ("--catalogue", "--no-shipped-known")  # the flags that take no value


class StaleDeviation(Struct, frozen=True):
    """A known deviation that was tested for, and no longer occurs."""

    source: str
    runtime: str
    versions: str
    provider: list[str]
    export: list[str]
    status: str
    change: list[str]
    reason: str


@dataclass(frozen=True)
class Report:
    results: tuple[CheckResult, ...]
    environment: dict[str, Any]
    features: dict[str, dict[str, Feature]] = field(default_factory=dict)  # of each case
    asked: tuple[tuple[str, str], ...] = ()  # the runtimes and providers that have to pass something
    stale: tuple[StaleDeviation, ...] = ()
    flags: tuple[str, ...] = ()  # that a rerun has to repeat
    strict: bool = False
    partial: bool = False  # interrupted
    seconds: float = 0.0
    changes: SinceBaseline | None = None
    checks: tuple[Check, ...] = field(default=(), repr=False)  # behind each result, if it was run here
    digests: dict[str, str] = field(default_factory=dict, repr=False)  # of each case's definition
    shard: tuple[int, int] | None = None  # part I of N
    unusable: dict[str, str] = field(default_factory=dict)  # the models of a project that were not checked, and why
    not_run: int | None = None  # how many checks an interrupted run left, if that is known

    def counts(self) -> dict[tuple[str, str], Counter[str]]:
        """Count each status by runtime and provider, and how many of the mismatches and crashes are `known`."""
        counts: dict[tuple[str, str], Counter[str]] = {pair: Counter() for pair in self.asked}
        for result in self.results:
            tally = counts.setdefault((result.runtime, result.provider), Counter())
            tally[result.status] += 1
            tally["known"] += result.status in WRONG and result.known is not None
        return counts

    def against(self, baseline: "Report") -> "Report":
        """Return this report with what has changed since an earlier one. A pass that is lost then fails it."""
        old, new = ({result.identity for result in report.results} for report in (baseline, self))
        changes = SinceBaseline(
            changed_versions(baseline.environment, self.environment),
            changed_results(baseline.results, self.results),
            added=len(new - old),
            dropped=len(old - new),
        )
        return replace(self, results=with_regressions(baseline.results, self.results), changes=changes)

    def untested(self) -> list[Gap]:
        return gaps_in(self.results, self.features)

    def is_failure(self, result: CheckResult) -> bool:
        return result.status != "pass" if self.strict else result.fails

    def objections(self) -> list[str]:
        """Return why the run does not conform. Empty if it does."""
        objections = [self.interruption] if self.partial else []
        if self.unusable:
            objections.append(f"{listed(list(self.unusable))} could not be checked")
        failures = [result for result in self.results if self.is_failure(result)]
        if self.strict and failures:
            objections.append(f"{checks(len(failures))} did not pass, and --strict accepts nothing else")
        elif failures:
            for status, verb in (("mismatch", "gave wrong results"), ("crash", "crashed")):
                if count := sum(result.status == status for result in failures):
                    objections.append(f"{checks(count)} {verb}")
            refused = [result for result in failures if result.unchecked]
            objections += dict.fromkeys(f"{r.model} does not run with {r.runtime} on {r.provider}" for r in refused)
            if lost := sum(result.status not in WRONG and not result.unchecked for result in failures):
                objections.append(f"{checks(lost)} passed in the baseline and not now")
        idle = () if self.partial else self.without_a_pass()
        return objections + [f"no check passed with {runtime} on {provider}" for runtime, provider in idle]

    @property
    def interruption(self) -> str:
        """How much an interrupted run is missing."""
        if self.not_run:
            planned = len(self.results) + self.not_run
            return f"the run was interrupted, with {self.not_run:,} of {checks(planned)} not run"
        if self.not_run == 0:
            return "the run was interrupted after its last check, while it looked into the failures"
        return "the run was interrupted, so this report is partial"

    @property
    def options(self) -> list[tuple[str, ...]]:
        """The `flags`, each with its value."""
        words = iter(self.flags)
        return [(flag,) if flag in _SWITCHES else (flag, next(words, "")) for flag in words]

    def without_a_pass(self) -> list[tuple[str, str]]:
        """Return the runtimes and providers that passed nothing. A project's results each speak for themselves."""
        shown = {
            (r.runtime, r.provider) for r in self.results if r.status == "pass" or (r.model and r.status != "fallback")
        }
        return [pair for pair in self.asked if pair not in shown]

    @property
    def conforms(self) -> bool:
        return not self.objections()

    @property
    def exit_status(self) -> int:
        return InputError.exit_status if self.unusable else int(not self.conforms)

    def to_json(self) -> dict[str, Any]:
        return {
            "schema": SCHEMA,
            "conforms": self.conforms,
            "partial": self.partial,
            **({"not_run": self.not_run} if self.partial else {}),
            "environment": self.environment,
            "stale_known_deviations": to_builtins(list(self.stale)),
            "baseline": to_builtins(self.changes),
            **({"unusable": self.unusable} if self.unusable else {}),
            "untested": to_builtins(self.untested()),
            "asked": [list(pair) for pair in self.asked],
            "flags": list(self.flags),
            "strict": self.strict,
            "shard": self.shard and list(self.shard),
            "seconds": round(self.seconds, 3),
            "cases": self.features,
            "digests": self.digests,
            "results": [result.to_json() for result in self.results],
        }


def checks(count: int) -> str:
    return f"{count:,} {plural('check', count)}"
