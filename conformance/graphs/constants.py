"""The values that a graph stores, and those that it computes from them alone."""

from collections.abc import Collection, Iterator, Sequence
from math import prod
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from conformance.errors import InputError
from conformance.graphs.operators.table import function_for
from conformance.graphs.walking import all_graphs, operands
from conformance.reference.layer import Array

_MOST_SPARSE_VALUES = 2**28


def stored_tensors(graph: onnx.GraphProto) -> dict[str, onnx.TensorProto]:
    """Return the graph's initializers and the tensors of its Constant nodes, by the names of their values."""
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute and node.attribute[0].HasField("t"):
            tensors[node.output[0]] = node.attribute[0].t
    return tensors


def all_stored_tensors(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    """Yield the stored tensors of the graph and of every graph inside it."""
    return (tensor for inner in all_graphs(graph) for tensor in stored_tensors(inner).values())


class Constants:
    """Looks up the values of one graph that depend on no input."""

    def __init__(
        self, graph: onnx.GraphProto, opset: int, through: Collection[str], outer: "Constants | None" = None
    ) -> None:
        """A value counts if it is stored, here or in an `outer` graph, or made from such by the operators `through`."""
        self.tensors: dict[str, onnx.TensorProto] = (outer.tensors if outer else {}) | stored_tensors(graph)
        makers = {node.output[0]: node for node in graph.node if node.op_type in ("Constant", *through)}
        self._makers: dict[str, onnx.NodeProto] = (outer._makers if outer else {}) | makers
        self._opset = opset

    def array(self, name: str) -> Array | None:
        """Return the value, or None if it is no constant."""
        if name in self.tensors:
            return numpy_helper.to_array(self.tensors[name])
        if name not in self._makers:
            return None
        inputs = [self.array(operand) for operand in self._makers[name].input]
        if any(value is None for value in inputs):
            return None
        try:
            return np.asarray(function_for(self._makers[name], self._opset)(*inputs)[0])
        except NotImplementedError:
            return None


def constants_of(
    graph: onnx.GraphProto, nodes: Sequence[onnx.NodeProto], wanted: Sequence[str]
) -> tuple[dict[str, Any], list[onnx.NodeProto]]:
    """Return the stored values that these nodes and `wanted` use, and the nodes that are left to compute."""
    used, tensors = {*wanted, *(name for node in nodes for name in operands(node))}, stored_tensors(graph)
    constants = {name: _array(tensor) for name, tensor in tensors.items() if name in used}
    for sparse in graph.sparse_initializer:
        if sparse.values.name in used:
            constants[sparse.values.name] = _dense(sparse)
    return constants, [node for node in nodes if node.op_type != "Constant" or node.output[0] not in tensors]


def _array(tensor: onnx.TensorProto) -> Any:
    try:
        return numpy_helper.to_array(tensor)
    except Exception as error:
        raise InputError(f"the model is invalid: its tensor {tensor.name!r} cannot be read ({error})") from error


def _dense(tensor: onnx.SparseTensorProto) -> Any:
    values, indices, shape = _array(tensor.values), _array(tensor.indices), tuple(tensor.dims)
    if prod(shape) > _MOST_SPARSE_VALUES:
        raise InputError(f"the sparse tensor {tensor.values.name!r} has more than {_MOST_SPARSE_VALUES:,} values")
    try:
        dense = np.zeros(shape, values.dtype)
        dense.flat[indices if indices.ndim == 1 else np.ravel_multi_index(indices.T, shape)] = values
    except (IndexError, TypeError, ValueError) as error:
        raise InputError(f"the model is invalid: its tensor {tensor.values.name!r} cannot be read ({error})") from error
    return dense
