"""Repairing a cell that is made of primitive operators by changing nothing but its stored weights."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import onnx
from onnx import numpy_helper

from conformance.graphs.constants import stored_tensors
from conformance.graphs.inlining import with_functions_inlined
from conformance.graphs.nodes import origin_of
from conformance.graphs.recognition.lifting import Lifted, lift
from conformance.graphs.recognition.reading.cell_weights import effective_bias
from conformance.graphs.recognition.rewriting.rewriter import graph_at
from conformance.graphs.recognition.rewriting.storage import NotStoredError, TensorPlace
from conformance.graphs.walking import all_graphs, all_nodes
from conformance.reference.convention import ONNX, Convention, Conventions
from conformance.reference.layer import Array, Layer
from conformance.reference.program import LayerCall
from conformance.repair.rewritten_weights import weights_under

_ROUNDINGS = 8  # that may lie between a wanted weight and the one that is stored, with its factors and other biases


def with_stored_weights_changed(
    lifted: Lifted, calls: Mapping[str, LayerCall], conventions: Mapping[str, Conventions]
) -> onnx.ModelProto | None:
    """Return the original model with other stored weights, or None if the repair takes more than that.

    The conventions are for lifted cells.
    """
    tensors: dict[TensorPlace, Array] = {}
    wanted = {label: cell.layer for label, cell in lifted.cells.items()}
    for label, pair in conventions.items():
        cell = lifted.cells[label]
        if not _only_moves_numbers(pair[: cell.layer.directions]):
            return None
        wanted[label] = layer = weights_under(calls[label].layer, pair)
        for side, storage in enumerate(cell.storage):
            rows = slice(side, side + 1)
            B = None if layer.B is None else layer.B[rows]
            try:
                storage.write(Layer(layer.cell, layer.W[rows], layer.R[rows], B), tensors)
            except NotStoredError:
                return None
    fixed = onnx.ModelProto()
    fixed.CopyFrom(with_functions_inlined(lifted.original))
    stored = {path: stored_tensors(graph_at(fixed, path)) for path in {path for path, _ in tensors}}
    for (path, name), array in tensors.items():
        stored[path][name].CopyFrom(numpy_helper.from_array(array, stored[path][name].name))
    # A tensor may serve twice, as when two directions share it, and an optimiser may have folded it into a first step.
    again = lift(fixed, lifted.shapes, pairs=any(layer.directions == 2 for layer in wanted.values()))
    unit = max((float(np.spacing(np.ones((), array.dtype))) for array in tensors.values()), default=0.0)
    if again.cells.keys() != wanted.keys() or _without_weights(again.model) != _without_weights(lifted.model):
        return None
    return fixed if all(_is_near(again.cells[label].layer, wanted[label], unit) for label in wanted) else None


def _without_weights(model: onnx.ModelProto) -> list[object]:
    """Return all that a lifted model is, apart from its lifted nodes' weights."""
    nodes = list(all_nodes(model.graph))
    weights = {name for node in nodes if origin_of(node) for name in (*node.input[1:4], *node.input[7:])}
    tensors = [
        tensor for graph in all_graphs(model.graph) for tensor in graph.initializer if tensor.name not in weights
    ]
    tensors += [attribute.t for node in nodes if node.output[0] not in weights for attribute in node.attribute]
    return [*((node.op_type, list(node.input), origin_of(node)) for node in nodes), *tensors]


def _only_moves_numbers(sides: tuple[Convention, ...]) -> bool:
    def rest(side: Convention) -> Convention:
        bias = replace(ONNX.bias, first_step_lacks=side.bias.first_step_lacks)
        equations = replace(side.equations, update_keeps=True)
        return replace(side, storage=ONNX.storage, gates=ONNX.gates, bias=bias, equations=equations)

    return all(rest(side) == ONNX for side in sides)


def _is_near(first: Layer, second: Layer, unit: float) -> bool:
    pairs = [(first.W, second.W), (first.R, second.R), (effective_bias(first), effective_bias(second))]
    if first.P is not None and second.P is not None:
        pairs.append((first.P, second.P))
    return all(
        one.shape == other.shape and np.abs(one - other).max() <= _ROUNDINGS * unit * np.abs(other).max()
        for one, other in pairs
    )
