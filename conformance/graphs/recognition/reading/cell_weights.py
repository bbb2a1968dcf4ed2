"""A step's weights as a `Layer`, and the check that this layer computes what the step's operators do."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from conformance.graphs.recognition.reading.curves import tolerance_for
from conformance.graphs.recognition.reading.equations import TracedState
from conformance.graphs.recognition.reading.steps import Operand, Step
from conformance.graphs.recognition.reading.sums import BiasTerm
from conformance.graphs.recognition.reading.vectors import Vector, same_in_every_row
from conformance.graphs.recognition.tracing.operator_kinds import compute
from conformance.graphs.recognition.tracing.values import TracedValue
from conformance.reference.forward import run
from conformance.reference.layer import DEFAULT_ACTIVATIONS, ONNX_GATES, Array, Feed, Layer

_RANDOM_VALUES = 65_537  # a prime, so that no stride of a tensor meets the same values again
_DEEPEST = 40  # operators from a step's result to its inputs


@dataclass(frozen=True, eq=False)
class CellWeights:
    """One direction's weights, in ONNX's order of gates, and where in the graph they were read."""

    layer: Layer
    stored_order: str  # of the gates
    update_keeps: bool  # as the graph has a GRU's z
    inputs: list[Operand]
    state: Operand
    halves: dict[str, tuple[list[BiasTerm], list[BiasTerm]]]  # for each gate, what makes up Wb and Rb

    def equals(self, other: "CellWeights") -> bool:
        """Return whether both are the same layer.

        Steps may add the same biases in different orders, or hold their sum.
        """
        first, second = self.layer, other.layer
        if first.W.shape != second.W.shape or _settings(first) != _settings(second):
            return False
        peepholes = [0 if layer.P is None else layer.P for layer in (first, second)]
        pairs = (first.W, second.W), (first.R, second.R), peepholes, map(effective_bias, (first, second))
        return all(np.allclose(one, other, rtol=1e-6, atol=1e-7) for one, other in pairs)


def _settings(layer: Layer) -> tuple[object, ...]:
    return layer.cell, layer.activations, layer.clip, layer.reset_after, layer.coupled


def effective_bias(layer: Layer) -> Array:
    """Return B with its halves added wherever that changes nothing.

    The two halves count only through their sum, but for the one inside a GRU's reset product.
    """
    B = np.zeros((layer.directions, 2 * layer.W.shape[1])) if layer.B is None else layer.B
    outer, inner = np.split(B.copy(), 2, axis=1)
    merged = slice(0, 2 * layer.hidden_size if layer.cell == "gru" and layer.reset_after else None)
    outer[:, merged] += inner[:, merged]
    inner[:, merged] = 0
    return np.hstack([outer, inner])


def inputs_of(step: Step, state: Operand | None) -> list[Operand]:
    return [operand for operand in step.operands if operand is not state]


def read_weights(step: Step, state: Operand) -> CellWeights:
    equations, H = step.equations, step.new_h.width
    gates, inputs = ONNX_GATES[equations.cell], inputs_of(step, state)
    halves = {gate: _halves(step, gate, state) for gate in step.curves}
    B = np.zeros((2, len(gates), H))
    for gate, pair in halves.items():
        for half, biases in enumerate(pair):
            for bias in biases:
                B[half, gates.index(gate)] += same_in_every_row(bias.total)
    P = None
    if step.peepholes:
        P = np.concatenate([step.peepholes.get(gate, np.zeros(H)) for gate in "iof"])[None]
    layer = Layer(
        equations.cell,
        np.hstack([operand.matrix(gates, H) for operand in inputs])[None],
        state.matrix(gates, H)[None],
        B.reshape(1, -1) if any(any(pair) for pair in halves.values()) else None,
        P,
        activations=() if step.functions == DEFAULT_ACTIVATIONS[equations.cell] else step.functions,
        clip=step.clip,
        reset_after=step.inner_biases is not None,
        coupled=equations.is_coupled,
    )
    return CellWeights(layer, _stored_order(gates, [*inputs, state]), equations.negated != "z", inputs, state, halves)


def _halves(step: Step, gate: str, state: Operand) -> tuple[list[BiasTerm], list[BiasTerm]]:
    """Return the terms of a gate's Wb, and those of its Rb.

    A bias goes with the product that it is added to. Of two that are added to the whole sum, the second is Rb.
    """
    if gate == "n" and step.inner_biases is not None:
        return step.biases[gate], step.inner_biases
    Wb, Rb, shared, numbers = [], [], [], []
    for bias in step.biases[gate]:
        if bias.stored is None or bias.stored.holder.size < step.new_h.width:  # such as a forget constant
            numbers.append(bias)
        elif bias.owners and bias.owners <= state.keys:
            Rb.append(bias)
        elif bias.owners & state.keys:
            shared.append(bias)
        else:
            Wb.append(bias)
    for bias in shared:
        (Rb if Wb and not Rb else Wb).append(bias)
    return Wb + numbers, Rb


def _stored_order(gates: str, operands: list[Operand]) -> str:
    """Return the order of the gates, by where the first weight of each is kept."""
    for operand in operands:
        places = {}
        for gate, (term, *_) in operand.terms.items():
            if term.matrix is not None:
                places[gate] = term.matrix.arranged(term.matrix.value.numbers)[term.outputs[0], term.inputs.start]
        if len(places) == len(gates):
            return "".join(sorted(gates, key=places.__getitem__))
    return gates


@cache
def _random_values() -> Array:
    return np.random.default_rng(0).uniform(-1, 1, _RANDOM_VALUES)


class _Replay:
    """Runs a step's own operators in float64, with random values for everything that was there before it."""

    def __init__(self, step: Step, given: list[Vector], size: float) -> None:
        self._elements, self._floor, self._size = step.new_h.elements, step.equations.floor, size
        self._given = {source for vector in given for source in self._elements.sources_of(vector.numbers)}
        self._computed: dict[TracedValue, Array] = {}

    def values(self, numbers: Array, lowest: int = 0, depth: int = 0) -> Array:
        values = np.array(self._size * _random_values()[numbers % _RANDOM_VALUES])
        for source in self._elements.sources_of(numbers):
            is_inside = source.role in ("map", "product") and source not in self._given and source.level >= lowest
            if source.is_known or (is_inside and depth < _DEEPEST):
                inside = (numbers >= source.start) & (numbers < source.start + source.size)
                values[inside] = self._of(source, depth).flat[numbers[inside] - source.start]
        return values

    def _of(self, source: TracedValue, depth: int) -> Array:
        if source.is_known:
            return source.array
        if source not in self._computed:
            assert source.operator is not None
            arrays: list[Array | None] = []
            for at, value in enumerate(source.inputs):
                if value is None:
                    arrays.append(None)
                elif value.is_known:
                    arrays.append(value.array.astype(np.float64))
                else:
                    is_operand = source.role == "product" and at < 2
                    arrays.append(self.values(value.numbers, self._floor if is_operand else 0, depth + 1))
            self._computed[source] = compute(source.operator, arrays)
        return self._computed[source]


def computes(layer: Layer, step: Step, x: list[Vector], h: TracedState, c: TracedState | None) -> bool:
    """Return whether the layer equals the step's operators on random inputs, some too small to saturate a gate."""
    if sum(part.width for part in x) != layer.input_size:
        return False
    given = [part for part in (*x, h, c) if isinstance(part, Vector)]
    reach = float(np.linalg.norm(np.concatenate([layer.W, layer.R], axis=2), axis=2).max())
    tolerance, shape = tolerance_for(step.new_h.holder.dtype), step.new_h.numbers.shape
    for size in {1.0, 1 / max(reach, 1.0)}:
        replay = _Replay(step, given, size)
        states = []
        for state in (h, c):
            values = replay.values(state.numbers) if isinstance(state, Vector) else state
            states.append(None if values is None else np.broadcast_to(values, shape)[None])
        X = np.hstack([replay.values(part.numbers) for part in x])[None]
        outputs = run(layer, Feed(X, None, *states))
        for name, result in (("Y_h", step.new_h), ("Y_c", step.new_c)):
            if result is None:
                continue
            if not np.allclose(outputs[name][0], replay.values(result.numbers), tolerance, tolerance, equal_nan=True):
                return False
    return True
