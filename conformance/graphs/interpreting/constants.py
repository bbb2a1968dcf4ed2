"""The values that a graph holds, as arrays."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from conformance.errors import InputError
from conformance.graphs.walking import operands

_MOST_SPARSE_VALUES = 2**28


def constants_of(
    graph: onnx.GraphProto, nodes: Sequence[onnx.NodeProto], wanted: Sequence[str]
) -> tuple[dict[str, Any], list[onnx.NodeProto]]:
    """The constants that these nodes and `wanted` use, and the nodes that are left to compute."""
    used = {*wanted, *(name for node in nodes for name in operands(node))}
    constants = {tensor.name: _array(tensor) for tensor in graph.initializer if tensor.name in used}
    for sparse in graph.sparse_initializer:
        if sparse.values.name in used:
            constants[sparse.values.name] = _dense(sparse)
    others = []
    for node in nodes:
        if node.op_type == "Constant" and node.attribute and node.attribute[0].HasField("t"):
            constants[node.output[0]] = _array(node.attribute[0].t)
        else:
            others.append(node)
    return constants, others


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
