"""Finds the one gate in which a fault with no name lies.

With all of Y, each step can be computed from the observed state. Each gate in turn is then given many free numbers,
in its weights or in its formula, and these are fitted. The gate at fault alone removes nearly all the error.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from conformance.attribution.limits import current_limits
from conformance.attribution.trial import Trial
from conformance.reference.comparison import wrong_elements
from conformance.reference.convention import Convention, Equations, Gate
from conformance.reference.forward import run
from conformance.reference.layer import TENSOR_NAMES, Array, Feed, Layer

_GATE_NAMES = {"z": "update gate", "r": "reset gate", "i": "input gate", "o": "output gate", "f": "forget gate"}
_MOST_STEPS, _MOST_POSITIONS = 32, 160  # steps, and steps times rows, that are looked at
_MOST_WEIGHTS_OF_A_UNIT = 72  # fitting each takes a pass
_SPARE_VALUES = 1.5  # times as many values as free numbers, or they would fit anything
_NUDGE = 1e-6
_REFITS = 6
_GATE_LEAVES, _OTHERS_LEAVE = 0.2, 3  # of the error; times what the best gate leaves

# What a gate's formula may hold more or less of.
_TERMS: list[Callable[[Gate], Array | float]] = [
    lambda gate: 1.0,
    lambda gate: gate.input,
    lambda gate: gate.recurrent,
    lambda gate: gate.peephole,
    lambda gate: gate.value() ** 2,
    lambda gate: gate.activation(gate.value()),
    lambda gate: np.abs(gate.input + gate.recurrent + gate.peephole),
    lambda gate: np.clip(gate.input + gate.recurrent + gate.peephole, -1, 1),
]
_MIXES = [(1, 1, 1), (0.5, 0.5, 0.5), (2, 2, 2), (0, 1, 1), (1, 0, 1), (1, 1, 0), (1, 0, 0), (0, 1, 0), (2, 1, 1)]
_MIXES += [(1, 2, 1), (1, 1, 2), (-1, 1, 1), (1, -1, 1), (1, 1, -1)]


def _mixed(factors: tuple[float, float, float], shift: float, gate: Gate) -> Array:
    parts = (gate.input, gate.recurrent, gate.peephole)
    return gate.activation(np.asarray(sum(factor * part for factor, part in zip(factors, parts, strict=True)) + shift))


_TERMS += [partial(_mixed, factors, 0.0) for factors in _MIXES]
_TERMS += [partial(_mixed, (1, 1, 1), shift) for shift in (-1.0, 1.0)]


def wrong_gate(declared: Trial) -> list[str]:
    """Return a note that names the gate, if the observed Y points to one."""
    problem, Y = declared.problem, declared.problem.observed_states
    if problem.call is None or Y is None or not np.isfinite(Y).all() or current_limits().is_over():
        return []
    _, layer, feed = problem.call
    limits = declared.tolerances.least(problem.precision, declared.slack)
    wrong = wrong_elements(Y, declared.outputs["Y"], limits["Y"])
    if len(layer.gates) == 1 or layer.projection is not None or not wrong.any():
        return []
    layer, feed, Y = _first_steps(layer, feed, Y, wrong)
    for how, lefts in (("weights or biases", _left_by_weights), ("arithmetic", _left_by_formulas)):
        left = dict(zip(layer.gates, lefts(layer, feed, Y), strict=False))
        ranked = sorted(left, key=left.__getitem__)
        if ranked and left[ranked[0]] < _GATE_LEAVES and left[ranked[1]] > _OTHERS_LEAVE * left[ranked[0]]:
            return [f"Other {how} in the {_GATE_NAMES.get(ranked[0], 'candidate')} alone would give this error."]
    return []


def _first_steps(layer: Layer, feed: Feed, Y: Array, wrong: Array) -> tuple[Layer, Feed, Array]:
    """Return the first steps of the worst direction and rows, as a forward layer."""
    side = int(wrong.sum(axis=(0, 2, 3)).argmax())
    lengths = np.minimum(feed.row_lengths, _MOST_STEPS)
    rows = np.argsort(-wrong[:, side].sum(axis=(0, 2)), kind="stable")[: _MOST_POSITIONS // max(1, lengths.max())]
    times = np.arange(lengths.max())[:, None] + 0 * rows
    if layer.runs_backward(side):
        times = np.maximum(feed.row_lengths[rows] - 1 - times, 0)
    weights = {name: getattr(layer, name) for name in TENSOR_NAMES}
    tensors = {name: tensor[[side]] for name, tensor in weights.items() if tensor is not None}
    tensors.setdefault("B", np.zeros((1, 2 * layer.W.shape[1])))
    forward = replace(layer, **tensors, direction="forward", activations=layer.activations_of(side))
    h, c = (None if state is None else state[[side]][:, rows] for state in (feed.initial_h, feed.initial_c))
    is_live = (np.arange(len(times))[:, None] < lengths[rows])[..., None]
    return forward, Feed(feed.X[times, rows], lengths[rows], h, c), (Y[times, side, rows] * is_live)[:, None]


def _left_by_fit(outputs: Callable[[Array], Array], seen: Array, free: int) -> float:
    """Return the share of the error that so many free numbers leave.

    Values are [group, value] and numbers [group, number]: each group is fitted apart, but all in the same passes.
    """
    numbers = np.zeros((len(seen), free))
    now = outputs(numbers)
    before = np.linalg.norm(seen - now)
    responses = np.stack([(outputs(numbers + _NUDGE * unit) - now) / _NUDGE for unit in np.eye(free)], axis=-1)
    if not before or not np.isfinite(responses).all():
        return 1.0
    solver, least = np.linalg.pinv(responses, rcond=1e-5), before
    for _ in range(_REFITS):
        numbers = numbers + np.einsum("gkv,gv->gk", solver, seen - now)
        now = outputs(numbers)
        least = min(least, np.nan_to_num(np.linalg.norm(seen - now), nan=np.inf))
    return float(least / before)


def _left_by_weights(layer: Layer, feed: Feed, Y: Array) -> Iterator[float]:
    """Yield for each gate what other weights leave. Few values can fit only a bias and two gains for each unit."""
    H, width, positions = layer.hidden_size, layer.input_size + layer.hidden_size + 1, int(feed.row_lengths.sum())
    fits_each_weight = width <= _MOST_WEIGHTS_OF_A_UNIT and positions >= _SPARE_VALUES * width
    if positions <= 3 * _SPARE_VALUES:
        return

    def by_unit(tensor: Array) -> Array:
        return tensor.reshape(-1, H).T

    def outputs(rows: slice, numbers: Array) -> Array:
        assert layer.B is not None
        W, R, B = layer.W.copy(), layer.R.copy(), layer.B.copy()
        of_W, of_R, of_B = np.split(numbers, [layer.input_size, width - 1] if fits_each_weight else [1, 2], axis=1)
        W[0, rows] += of_W if fits_each_weight else of_W * W[0, rows]
        R[0, rows] += of_R if fits_each_weight else of_R * R[0, rows]
        B[0, rows] += of_B[:, 0]
        return by_unit(run(replace(layer, W=W, R=R, B=B), feed, forced_states=Y)["Y"])

    for start in range(0, layer.W.shape[1], H):
        yield _left_by_fit(partial(outputs, slice(start, start + H)), by_unit(Y), width if fits_each_weight else 3)


@dataclass(frozen=True, eq=False)
class _WithTerms:
    name: str
    factors: Array

    def __call__(self, gate: Gate) -> Array:
        terms = np.flatnonzero(self.factors) if gate.name == self.name else ()
        return np.asarray(gate.value() + sum(self.factors[term] * _TERMS[term](gate) for term in terms))


def _left_by_formulas(layer: Layer, feed: Feed, Y: Array) -> Iterator[float]:
    """Yield for each gate what another formula leaves, which is the same for all units."""
    if feed.row_lengths.sum() * layer.hidden_size <= 2 * _SPARE_VALUES * len(_TERMS):
        return

    def outputs(name: str, numbers: Array) -> Array:
        convention = Convention(equations=Equations(gate=_WithTerms(name, numbers[0])))
        return run(layer, feed, convention, forced_states=Y)["Y"].reshape(1, -1)

    for name in layer.gates:
        yield _left_by_fit(partial(outputs, name), Y.reshape(1, -1), len(_TERMS))
