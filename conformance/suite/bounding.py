"""Asks a runtime where its failures begin and end. Boundaries sort them into findings, and change no verdict."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from conformance.suite.boundaries.boundary import Boundary
from conformance.suite.boundaries.inquiry import SIZES
from conformance.suite.boundaries.numbers import Fails
from conformance.suite.boundaries.probing import Allowance, boundary_of, can_be_asked, keys_of
from conformance.suite.check import Check, Examined
from conformance.suite.conditions.condition import REACHED
from conformance.suite.results.check_result import CheckResult, gist
from conformance.suite.triage import Failure, Steps, Triage

IsKnown = Callable[[Check, CheckResult], bool]

_QUICK_CHECK = 0.02  # seconds; costlier cases are asked about last
_TELLING_SIZE = 3  # with fewer steps, rows, inputs or units, different faults give the same numbers
_MOST_UNEXPLAINED_BOUNDARIES = 24
_MOST_ELUSIVE = 6  # failures that did not recur steadily when asked about
_MOST_BOUNDARIES_OF_A_CAUSE = 2
_LEAST_ALLOWANCE = 120.0  # seconds' worth of questions, however small the run


def simplicity(check: Check) -> tuple[Any, ...]:
    """Small cases first, but not those too small to show what is wrong."""
    case, keys = check.case, keys_of(check)
    ties = case.cost("node"), case.id, check.export or ""
    if case.cost("node") > _QUICK_CHECK:
        return not can_be_asked(check), True, *ties
    is_meagre = keys["outputs"] != "all" or min(keys[size] for size in SIZES) < _TELLING_SIZE
    features = len(case.definition.keys() - {"cell", *SIZES})
    return not can_be_asked(check), False, is_meagre, keys["dtype"] != "float32", features, *ties


class Bounding:
    def __init__(self, triage: Triage, planned: Sequence[Check], is_known: IsKnown) -> None:
        self._failures = sorted(triage.failures, key=lambda failure: simplicity(failure.check))
        self._passing = sorted(triage.passing, key=simplicity)
        self._experience, self._is_known = triage.experience, is_known
        self._allowance = Allowance(max(sum(check.cost for check in planned), _LEAST_ALLOWANCE))
        self._unexplained: list[Boundary] = []

    def bound(self) -> Steps[None]:
        """Add its boundaries to each failure that no known deviation excuses."""
        yield from self._bound_unexplained()
        yield from self._bound_the_rest()

    def _bound_unexplained(self) -> Steps[None]:
        alike = [each for each in self._failures if each.is_open and not self._is_known(each.check, each.result)]
        # A case that sets out to reach large values goes first: a plain one may fail only for reaching them by chance.
        saturated = [each for each in alike if keys_of(each.check)["preactivation"]][:1]
        elusive = 0
        for lead in [*saturated, *alike]:
            if len(self._unexplained) == _MOST_UNEXPLAINED_BOUNDARIES or elusive == _MOST_ELUSIVE:
                break
            if lead.result.boundaries or not self._may_ask(lead) or self._covering(lead.check, lead.peak):
                continue
            if boundary := (yield from self._boundary("unexplained", lead, alike)):
                self._unexplained.append(boundary)
                _add(boundary, lead)
            else:
                elusive += 1
        for failure in alike:
            if not failure.result.boundaries and (boundary := self._covering(failure.check, failure.peak)):
                _add(boundary, failure)

    def _bound_the_rest(self) -> Steps[None]:
        """Named causes, crashes, and outputs that no search was needed to find wrong."""
        by_subject: dict[str, list[Failure]] = {}
        for failure in self._failures:
            if failure.result.fails and not failure.is_open:
                for subject in failure.result.subjects:
                    by_subject.setdefault(subject, []).append(failure)
        for subject, alike in by_subject.items():
            unbounded = alike
            for _ in range(_MOST_BOUNDARIES_OF_A_CAUSE):
                leads = [
                    each for each in unbounded if self._may_ask(each) and not self._is_known(each.check, each.result)
                ]
                boundary = (yield from self._boundary(subject, leads[0], alike)) if leads else None
                if boundary is None:
                    break
                inside = [each for each in unbounded if each is leads[0] or boundary.covers(keys_of(each.check))]
                for failure in inside:
                    _add(boundary, failure)
                unbounded = [each for each in unbounded if not any(each is other for other in inside)]

    def _may_ask(self, failure: Failure) -> bool:
        return failure.may_recur and can_be_asked(failure.check) and self._allowance.seconds > 0

    def _boundary(self, subject: str, lead: Failure, alike: Sequence[Failure]) -> Steps[Boundary | None]:
        failing = [keys_of(failure.check) for failure in alike if can_be_asked(failure.check)]
        passing = [keys_of(check) for check in self._passing if can_be_asked(check)]
        shows = partial(self._shows, subject, lead.result)
        return (
            yield from boundary_of(subject, lead.check, shows, self._experience, (failing, passing), self._allowance)
        )

    def _shows(self, subject: str, lead: CheckResult, check: Check, probe: Examined) -> Fails:
        """Whether a probe has the lead's fault. Where another fault may hide it, that cannot be told."""
        result = probe.result
        if result.status == "unsupported":
            return None
        if lead.status == "crash":
            return result.status == "crash" and (gist(result.message) == gist(lead.message) or None)
        if result.status == "crash":
            return None
        if result.diagnosis is None:
            return False
        if result.diagnosis.is_named:
            # One fault can have several names, as when a simpler case says more exactly what is remembered.
            assert lead.diagnosis is not None
            kinds = {cause.kind for cause in lead.diagnosis.causes if cause.change == subject}
            others = set(lead.subjects) - {subject}
            return any(c.kind in kinds and c.change not in others and not c.allowed for c in result.diagnosis.causes)
        if subject == "unexplained" and self._covering(check, max(probe.peaks, default=0.0)):
            return None
        if subject == "precision":  # near its boundary, an error is too small to be placed as any arithmetic
            return True
        return subject in result.subjects or None

    def _covering(self, check: Check, peak: float) -> Boundary | None:
        return next(
            (boundary for boundary in self._unexplained if boundary.covers(keys_of(check) | {REACHED: peak})), None
        )


def _add(boundary: Boundary, failure: Failure) -> None:
    failure.result = replace(failure.result, boundaries=(*failure.result.boundaries, boundary))
