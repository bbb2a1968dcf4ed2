"""A run's findings as distinct faults."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from findings_conditions import OF_THE_CALLS, conditions_of, traits_in, unusual

from conformance.diagnosis.deployed.traits import Traits
from conformance.suite.boundaries.boundary import Boundary
from conformance.suite.results.check_result import WRONG, CheckResult
from conformance.suite.results.findings import Finding, findings, party_of
from conformance.suite.results.report import Report

_DIED = "the process died"
_MOST_REFUSED_TRAITS = 2
# For a fault's status, those that show a case to be without it.
_FREE_OF = {
    "mismatch": ("pass", "variant", "fallback"),
    "crash": ("pass", "variant", "fallback", "mismatch"),
    "variant": ("pass",),
    "fallback": ("pass", "variant"),
    "unsupported": ("pass", "variant", "fallback", "mismatch", "crash"),
}


@dataclass
class Fault:
    name: str  # its causes; or `crash`, `error`, `fallback` or `refusal`; or the id of its plainest case
    results: list[CheckResult]  # the plainest first
    conditions: list[Traits] = field(default_factory=list)

    @property
    def example(self) -> CheckResult:
        return self.results[0]

    @property
    def boundary(self) -> Boundary | None:
        """Where the runtime showed it when it was asked. A result with several causes has one for each."""
        is_alone = len(self.example.subjects) == 1
        return next((b for b in self.example.boundaries if is_alone or b.subject.partition("@")[0] in self.name), None)


def distinct_faults(report: Report) -> list[Fault]:
    """Return the faults. Mismatches without a cause count only where no other fault's condition accounts for them."""
    groups: dict[tuple[str, str, str], list[CheckResult]] = {}
    found = findings(report)
    for finding in found:
        groups.setdefault((finding.party, finding.status, _name(finding, found)), []).extend(finding.results)
    faults: list[Fault] = []
    for (party, status, name), results in sorted(groups.items(), key=lambda group: _is_unnamed(group[1][0])):
        results = list({result.identity: result for result in results}.values())
        others = [fault for fault in faults if party_of(fault.example) == party and fault.example.status in WRONG]
        if _is_unnamed(results[0]):
            results = [result for result in results if not _is_accounted_for(result, others, report)]
            if not any(result.case == name for result in results):
                continue
        results.sort(key=lambda result: (_causes(result) != name, _plainness(result, report)))
        conditions = _conditions(results, report)
        if status == "unsupported":
            conditions = [condition for condition in conditions if _is_a_rule(condition)]
        faults.append(Fault(name, results, conditions))
    return faults


def _name(finding: Finding, found: Sequence[Finding]) -> str:
    example = finding.example
    if finding.status == "crash":
        return "crash" if _DIED in str(example.message) else "error"
    if finding.status in ("fallback", "unsupported"):
        return "refusal" if finding.status == "unsupported" else "fallback"
    if _is_unnamed(example):
        return example.case
    # Causes that its plainest case has together are one fault, but for those that show alone elsewhere.
    others = [other.example for other in found if other.party == finding.party and other is not finding]
    alone = {_causes(other) for other in others} - {finding.subject.partition("@")[0]}
    return " + ".join(cause for cause in _causes(example).split(" + ") if cause not in alone)


def _causes(result: CheckResult) -> str:
    return " + ".join(sorted({subject.partition("@")[0] for subject in result.subjects}))


def _is_unnamed(result: CheckResult) -> bool:
    return result.diagnosis is not None and not result.diagnosis.is_named and result.subjects != ("precision",)


def _is_accounted_for(result: CheckResult, faults: Sequence[Fault], report: Report) -> bool:
    conditions = [condition for fault in faults for condition in fault.conditions]
    return any(condition <= traits for traits in traits_in([result], report) for condition in conditions)


def _conditions(results: Sequence[CheckResult], report: Report) -> list[Traits]:
    example, own = results[0], {result.identity for result in results}
    others = [other for other in report.results if party_of(other) == party_of(example) and other.identity not in own]
    right = [other for other in others if other.status in _FREE_OF[example.status]]
    otherwise = [other for other in others if other.status == "mismatch" and not _is_unnamed(other)]
    if example.status != "mismatch":
        otherwise = []
    return conditions_of(*(traits_in(each, report) for each in (results, right, otherwise)))


def _is_a_rule(refused: Traits) -> bool:
    """Return whether a refusal's condition is short. A longer one mostly joins cases that were refused by chance."""
    keys = {key for key, _ in unusual(refused)}
    return len(keys) <= _MOST_REFUSED_TRAITS and keys.isdisjoint(OF_THE_CALLS)


def _plainness(result: CheckResult, report: Report) -> tuple[object, ...]:
    traits = [len(unusual(each)) for each in traits_in([result], report)]
    causes = len(result.diagnosis.causes) if result.diagnosis else 0
    is_unsure = result.diagnosis is not None and result.diagnosis.verdict != "explained"
    return is_unsure, causes, not traits, traits, result.dtype == "tf32", len(result.case)
