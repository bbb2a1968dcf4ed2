"""The map back from a layer's weights to the tensors of the model that store them."""

from collections.abc import Iterator

import numpy as np

from conformance.graphs.recognition.reading.cell_weights import CellWeights
from conformance.graphs.recognition.reading.steps import Operand
from conformance.graphs.recognition.reading.sums import BiasTerm
from conformance.graphs.recognition.reading.vectors import same_in_every_row
from conformance.graphs.recognition.tracing.trace import Trace
from conformance.graphs.recognition.tracing.values import Path, TracedValue
from conformance.reference.layer import ONNX_GATES, Array, Layer

TensorPlace = tuple[Path, str]  # an initializer or a Constant, by its graph and name


class NotStoredError(Exception):
    """A weight that has to change is computed, or is not there at all."""


class WeightStorage:
    """Finds where the model stores the weights of one direction."""

    def __init__(self, weights: CellWeights, trace: Trace) -> None:
        self._weights, self._elements, self._places = weights, trace.elements, trace.stored

    def write(self, wanted: Layer, tensors: dict[TensorPlace, Array]) -> None:
        """Put in `tensors` the stored ones that have to change for the cell to have these W, R and B."""
        for numbers, values in self._changes(wanted):
            for source in self._elements.sources_of(numbers):
                if source not in self._places:
                    raise NotStoredError
                inside = (numbers >= source.start) & (numbers < source.start + source.size)
                for place in self._places[source]:
                    tensors.setdefault(place, source.array.copy()).flat[numbers[inside] - source.start] = values[inside]

    def _changes(self, wanted: Layer) -> Iterator[tuple[Array, Array]]:
        weights, old = self._weights, self._weights.layer
        gates, H = ONNX_GATES[old.cell], old.hidden_size
        if not np.array_equal(wanted.W, old.W):
            ends = np.cumsum([operand.vector.width for operand in weights.inputs])[:-1]
            for operand, matrix in zip(weights.inputs, np.split(wanted.W[0], ends, axis=1), strict=True):
                yield from _matrix_changes(operand, dict(zip(gates, np.split(matrix, len(gates)), strict=True)))
        if not np.array_equal(wanted.R, old.R):
            yield from _matrix_changes(weights.state, dict(zip(gates, np.split(wanted.R[0], len(gates)), strict=True)))
        before, after = (np.zeros(2 * len(gates) * H) if layer.B is None else layer.B for layer in (old, wanted))
        differences = (after - before).reshape(2, len(gates), H)
        for gate, halves in weights.halves.items():
            stored = [[bias for bias in half if self._is_writable(bias, H)] for half in halves]
            shifts = list(differences[:, gates.index(gate)])
            if not (gate == "n" and old.reset_after) and not all(stored):  # only their sum counts
                stored, shifts = [stored[0] or stored[1]], [shifts[0] + shifts[1]]
            for biases, difference in zip(stored, shifts, strict=True):
                if not difference.any():
                    continue
                if not biases or biases[0].stored is None:
                    raise NotStoredError
                yield biases[0].stored.numbers[0], same_in_every_row(biases[0].values) + difference / biases[0].factor

    def _is_writable(self, bias: BiasTerm, hidden_size: int) -> bool:
        if bias.stored is None or not np.all(bias.factor) or len(set(bias.stored.numbers[0])) < hidden_size:
            return False
        sources: list[TracedValue] = self._elements.sources_of(bias.stored.numbers[0])
        return all(source in self._places for source in sources)


def _matrix_changes(operand: Operand, blocks: dict[str, Array]) -> Iterator[tuple[Array, Array]]:
    for gate, (term, *more) in operand.terms.items():
        if more or term.matrix is None or not np.all(term.factor):
            raise NotStoredError
        numbers = term.matrix.arranged(term.matrix.value.numbers)[term.outputs, term.inputs]
        yield numbers, blocks[gate] / term.factor.reshape(-1, 1)
