"""Putting an inquiry's questions to a runtime, each in a fresh session, and reading the answers."""

from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from conformance.attribution.experience import Experience
from conformance.attribution.verdicts import Divergence
from conformance.errors import InputError
from conformance.execution import worker
from conformance.execution.pool import Crash, Lane
from conformance.exporters.registry import maker_of
from conformance.suite.boundaries.boundary import Boundary
from conformance.suite.boundaries.inquiry import SIZES, Inquiry
from conformance.suite.boundaries.numbers import Fails
from conformance.suite.cases.base import LABELS
from conformance.suite.cases.forward.calls import (
    CALL_LABELS,
    FIRST,
    SAME_INPUTS,
    THREADED,
    THREADED_OTHER,
    call_of,
)
from conformance.suite.cases.layer import LayerCase
from conformance.suite.cases.recurrent import RecurrentCase
from conformance.suite.check import DIAGNOSIS_SECONDS, Check, Examine, Examined, Recording
from conformance.suite.conditions.condition import Condition, Keys

_NOT_KEYS = ("seed", *LABELS)
USUAL = {key: value for key, value in LayerCase.defaults().items() if key not in _NOT_KEYS}
_MOST_QUESTIONS = 160  # for one boundary
_MOST_DEATHS = 30  # each costs a new process
_MOST_GROWTH, _CHEAP_VALUES = 5, 2_000_000  # twice the hidden size is four times the weights
_PEAK_SHARE = 0.9  # the least failing probe lies a little past the threshold
_GOLDEN_COST = 3  # times that of a check, whose golden is stored
_MOST_LISTED = 64  # of the wrong units or rows, in a `Divergence`
_ORDINALS = ("first", "second", "third", "fourth", "fifth", "sixth", "seventh")


@dataclass(frozen=True)
class Probe:
    """A worker's job: a case that is in no catalogue. It gives None if a right runtime could fail the case."""

    check: Check
    experience: Experience

    @property
    def lane(self) -> Lane:
        return self.check.lane

    @property
    def cost(self) -> float:
        return self.check.cost + _GOLDEN_COST * self.check.case.cost(self.check.export)

    def __call__(self) -> Examined | None:
        case = self.check.case
        is_recorded = isinstance(self.check.stand_in, Recording)  # then it holds only the stored calls
        worker.allow(DIAGNOSIS_SECONDS)
        check = replace(self.check, golden=case.stored_golden() if is_recorded else case.unmeasured_golden())
        worker.allow(None)
        examined = Examine(check, self.experience)()
        if examined.is_open:
            try:
                case.vet(case.stored_golden())
            except InputError:
                return None
        return examined._replace(seen=None)


def keys_of(check: Check) -> dict[str, Any]:
    """Another family's case counts as the forward case with the keys that they share."""
    keys = {key: getattr(check.case, key, usual) for key, usual in USUAL.items()}
    return keys | {"export": "node" if maker_of(check.export) else check.export}


def can_be_asked(check: Check) -> bool:
    return isinstance(check.case, LayerCase) and not maker_of(check.export) and check.stand_in is None


def check_with(check: Check, keys: Keys) -> Check | None:
    """None if there is no such case, this target cannot be given it, or it is far larger than that of `check`."""
    own = {key: value for key, value in keys.items() if key != "export"}
    if LayerCase.conflict(own):
        return None
    try:
        case = LayerCase(**own)
    except InputError:
        return None
    values = check.case.values if isinstance(check.case, RecurrentCase) else 0
    if case.values > max(_MOST_GROWTH * values, _CHEAP_VALUES):
        return None
    is_coarse = check.target.tf32 or (check.reduced and case.dtype == "float32")
    if keys["export"] not in case.exports or (is_coarse and not case.suits_tf32):
        return None
    stand_in = check.stand_in
    if isinstance(stand_in, Recording) and not (stand_in := stand_in.of_case(case)):
        return None
    return replace(check, case=case, golden=Path(), export=keys["export"], exported={}, stand_in=stand_in)


def smallest_check(boundary: Boundary, like: Check) -> Check:
    """The smallest failing case on the target of `like`, with its golden: the reproducer."""
    case = LayerCase(**boundary.smallest)
    return replace(like, case=case, golden=case.make_golden(), export=boundary.export, exported={})


@dataclass
class Allowance:
    """For all the questions to one target, in the seconds that checks are reckoned to cost."""

    seconds: float


def boundary_of(
    subject: str,
    lead: Check,
    shows: Callable[[Check, Examined], Fails],
    experience: Experience,
    others: tuple[Sequence[Keys], Sequence[Keys]],
    allowance: Allowance,
) -> Generator[list[Probe], list[Any], Boundary | None]:
    """`others` are the run's cases that fail in this way, and those that pass."""
    inquiry = Inquiry(keys_of(lead), USUAL, *others, has_name=subject != "unexplained")
    questions, deaths, is_complete = inquiry.conditions(), 0, True
    asked: dict[tuple[Any, ...], Examined] = {}
    try:
        keys = next(questions)
        while True:
            check, fails = check_with(lead, keys), None
            if check and (len(asked) >= _MOST_QUESTIONS or deaths >= _MOST_DEATHS or allowance.seconds <= 0):
                is_complete = False
            elif check:
                probe = Probe(check, experience)
                allowance.seconds -= probe.cost
                (outcome,) = yield [probe]
                if isinstance(outcome, Crash):
                    deaths += _MOST_DEATHS if outcome.is_hang else 1
                    outcome = Examined(check.crashed(outcome))
                if outcome is not None:
                    asked[tuple(keys.values())], fails = outcome, shows(check, outcome)
            keys = questions.send(fails)
    except StopIteration as finished:
        conditions = finished.value
    if conditions is None:
        return None
    keys, smallest = inquiry.keys, asked[tuple(inquiry.keys.values())]
    conditions = tuple(_with_peak(each, keys, asked) for each in conditions)
    entry = {key: keys[key] for key, usual in USUAL.items() if keys[key] != usual or key == "cell"}
    diagnosis = smallest.result.diagnosis
    place = _place(diagnosis.first_divergence, keys, {each.key for each in conditions}) if diagnosis else ""
    is_crash = smallest.result.status == "crash"
    return Boundary(
        subject,
        conditions,
        entry,
        keys["export"],
        lead.case.id,
        is_crash,
        place,
        _call(smallest, keys["repeats"] > 1),
        is_complete,
    )


def _with_peak(condition: Condition, keys: Keys, asked: Mapping[tuple[Any, ...], Examined]) -> Condition:
    """Which function is at fault is not known, so the one with the least peak counts."""
    if condition.key != "preactivation" or not condition.values:
        return condition
    least = asked.get(tuple({**keys, condition.key: min(condition.values)}.values()))
    if least is None or not least.peaks:
        return condition
    return msgspec.structs.replace(condition, least_reached=round(_PEAK_SHARE * min(least.peaks), 2))


def _place(divergence: Divergence | None, keys: Keys, bounded: set[str]) -> str:
    """Only along a size that matters, where it says which part of a loop is at fault."""
    if divergence is None or not bounded & set(SIZES):
        return ""
    parts = []
    for key, noun, wrong in (("hidden_size", "unit", divergence.units), ("batch", "row", divergence.rows)):
        if key in bounded and wrong and (part := _part(noun, wrong, keys[key])):
            parts.append(part)
    if "steps" in bounded and divergence.step and divergence.direction == "forward":
        parts.append(f"at step {divergence.step}")
    return f"first {' and '.join(parts)}" if parts else ""


def _part(noun: str, wrong: Sequence[int], size: int) -> str:
    """`wrong` holds the first of those that are."""
    first, last = wrong[0], wrong[-1]
    if first == 0 or last - first >= len(wrong):
        return ""
    if last < size - 1:
        return f"from {noun} {first} on" if len(wrong) == _MOST_LISTED else ""
    return f"in the last {noun} only" if first == last else f"in the last {len(wrong)} {noun}s only"


def _call(examined: Examined, is_repeated: bool) -> str:
    """A later call may be wrong only for having other inputs. It takes the same inputs, or a named cause, to tell."""
    calls, wrong = list(dict.fromkeys(map(call_of, examined.compared))), set(map(call_of, examined.wrong))
    first = next((call for call in calls if call in wrong), FIRST)
    diagnosis = examined.result.diagnosis
    is_named = diagnosis is not None and any(cause.kind == "call" for cause in diagnosis.causes)
    if first == FIRST or not (first in SAME_INPUTS or is_named):
        return ""
    if first in (THREADED, THREADED_OTHER):
        return "calls from several threads"
    if calls.index(first) >= len(_ORDINALS) or first not in CALL_LABELS or is_repeated:
        return "a later call"
    return f"its {_ORDINALS[calls.index(first)]} call ({CALL_LABELS[first]})"
