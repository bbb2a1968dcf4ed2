"""The forward cases as a space of keys: the RNN, GRU and LSTM operators with every attribute, size and kind of call."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

from conformance.attribution.verdicts import Divergence
from conformance.errors import InputError
from conformance.reference.activations import Activation
from conformance.reference.arithmetic import Arithmetic
from conformance.reference.layer import Array, Layer
from conformance.reference.tolerance import magnitude
from conformance.suite.cases.base import Case, Mismatch
from conformance.suite.cases.forward.calls import CALL_LABELS, FIRST, SAME_INPUTS, call_of
from conformance.suite.cases.forward.values import MAGNITUDES
from conformance.suite.cases.layer import LayerCase
from conformance.suite.cases.optional import KeySpace
from conformance.suite.cases.recurrent import LENGTHS, RecurrentCase
from conformance.suite.cases.seeded import LABELS
from conformance.suite.conditions.condition import Keys

_MOST_GROWTH, _CHEAP_VALUES = 5, 2_000_000  # twice the hidden size is four times the weights
_TELLING_SIZE = 3  # with fewer steps, rows, inputs or units, different faults give the same numbers
# These show clearly the limits that other cases only just reach.
_LARGE_VALUES = ({"preactivation": 12.0, "hidden_size": 16}, {"cell_state": 1000.0})
_MOST_LISTED = 64  # of the wrong units or rows, in a `Divergence`
_ORDINALS = ("first", "second", "third", "fourth", "fifth", "sixth", "seventh")


class _ForwardSpace(KeySpace):
    def __init__(self) -> None:
        self.usual = {key: value for key, value in LayerCase.defaults().items() if key not in ("seed", *LABELS)}
        self.cells = ("rnn", "gru-before", "gru-after", "lstm")
        self.sizes = ("hidden_size", "input_size", "batch", "steps")
        self.counts = ("repeats", "threads", "layers")
        self.magnitudes = tuple(MAGNITUDES)
        self.plainer = {"direction": ("reverse",), "fed": ("W", "R", "B"), "lengths": ("unsorted", "empty")}

    def __contains__(self, case: Case) -> bool:
        return isinstance(case, LayerCase)

    def case(self, keys: Keys, near: Case | None = None) -> Case | None:
        if LayerCase.conflict(keys):
            return None
        try:
            case = LayerCase(**keys)
        except InputError:
            return None
        values = near.values if isinstance(near, RecurrentCase) else 0
        return None if near and case.values > max(_MOST_GROWTH * values, _CHEAP_VALUES) else case

    def obscurity(self, case: Case) -> tuple[Any, ...]:
        keys = self.keys_of(case)
        is_meagre = keys["outputs"] != "all" or min(keys[size] for size in self.sizes) < _TELLING_SIZE
        return is_meagre, keys["dtype"] != "float32", len(set(self.unusual(keys)) - set(self.sizes))

    def telling(self, keys: Keys) -> list[Keys]:
        changes: list[Keys] = list(_LARGE_VALUES) if self.unusual(keys) else []
        forward, _, backward = keys["activations"].partition(" / ")
        if backward:  # with defaults in the forward direction, a list that is shared looks like one that is ignored
            changes.append({"direction": "bidirectional", "activations": f"{backward} / {forward}"})
        return changes

    def untied(self, keys: Keys) -> Keys:
        if keys["lengths"] in LENGTHS:
            return {}
        return {"lengths": "empty" if "0" in keys["lengths"].split(",") else "unsorted"}

    def largest_preactivations(self, case: Case, mismatch: Mismatch) -> tuple[float, ...]:
        """Return those of the reference's pass over the first call that is wrong."""
        watch = _PreactivationWatch()
        if isinstance(case, LayerCase):
            case.expect(case.alone(mismatch.golden.given, call_of(mismatch.wrong[0])), watch)
        return tuple(watch.largest.values())

    def wrong_part(self, place: Divergence, keys: Keys, bounded: Collection[str]) -> str:
        parts = []
        for key, noun, wrong in (("hidden_size", "unit", place.units), ("batch", "row", place.rows)):
            if key in bounded and wrong and (part := _end_of_axis(noun, wrong, keys[key])):
                parts.append(part)
        if "steps" in bounded and place.step and place.direction == "forward":
            parts.append(f"at step {place.step}")
        return f"first {' and '.join(parts)}" if parts else ""

    def wrong_call(self, compared: Sequence[str], wrong: Sequence[str], keys: Keys, is_named: bool) -> str:
        calls, wrong_calls = list(dict.fromkeys(map(call_of, compared))), set(map(call_of, wrong))
        first = next((call for call in calls if call in wrong_calls), FIRST)
        # A later call may be wrong only for having other inputs. It takes the same inputs, or a named cause, to tell.
        if first == FIRST or not (first in SAME_INPUTS or is_named):
            return ""
        if first not in CALL_LABELS:
            return "calls from several threads"
        if keys["repeats"] > 1:
            return "a later call"
        return f"its {_ORDINALS[calls.index(first)]} call ({CALL_LABELS[first]})"


class _PreactivationWatch(Arithmetic):
    def __init__(self) -> None:
        self.largest: dict[str, float] = {}

    def layer(self, layer: Layer) -> Layer:
        return replace(layer, approximated=self._watched)

    def _watched(self, activation: Activation) -> Callable[[Array], Array]:
        def apply(x: Array) -> Array:
            self.largest[activation.name] = max(self.largest.get(activation.name, 0.0), magnitude(x))
            return activation(x)

        return apply


def _end_of_axis(noun: str, wrong: Sequence[int], size: int) -> str:
    """Return words for wrong units or rows that run to the end of their axis. `wrong` holds the first of them."""
    first, last = wrong[0], wrong[-1]
    if first == 0 or last - first >= len(wrong):
        return ""
    if last < size - 1:
        return f"from {noun} {first} on" if len(wrong) == _MOST_LISTED else ""
    return f"in the last {noun} only" if first == last else f"in the last {len(wrong)} {noun}s only"


FORWARD: KeySpace = _ForwardSpace()
