"""Numbers far from the usual: saturated gates, large states, rows of different scales, NaN and infinity.

Scaling everything up would make a case chaotic. So each key puts its large numbers where no other large number can
cancel them, and the case stays well conditioned at any magnitude.
"""

from abc import ABC
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np

from conformance.errors import InputError
from conformance.reference.layer import ONNX_GATES, Array, Tensors, time_first
from conformance.reference.tolerance import PRECISIONS
from conformance.suite.cases.recurrent import RecurrentCase

# Each magnitude's word in an id, and its value when it is off.
MAGNITUDES = {
    "preactivation": ("preact", 0.0),
    "cell_state": ("cell", 0.0),
    "hidden_state": ("state", 0.0),
    "input_scale": ("xscale", 1.0),
    "row_scale": ("rowscale", 1.0),
}
LARGEST, LARGEST_IN_FLOAT16 = 1e30, 3e4  # of a magnitude, leaving room for a sum below the dtype's own limit
_BOUNDED = ("Sigmoid", "Tanh", "HardSigmoid", "Softsign", "ScaledTanh")
_OPEN = 20.0  # a bias that holds a gate at 1, to within the last bit of float32
_LONGEST_COUNT = 500  # steps; a forget gate one bit short of 1 then loses a thirtieth of the tolerance's cap


@dataclass(frozen=True, kw_only=True)
class ValuesCase(RecurrentCase, ABC):
    """A recurrent case with the keys for unusual numbers."""

    preactivation: float = 0.0  # the first input adds this to some gates at some steps, or takes it away
    cell_state: float = 0.0  # every other unit's |c| reaches this
    hidden_state: float = 0.0  # the initial |h| reaches this, and R is as much smaller
    input_scale: float = 1.0  # X is this much larger, and W as much smaller
    row_scale: float = 1.0  # the first row's first input is this much larger, and the last row as much smaller
    non_finite: Literal["none", "nan", "inf", "nan-padding", "inf-padding", "nan-h", "nan-c", "inf-c"] = "none"

    def __post_init__(self) -> None:
        super().__post_init__()
        for key, (_, off) in MAGNITUDES.items():
            value = getattr(self, key)
            if value != off and not 1 / LARGEST <= value <= LARGEST:
                raise InputError(f"{key} has to be from {1 / LARGEST:g} to {LARGEST:g}, not {value:g}")

    @classmethod
    def conflict(cls, keys: Mapping[str, Any]) -> str | None:
        return _magnitude_conflict(keys) or _non_finite_conflict(keys) or super().conflict(keys)

    @property
    def has_unusual_values(self) -> bool:
        return self.non_finite != "none" or any(getattr(self, key) != off for key, (_, off) in MAGNITUDES.items())

    def with_usual_values(self) -> Self:
        usual: dict[str, Any] = {key: off for key, (_, off) in MAGNITUDES.items()}
        return replace(self, name="", non_finite="none", **usual)

    @property
    def counts(self) -> bool:
        """Whether c gets to `cell_state` by one at each step. Otherwise it starts there, and is held."""
        exact_up_to = 2 ** PRECISIONS[self.dtype].bits
        return 0 < self.steps <= min(self.cell_state, _LONGEST_COUNT) and self.cell_state <= exact_up_to

    def family_words(self) -> Iterator[str]:
        for key, (word, off) in MAGNITUDES.items():
            if getattr(self, key) != off:
                yield f"{word}{getattr(self, key):g}".replace("e+", "e")
        if self.non_finite != "none":
            yield self.non_finite.replace("-", ".")

    def draw_weights(self, random: np.random.RandomState) -> Tensors:
        weights = super().draw_weights(random)
        by_gate = (self.directions, len(ONNX_GATES[self.kind]), self.hidden_size)
        first_input = weights["W"].reshape(*by_gate, self.input_size)[..., 0]
        if self.row_scale != 1:
            first_input[...] = _signs(random, by_gate) * random.uniform(0.5, 1, by_gate)
        if self.preactivation:
            first_input[...] = _signs(random, by_gate) * random.uniform(0.5, 1, by_gate) * random.randint(0, 2, by_gate)
            first_input[..., 0] = 1
            self._keep_gates_clear_of_large_candidates(first_input, weights["R"])
        if self.cell_state:
            self._make_counters(weights["B"].reshape(self.directions, 2, 4, self.hidden_size)[:, 0])
        if self.hidden_state:
            weights["R"] /= max(self.hidden_state, 1)
        weights["W"] /= self.input_scale
        return weights

    def _keep_gates_clear_of_large_candidates(self, first_input: Array, R: Array) -> None:
        """Keep the magnitude from the gates where a Relu passes it on to the state.

        It would meet itself there, with either sign.
        """
        if all(function.name in _BOUNDED for function in self.functions):
            return
        first_input[:, :-1] = 0
        R /= max(self.preactivation, 1)

    def _make_counters(self, bias: Array) -> None:
        input_gate, _, forget_gate, candidate = bias.swapaxes(0, 1)
        input_gate[:, ::2] = _OPEN if self.counts else -_OPEN
        forget_gate[:, ::2] = _OPEN
        candidate[:, ::2] = _OPEN * self._counter_signs()

    def _counter_signs(self) -> Array:
        return np.resize([1.0, -1.0], (self.hidden_size + 1) // 2)

    def draw_feed(self, random: np.random.RandomState, steps: int, batch: int) -> Tensors:
        feed = super().draw_feed(random, steps, batch)
        views = self._time_first(feed)
        X = views["X"]
        if self.row_scale != 1:
            X[:, 0, 0] = self.row_scale * _signs(random, (steps,)) * random.uniform(0.5, 1, steps)
            X[:, 1:][:, -1:] /= self.row_scale
        if self.preactivation:
            turns = np.add.outer(np.arange(steps), np.arange(batch)) % 3
            X[:, :, 0] = np.array([1.0, -1.0, 0.0])[turns] * self.preactivation
        if self.cell_state:
            start = max(self.cell_state - steps, 0) if self.counts else self.cell_state
            shares = np.linspace(1, 0.5, batch)[:, None]
            views["initial_c"][: self.directions, :, ::2] = start * shares * self._counter_signs()
        if self.hidden_state:
            first_layer = views["initial_h"][: self.directions]
            first_layer *= self.hidden_state / np.abs(first_layer).max()
        X *= self.input_scale
        return feed

    def plant_non_finite(self, feed: Tensors) -> None:
        """Put the NaN or infinity into one row, so that the others show whether it leaks."""
        if self.non_finite == "none":
            return
        views = self._time_first(feed)
        word, _, place = self.non_finite.partition("-")
        steps, batch, _ = views["X"].shape
        lengths = views.get("sequence_lens", np.full(batch, steps))
        row = np.argsort(-lengths, kind="stable")[:2][-1]  # the second longest has padding, and rows on both sides
        if place == "padding":
            views["X"][np.arange(steps)[:, None] >= lengths] = float(word)
        elif place:
            views[f"initial_{place}"][0, row, -1] = float(word)
        elif lengths[row]:
            views["X"][lengths[row] // 2, row, -1] = float(word)

    def _time_first(self, feed: Tensors) -> Tensors:
        """Return time-first views of the feed, so that writing to them changes it."""
        if self.layout:
            return {name: time_first(name, tensor) for name, tensor in feed.items()}
        return feed


def _signs(random: np.random.RandomState, shape: tuple[int, ...]) -> Array:
    return np.asarray(2.0 * random.randint(0, 2, shape) - 1)


def _magnitude_conflict(keys: Mapping[str, Any]) -> str | None:
    get = keys.get
    chosen = [key for key, (_, off) in MAGNITUDES.items() if get(key, off) != off]
    if len(chosen) > 1:
        return f"{chosen[0]} and {chosen[1]} cannot go together"
    if not chosen:
        return None
    if get("dtype") == "float16" and not 1 / LARGEST_IN_FLOAT16 <= keys[chosen[0]] <= LARGEST_IN_FLOAT16:
        return f"{chosen[0]} is beyond the range of float16"
    if get("hidden_state") and get("initial") in ("none", "c"):
        return "hidden_state needs an initial h"
    if get("cell_state"):
        if get("cell", "lstm") != "lstm" or not get("bias", True) or get("initial") in ("none", "h"):
            return "cell_state needs an LSTM with a bias and an initial c"
        if get("clip") or get("coupled") or get("peepholes") or get("activations"):
            return "cell_state needs the plain gates, which a bias can hold open"
    return None


def _non_finite_conflict(keys: Mapping[str, Any]) -> str | None:
    get = keys.get
    word, _, place = get("non_finite", "none").partition("-")
    if place == "padding" and get("lengths") in ("none", "full"):
        return "there is no padding without lengths that fall short"
    if place == "c" and get("cell", "lstm") != "lstm":
        return "only an LSTM has a cell state"
    if place in ("h", "c") and get("initial", "all") not in ("all", place):
        return f"{get('non_finite')} needs an initial {place}"
    if word == "inf" and place != "padding":
        if get("activations") or get("coupled") or get("peepholes") or get("cell_state"):
            return "with these gates, equal formulas make different things of an infinity"
        if place == "c" and (get("preactivation") or get("row_scale", 1) != 1):
            return "a closed forget gate may be 0 or nearly 0, which make different things of an infinite c"
    return None
