"""Asks a runtime where its failures begin and end. Boundaries sort them into findings, and change no verdict."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import msgspec

from conformance.execution.pool import Crash
from conformance.exporters.registry import maker_of
from conformance.runtimes.registry import adapter_of
from conformance.suite.boundaries.boundary import Boundary
from conformance.suite.boundaries.numbers import Fails
from conformance.suite.boundaries.search import BoundarySearch
from conformance.suite.cases.optional import KeySpace, space_of
from conformance.suite.check import Check
from conformance.suite.conditions.condition import REACHED, Condition, Keys
from conformance.suite.goldens.making import measured_golden
from conformance.suite.jobs import Examined, ExamineMadeUp
from conformance.suite.made_up import Rounds, check_with, keys_of
from conformance.suite.results.check_result import CheckResult, gist
from conformance.suite.triage import Failure, Triage

IsKnown = Callable[[Check, CheckResult], bool]
_Answers = Mapping[tuple[Any, ...], Examined]  # by the values of each question's keys

_QUICK_CHECK = 0.02  # seconds; costlier cases are asked about last
_MOST_UNEXPLAINED_BOUNDARIES = 24
_MOST_ELUSIVE = 6  # failures that did not recur steadily when asked about
_MOST_BOUNDARIES_OF_A_CAUSE = 2
_LEAST_BUDGET = 120.0  # seconds' worth of questions, however small the run
# A runtime that converts or compiles each model really uses up its budget, so it gets what is left of a short run.
_SLOW_RUN, _SLOW_SHARE = 90.0, 0.2
_MOST_QUESTIONS = 160  # for one boundary
_MOST_DEATHS = 30  # for one boundary; each costs a new process
_REACHED_SHARE = 0.9  # the least failing magnitude lies a little past the threshold


def find_boundaries(triage: Triage, planned: Sequence[Check], is_known: IsKnown) -> Rounds[None]:
    """Add its boundaries to each of one target's failures that no known deviation excuses."""
    spent = sum(check.cost for check in planned)
    budget = max(spent, _LEAST_BUDGET)
    if any(adapter_of(check.target.runtime).seconds for check in planned):
        budget = max(spent * _SLOW_SHARE, _SLOW_RUN - spent)
    for space in filter(None, dict.fromkeys(space_of(failure.check.case) for failure in triage.failures)):
        finder = _Finder(space, triage, is_known, budget)
        yield from finder.bound_unexplained()
        yield from finder.bound_the_rest()


def smallest_check(boundary: Boundary, like: Check) -> Check:
    """Return the smallest failing case on the target of `like`, with its golden: the reproducer."""
    space = space_of(like.case)
    case = space.case(boundary.smallest) if space else None
    assert case is not None
    return replace(like, case=case, golden_source=measured_golden(case), export=boundary.export, exported={})


class _Finder:
    """Chooses which failures of one space to ask about, and puts each search's questions to the runtime."""

    def __init__(self, space: KeySpace, triage: Triage, is_known: IsKnown, budget: float) -> None:
        self._space, self._experience, self._is_known = space, triage.known_causes, is_known
        self._seconds_left = budget  # as checks are reckoned to cost, so that no clock sways a boundary
        failures = [failure for failure in triage.failures if space_of(failure.check.case) is space]
        self._failures = sorted(failures, key=lambda failure: self._simplicity(failure.check))
        self._passing = self._keys_to_ask(sorted(filter(self._can_be_asked, triage.passing), key=self._simplicity))
        self._unexplained: list[Boundary] = []

    def _keys(self, check: Check) -> Keys:
        return keys_of(self._space, check)

    def _can_be_asked(self, check: Check) -> bool:
        return check.case in self._space and not maker_of(check.export) and check.stand_in is None

    def _keys_to_ask(self, checks: Sequence[Check]) -> list[Keys]:
        return [self._keys(check) for check in checks if self._can_be_asked(check)]

    def _simplicity(self, check: Check) -> tuple[Any, ...]:
        """Return a key that sorts small cases first, but not those too small to show what is wrong."""
        cost = check.case.cost("node")
        rank = (True,) if cost > _QUICK_CHECK else (False, *self._space.obscurity(check.case))
        return not self._can_be_asked(check), *rank, cost, check.case.id, check.export or ""

    def _may_lead(self, failure: Failure) -> bool:
        if not failure.may_recur or not self._can_be_asked(failure.check) or self._seconds_left <= 0:
            return False
        return not self._is_known(failure.check, failure.result)

    def bound_unexplained(self) -> Rounds[None]:
        alike = [f for f in self._failures if f.is_open and not self._is_known(f.check, f.result)]
        # A case that sets out to reach large values goes first: a plain one may fail only for reaching them by chance.
        saturated = [failure for failure in alike if self._keys(failure.check).get("preactivation")][:1]
        elusive = 0
        for lead in [*saturated, *alike]:
            if len(self._unexplained) == _MOST_UNEXPLAINED_BOUNDARIES or elusive == _MOST_ELUSIVE:
                break
            if lead.result.boundaries or self._covering(lead.check, lead.largest_preactivation):
                continue
            if not self._may_lead(lead):
                continue
            if boundary := (yield from self._boundary("unexplained", lead, alike)):
                self._unexplained.append(boundary)
                _add(boundary, lead)
            else:
                elusive += 1
        for failure in alike:
            boundary = self._covering(failure.check, failure.largest_preactivation)
            if boundary and not failure.result.boundaries:
                _add(boundary, failure)

    def bound_the_rest(self) -> Rounds[None]:
        """Bound named causes, crashes, and outputs that no search was needed to find wrong."""
        by_subject: dict[str, list[Failure]] = {}
        for failure in self._failures:
            if failure.result.fails and not failure.is_open:
                for subject in failure.result.subjects:
                    by_subject.setdefault(subject, []).append(failure)
        for subject, alike in by_subject.items():
            unbounded = alike
            for _ in range(_MOST_BOUNDARIES_OF_A_CAUSE):
                lead = next(filter(self._may_lead, unbounded), None)
                boundary = (yield from self._boundary(subject, lead, alike)) if lead else None
                if boundary is None:
                    break
                outside = []
                for failure in unbounded:
                    if failure is lead or boundary.covers(self._keys(failure.check)):
                        _add(boundary, failure)
                    else:
                        outside.append(failure)
                unbounded = outside

    def _covering(self, check: Check, largest_preactivation: float) -> Boundary | None:
        keys = {**self._keys(check), REACHED: largest_preactivation}
        return next((boundary for boundary in self._unexplained if boundary.covers(keys)), None)

    def _boundary(self, subject: str, lead: Failure, alike: Sequence[Failure]) -> Rounds[Boundary | None]:
        """Search from the lead, with each question in a fresh session. None if its failure does not recur."""
        failing = self._keys_to_ask([failure.check for failure in alike])
        search = BoundarySearch(self._space, self._keys(lead.check), failing, self._passing, subject != "unexplained")
        questions, deaths, is_complete = search.conditions(), 0, True
        answers: dict[tuple[Any, ...], Examined] = {}
        try:
            keys = next(questions)
            while True:
                check, fails = check_with(self._space, lead.check, keys), None
                if check and (len(answers) >= _MOST_QUESTIONS or deaths >= _MOST_DEATHS or self._seconds_left <= 0):
                    is_complete = False
                elif check:
                    job = ExamineMadeUp(check, self._experience)
                    self._seconds_left -= job.cost
                    (outcome,) = yield [job]
                    if isinstance(outcome, Crash):
                        deaths += _MOST_DEATHS if outcome.is_hang else 1
                        outcome = Examined(check.crashed(outcome))
                    if outcome is not None:
                        answers[tuple(keys.values())] = outcome
                        fails = self._shows(subject, lead.result, check, outcome)
                keys = questions.send(fails)
        except StopIteration as finished:
            conditions = finished.value
        if conditions is None:
            return None
        keys, smallest = search.keys, answers[tuple(search.keys.values())]
        return Boundary(
            subject,
            tuple(_with_least_reached(condition, keys, answers) for condition in conditions),
            {key: keys[key] for key, usual in self._space.usual.items() if keys[key] != usual or key == "cell"},
            keys["export"],
            lead.check.case.id,
            smallest.result.status == "crash",
            *self._place_and_call(smallest, keys, conditions),
            is_complete=is_complete,
        )

    def _place_and_call(self, smallest: Examined, keys: Keys, conditions: Sequence[Condition]) -> tuple[str, str]:
        diagnosis = smallest.result.diagnosis
        if diagnosis is None:
            return "", ""
        place, bounded = diagnosis.first_divergence, {condition.key for condition in conditions}
        is_of_calls = any(cause.kind == "call" for cause in diagnosis.causes)
        call = self._space.wrong_call(smallest.compared, smallest.wrong, keys, is_of_calls)
        return self._space.wrong_part(place, keys, bounded) if place else "", call

    def _other_faults(self, subject: str) -> set[str]:
        """Return the causes that the run's own cases show, but for those that are this one in another scope."""
        stem = subject.partition("@")[0].split(".")[:2]
        shown = {name for failure in self._failures for name in failure.result.subjects}
        return {name for name in shown if name.partition("@")[0].split(".")[:2] != stem}

    def _shows(self, subject: str, lead: CheckResult, check: Check, answer: Examined) -> Fails:
        """Return whether an answer has the lead's fault. Where another fault may hide it, that cannot be told."""
        result = answer.result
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
            others = {*lead.subjects, *self._other_faults(subject)} - {subject}
            return any(c.kind in kinds and c.change not in others and not c.allowed for c in result.diagnosis.causes)
        if subject == "unexplained" and self._covering(check, max(answer.largest_preactivations, default=0.0)):
            return None
        if subject == "precision":  # near its boundary, an error is too small to be placed as any arithmetic
            return True
        return subject in result.subjects or None


def _with_least_reached(condition: Condition, keys: Keys, answers: _Answers) -> Condition:
    """Add to a condition on `preactivation` what the least failing case reached, in the function that got least."""
    if condition.key != "preactivation" or not condition.values:
        return condition
    least = answers.get(tuple({**keys, condition.key: min(condition.values)}.values()))
    if least is None or not least.largest_preactivations:
        return condition
    reached = round(_REACHED_SHARE * min(least.largest_preactivations), 2)
    return msgspec.structs.replace(condition, least_reached=reached)


def _add(boundary: Boundary, failure: Failure) -> None:
    failure.result = replace(failure.result, boundaries=(*failure.result.boundaries, boundary))
