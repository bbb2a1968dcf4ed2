"""Operators whose scales are stored in the model. Each function says whether it has written the node's outputs."""

from dataclasses import replace

import numpy as np
from onnx import numpy_helper

from conformance.graphs.nodes import node_attributes
from conformance.graphs.quantised.graph import BINARY, POINTWISE, Node, QuantisedGraph, described, padded


def _quantise(scope: QuantisedGraph, node: Node) -> bool:
    source, scale, zero_point = padded(node.input, 3)
    values, attributes = scope.value(source), node_attributes(node)
    params = scope.encoding(scale, zero_point, attributes)
    if params is None:
        return False
    if values is not None and values.any():  # a weight that is rounded when the model loads
        codes = params.encode(values)
        scope.constants.tensors[node.output[0]] = numpy_helper.from_array(codes.astype(params.dtype))
        scope.ties[node.output[0]] = codes != replace(params, precision=np.dtype(np.float64)).encode(values)
        return False
    scope.encode(source, scale, zero_point, node.output[0], attributes)
    return True


def _dequantise(scope: QuantisedGraph, node: Node) -> bool:
    name, scale, zero_point = padded(node.input, 3)
    attributes, result = node_attributes(node), node.output[0]
    maker = scope.made_by(name, "DynamicQuantizeLinear")
    if maker is not None and list(maker.output) == list(node.input):
        values = scope.signal(maker.input[0], scope.owner.fresh(f"{maker.input[0]}/rounded"), None)
    elif weight := scope.weight(name, scale, zero_point, attributes):
        scope.dequantised[result], values = weight, weight.name
    elif known := scope.known_values(name, scale, zero_point, attributes):
        values = known
    else:
        if not scope.is_fed(name):
            scope.owner.unread[result] = described(node)
        return False
    kind = scope.owner.types.get(result)
    if kind is not None and kind != scope.owner.types.get(name, kind):  # it gives another type than was quantised
        scope.add("Cast", [values], result, to=kind)
    else:
        scope.add("Identity", [values], result)
    return True


def _binary(scope: QuantisedGraph, node: Node) -> bool:
    inputs, is_conv = padded(node.input, 9), node.op_type == "QLinearConv"
    axis = 0 if is_conv else -1
    operands = [scope.decoded(inputs[0], inputs[1], inputs[2]), scope.decoded(inputs[3], inputs[4], inputs[5], axis)]
    if inputs[8]:
        operands.append(_sum_bias(scope, inputs[8], inputs[1], inputs[4]))
    result = scope.add(BINARY[node.op_type], operands, **node_attributes(node))
    scope.encode(result, inputs[6], inputs[7], node.output[0])
    return True


def _gemm(scope: QuantisedGraph, node: Node) -> bool:
    inputs, attributes = padded(node.input, 9), node_attributes(node)
    axis = 0 if attributes.get("transB") else 1
    operands = [scope.decoded(inputs[0], inputs[1], inputs[2]), scope.decoded(inputs[3], inputs[4], inputs[5], axis)]
    if inputs[6]:
        operands.append(_sum_bias(scope, inputs[6], inputs[1], inputs[4]))
        attributes["beta"] = attributes.get("alpha", 1.0)
    if inputs[7]:
        scope.encode(scope.add("Gemm", operands, **attributes), inputs[7], inputs[8], node.output[0])
    else:
        scope.add("Gemm", operands, node.output[0], **attributes)
    return True


def _sum_bias(scope: QuantisedGraph, name: str, first_scale: str, second_scale: str) -> str:
    """Return the values of a bias, whose scale is that of the products that it is added to."""
    first, second = scope.value(first_scale), scope.value(second_scale)
    if first is None or second is None or name not in scope.constants.tensors:
        raise ValueError("its bias and scales have to be constants")
    scale = scope.owner.fresh(f"{name}/scale")
    scope.constants.tensors[scale] = numpy_helper.from_array(np.asarray(first * second))
    return scope.decoded(name, scale, "", axis=-1)


def _pointwise(scope: QuantisedGraph, node: Node) -> bool:
    name, scale, zero_point, *result = padded(node.input, 5)
    values = scope.add(POINTWISE[node.op_type], [scope.decoded(name, scale, zero_point)], **node_attributes(node))
    scope.encode(values, result[0], result[1], node.output[0])
    return True


def _concat(scope: QuantisedGraph, node: Node) -> bool:
    parts = [scope.decoded(*node.input[at : at + 3]) for at in range(2, len(node.input), 3)]
    scope.encode(scope.add("Concat", parts, **node_attributes(node)), node.input[0], node.input[1], node.output[0])
    return True


REWRITES = {
    "QuantizeLinear": _quantise,
    "DequantizeLinear": _dequantise,
    "QGemm": _gemm,
    "QLinearConcat": _concat,
    **dict.fromkeys(BINARY, _binary),
    **dict.fromkeys(POINTWISE, _pointwise),
}
