"""Explaining a forward case by asking the runtime again, before any convention is searched for.

A fault of memory, of earlier calls or of NaN can give the very numbers that some convention gives. So each is looked
for by an experiment that changes nothing else, and the search sees only what a fresh session does with plain arrays.
"""

from dataclasses import replace

import numpy as np

from conformance.attribution.decide import decide
from conformance.attribution.evidence import causes_of
from conformance.attribution.trial import Trial
from conformance.attribution.verdicts import Diagnosis
from conformance.causes import Change, earlier_calls, non_finite
from conformance.causes.program.literal_formulas import ZERO_PEEPHOLES
from conformance.reference.comparison import Expected, compare, wrong_elements
from conformance.reference.layer import Array, Tensors, time_first
from conformance.suite.cases.base import Golden, Mismatch
from conformance.suite.cases.forward.calling import ROUNDS
from conformance.suite.cases.forward.calls import FIRST, SAME_INPUTS, THREADED, THREADED_OTHER, CallsCase, call_of
from conformance.suite.cases.forward.remembered import what_is_remembered
from conformance.suite.cases.forward.values import LARGEST_IN_FLOAT16
from conformance.suite.cases.layer_diagnosis import diagnose_calls, problems_of
from conformance.suite.cases.prefixes import prefixed, unprefixed

_FINITE_STAND_IN = 0.75  # for a NaN or infinity: an ordinary input, and not zero, which would hide faults
_HUGE_STAND_IN = 2.0**66  # past any integer, and exact in every dtype but float16


def diagnose_session(case: CallsCase, mismatch: Mismatch) -> Diagnosis:
    seen: list[Change] = []
    notes: list[str] = []
    rest = mismatch
    if case.memory != "contiguous":
        plain = replace(case, memory="contiguous")
        asked = mismatch.replay(plain, mismatch.golden)
        if asked and _differs(mismatch, FIRST, unprefixed(FIRST, asked.observed)):
            seen.append(earlier_calls.ALIGNMENT if case.memory == "unaligned" else earlier_calls.STRIDES)
            case, rest = plain, asked

    fresh = _fresh_answers(case, rest)
    if fresh:
        change, note = _history_fault(case, rest, next(iter(fresh)))
        seen.append(change)
        notes.append(note)
        rest = _with_answers(rest, fresh)

    if rest.wrong and case.non_finite != "none" and _has_zero_peepholes(case, rest):
        return _named(mismatch, [ZERO_PEEPHOLES, *seen]).noting(*notes)
    if rest.wrong and case.has_unusual_values and (fault := _non_finite_fault(case, rest)):
        return _named(mismatch, [fault, *seen]).noting(*notes)
    if not rest.wrong:
        return _named(mismatch, seen).noting(*notes)
    return diagnose_calls(case, rest).beside(causes_of(seen)).noting(*notes)


def _named(mismatch: Mismatch, changes: list[Change]) -> Diagnosis:
    return decide(mismatch.evidence().explained_by([tuple(changes)], None))


def _differs(mismatch: Mismatch, call: str, answer: Tensors) -> bool:
    """Return whether this call's answer is further from the other one than rounding can take it."""
    values = {call + name: np.asarray(tensor, np.float64) for name, tensor in answer.items()}
    limits = {name: float(np.max(mismatch.expected.limits[name], initial=0.0)) for name in values}
    return not compare(mismatch.observed, Expected(values, limits)).passes


def _fresh_answers(case: CallsCase, mismatch: Mismatch) -> dict[str, Tensors]:
    """Return a fresh session's answer to each wrong call that it answers otherwise."""
    given, answers = mismatch.golden.given, {FIRST: unprefixed(FIRST, mismatch.observed)}
    differing = {}
    for call in dict.fromkeys(map(call_of, mismatch.wrong)):
        source = SAME_INPUTS.get(call, call)
        if source not in answers:
            expected = unprefixed(source, mismatch.golden.expected)
            asked = mismatch.replay(case, Golden.unmeasured(case.alone(given, source), expected))
            answers[source] = asked.observed if asked else unprefixed(source, mismatch.observed)
        if _differs(mismatch, call, answers[source]):
            differing[call] = answers[source]
    return differing


def _with_answers(mismatch: Mismatch, answers: dict[str, Tensors]) -> Mismatch:
    observed = dict(mismatch.observed)
    for call, answer in answers.items():
        observed |= prefixed(call, answer)
    return replace(mismatch, observed=observed, comparison=compare(observed, mismatch.expected))


def _history_fault(case: CallsCase, mismatch: Mismatch, call: str) -> tuple[Change, str]:
    """Return the fault and a note, given the first call whose answer a fresh session does not give."""
    if call not in (THREADED, THREADED_OTHER):
        return what_is_remembered(case, mismatch, call)
    calls = case.threads * ROUNDS
    in_turn = replace(case, threads=1, repeats=calls)
    asked = mismatch.replay(in_turn, in_turn.completed(case.stored_part(mismatch.golden)))
    if asked and _fresh_answers(in_turn, asked):
        return earlier_calls.EARLIER_CALLS, f"A session goes wrong within {calls} calls, with one thread too."
    return earlier_calls.THREADS, f"{case.threads} threads made {calls} calls of one session."


def _has_zero_peepholes(case: CallsCase, mismatch: Mismatch) -> bool:
    """Return whether every call's NaN is just what an omitted P gives, when it is multiplied in as zeros."""
    if case.kind != "lstm" or not _has_same_shapes(mismatch) or not _has_made_non_finite(mismatch):
        return False
    problems = problems_of(case, mismatch.golden.given, mismatch.observed, mismatch.precision)
    return all(Trial(problem, [ZERO_PEEPHOLES]).fits() for problem in problems.values())


def _has_same_shapes(mismatch: Mismatch) -> bool:
    return all(mismatch.observed[name].shape == mismatch.golden.expected[name].shape for name in mismatch.wrong)


def _non_finite_fault(case: CallsCase, mismatch: Mismatch) -> Change | None:
    if not _has_same_shapes(mismatch):
        return None
    if overflow := _simulated_overflow(case, mismatch):
        return overflow
    if case.non_finite == "none":
        asked = mismatch.ask_again(case.with_usual_values()) if _has_made_non_finite(mismatch) else None
        return non_finite.OVERFLOW if asked and asked.comparison.passes else None

    asked = _with_stand_in(case, mismatch, _FINITE_STAND_IN)
    if not asked or asked.wrong or not _first_only(mismatch):
        return None
    if case.non_finite.endswith("padding"):
        return non_finite.FROM_PADDING
    if case.non_finite.startswith("inf"):
        # A clamp or an overflow goes wrong on any large number, and the infinity is only one of those.
        huge = _with_stand_in(case, mismatch, LARGEST_IN_FLOAT16 if case.dtype == "float16" else _HUGE_STAND_IN)
        if huge and huge.wrong:
            return non_finite.OVERFLOW if _has_made_non_finite(huge) else None
    if (_wrong_rows(case, mismatch) & ~_rows_with_non_finite(case, mismatch.golden.given)).any():
        return non_finite.ACROSS_ROWS
    return non_finite.SPREAD if _has_made_non_finite(mismatch) else non_finite.SWALLOWED


def _simulated_overflow(case: CallsCase, mismatch: Mismatch) -> Change | None:
    """Return the overflow of a tanh or sigmoid that gives just these NaN. It asks nothing, so saved outputs will do."""
    if not _has_made_non_finite(mismatch):
        return None
    problems = problems_of(case, mismatch.golden.given, mismatch.observed, mismatch.precision).values()
    largest = np.finfo("float32" if case.dtype == "bfloat16" else case.dtype).max
    for changes in non_finite.overflows(float(np.log(largest))):
        fitting = {c.summary: c for c in changes if all(Trial(problem, [c]).fits() for problem in problems)}
        if fitting:
            return fitting.popitem()[1] if len(fitting) == 1 else non_finite.OVERFLOW
    return None


def _with_stand_in(case: CallsCase, mismatch: Mismatch, number: float) -> Mismatch | None:
    """Repeat the first call in a fresh session, with this number for every NaN and infinity."""
    given = case.alone(mismatch.golden.given, FIRST)
    finite = {name: np.nan_to_num(tensor, nan=number, posinf=number) for name, tensor in given.items()}
    return mismatch.replay(case, Golden.unmeasured(finite, case.expect(finite)))


def _has_made_non_finite(mismatch: Mismatch) -> bool:
    expected, observed = mismatch.golden.expected, mismatch.observed
    return any((np.isfinite(expected[name]) & ~np.isfinite(observed[name])).any() for name in mismatch.wrong)


def _first_only(mismatch: Mismatch) -> bool:
    """Return whether only the calls that were given NaN or infinity are wrong."""
    return all(SAME_INPUTS.get(call, call) == FIRST for call in map(call_of, mismatch.wrong))


def _by_row(case: CallsCase, name: str, marks: Array) -> Array:
    marks = time_first(name, marks) if case.layout else marks
    return np.asarray(np.moveaxis(marks, -2, 0).reshape(case.batch, -1).any(axis=1))


def _rows_with_non_finite(case: CallsCase, given: Tensors) -> Array:
    names = [name for name in ("X", "initial_h", "initial_c") if name in given]
    return np.asarray(np.any([_by_row(case, name, ~np.isfinite(given[name])) for name in names], axis=0))


def _wrong_rows(case: CallsCase, mismatch: Mismatch) -> Array:
    expected, rows = mismatch.expected, np.zeros(case.batch, bool)
    for name in case.output_names:
        wrong = wrong_elements(mismatch.observed[name], expected.values[name], expected.limits[name])
        rows |= _by_row(case, name, wrong)
    return rows
