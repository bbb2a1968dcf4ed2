"""The weights of a graph's ordinary layers, which a device rounds along with the recurrent ones."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import onnx

from conformance.graphs.nodes import node_attributes
from conformance.reference.devices.arithmetic import DeviceArithmetic
from conformance.reference.layer import Tensors

# For each operator: which input is the weight, and along which of its axes the outputs lie.
_WEIGHTS = {"MatMul": (1, -1), "Gemm": (1, 1), "Conv": (1, 0), "ConvTranspose": (1, 1), "Gather": (0, 0)}
_BIASES = {"Gemm": (2,), "Conv": (2,), "ConvTranspose": (2,), "Add": (0, 1)}


def rounded_weights(
    nodes: Sequence[onnx.NodeProto], constants: Mapping[str, Any], downstream: Collection[str], device: DeviceArithmetic
) -> Tensors:
    """Return the weights by name, as the device holds them.

    `downstream` are the values that depend on a recurrent node.
    """
    floats = {name: array for name, array in constants.items() if array.dtype.kind == "f"}
    rounded = {}
    for node in nodes:
        if device.other_layers == "later" and node.output[0] not in downstream:
            continue
        if node.op_type in _WEIGHTS:
            position, axis = _WEIGHTS[node.op_type]
            name = node.input[position]
            if name in floats and floats[name].ndim > 1:
                rounded[name] = device.matrix(floats[name], 0 if node_attributes(node).get("transB") else axis)
        for position, name in enumerate(node.input):
            if position in _BIASES.get(node.op_type, ()) and name in floats and floats[name].ndim == 1:
                rounded[name] = device.bias(floats[name])
    return rounded
