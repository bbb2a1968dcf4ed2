"""What a session remembers, when one of its calls is known to depend on those before it."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from conformance.attribution.trial import Trial
from conformance.causes import Change, changes_across, earlier_calls
from conformance.networks.network import FEED_NAMES
from conformance.reference.comparison import wrong_elements
from conformance.reference.layer import Tensors, time_first
from conformance.suite.cases.base import Mismatch
from conformance.suite.cases.forward.calls import (
    AGAIN,
    CALL_LABELS,
    FIRST,
    OTHER,
    REFILLED,
    CallsCase,
    call_of,
)
from conformance.suite.cases.layer_diagnosis import problem_of
from conformance.suite.cases.prefixes import unprefixed
from conformance.wording import listed

_BEFORE = {OTHER: FIRST, REFILLED: OTHER}  # the last call with other inputs of the same shapes


def what_is_remembered(case: CallsCase, mismatch: Mismatch, call: str) -> tuple[Change, str]:
    """Return the fault, and a note on when it shows. Of several that fit, none is named."""
    note = f"The session first goes wrong on a call with {CALL_LABELS[call]}."
    if call == AGAIN and case.repeats == 1:
        note = "The session is wrong on its second call, with the same inputs as in its first."
    given, answer = case.alone(mismatch.golden.given, call), unprefixed(call, mismatch.observed)

    def fits(inputs: Tensors, changes: tuple[Change, ...] = ()) -> bool:
        network = case.network(inputs)
        return Trial(problem_of(network, network.example, answer, mismatch.precision), changes).fits()

    if _only_padding_is_wrong(case, mismatch, call):
        return earlier_calls.STALE_PADDING, note
    if call == AGAIN:
        network = case.network(given)
        offered = changes_across(problem_of(network, network.example, answer, mismatch.precision).calls)
        leaks = [change for change in offered if change.family == ("state", "leaked") and fits(given, (change,))]
        if leaks:
            return leaks[0], note
    if call in _BEFORE:
        earlier = case.alone(mismatch.golden.given, _BEFORE[call])
        fitting: dict[Change, tuple[str, ...]] = {}
        for change, names in _caches(case, given, call):
            if change not in fitting and fits(given | {name: earlier[name] for name in names}):
                fitting[change] = names
        if len(fitting) > 1:  # all of the inputs are the same explanation as any one that fits alone
            fitting.pop(earlier_calls.CACHED_RESULT, None)
        if len(fitting) == 1:
            ((change, names),) = fitting.items()
            return change, f"{note} It then computes with the earlier {listed(list(names))}."
    return earlier_calls.EARLIER_CALLS, note


def _caches(case: CallsCase, given: Tensors, call: str) -> Iterator[tuple[Change, tuple[str, ...]]]:
    """Yield each fault, with the inputs that it takes from the earlier call."""
    of_weights = earlier_calls.CACHED_WEIGHTS
    if case.overridable:
        of_weights = earlier_calls.OVERRIDE_IGNORED if call == OTHER else earlier_calls.OVERRIDE_KEPT
    for letters in _subsets(list(case.fed)):
        yield of_weights, tuple(name for name in case.fed_names if name[0] in letters)
    for names in _subsets([name for name in ("initial_h", "initial_c") if name in given]):
        yield earlier_calls.CACHED_STATE, names
    if "sequence_lens" in given:
        yield earlier_calls.CACHED_LENGTHS, ("sequence_lens",)
    yield earlier_calls.CACHED_INPUT, ("X",)
    yield earlier_calls.CACHED_RESULT, tuple(name for name in given if name in (*FEED_NAMES, *case.fed_names))


def _subsets(names: list[str]) -> Iterator[tuple[str, ...]]:
    for size in range(1, len(names) + 1):
        yield from combinations(names, size)


def _only_padding_is_wrong(case: CallsCase, mismatch: Mismatch, call: str) -> bool:
    name, expected = call + "Y", mismatch.expected
    if [wrong for wrong in mismatch.wrong if call_of(wrong) == call] != [name]:
        return False
    if mismatch.observed[name].shape != expected.values[name].shape:
        return False
    feed = case.read_feed(case.alone(mismatch.golden.given, call))
    wrong = wrong_elements(mismatch.observed[name], expected.values[name], expected.limits[name])
    by_step_and_row = (time_first("Y", wrong) if case.layout else wrong).any(axis=(1, 3))
    return not (by_step_and_row & (np.arange(feed.steps)[:, None] < feed.row_lengths)).any()
