"""Operators that choose their input's scale at each call. Each function says whether it has written the outputs."""

from dataclasses import replace
from typing import Any

import numpy as np
from onnx import helper

from conformance.graphs.nodes import node_attributes
from conformance.graphs.quantised.graph import Node, QuantisedGraph, padded


def _lstm(scope: QuantisedGraph, node: Node) -> bool:
    inputs = padded(node.input, 12)
    W, R = _lstm_weight(scope, inputs[1], *inputs[8:10]), _lstm_weight(scope, inputs[2], *inputs[10:12])
    if W is None or R is None:
        return False
    is_unique = node.name and node.name not in scope.owner.recurrent
    name = node.name if is_unique else scope.owner.fresh("LSTM")
    scope.owner.recurrent.append(name)
    scope.nodes.append(helper.make_node("LSTM", [inputs[0], W, R, *inputs[3:8]], node.output, name))
    scope.nodes[-1].attribute.extend(node.attribute)
    return True


def _lstm_weight(scope: QuantisedGraph, name: str, scale: str, zero_point: str) -> str | None:
    """Return the name of W or R in floating point, if it is stored.

    Its codes are [direction, input, gate row], with a scale for each direction or for each of its gate rows.
    """
    codes = scope.value(name)
    params = None if codes is None else scope.decoding(codes.dtype, scale, zero_point, {"axis": 0})
    if codes is None or params is None:
        return None
    if params.scale.ndim == 2:
        scales, zero_points = (parameter[:, None] for parameter in np.broadcast_arrays(params.scale, params.zero_point))
        params = replace(params, scale=scales, zero_point=zero_points, axis=1, block_size=codes.shape[1])
    return scope.coded_weight((name, scale, zero_point), codes, params, transposed=True).name


def _dynamic_product(scope: QuantisedGraph, node: Node) -> bool:
    source, codes, scale, zero_point, bias = padded(node.input, 5)
    return _product(scope, "MatMul", source, (codes, scale, zero_point), bias, node.output[0])


def _product_to_float(scope: QuantisedGraph, node: Node) -> bool:
    rounded, codes, _, scale, _, zero_point, bias = padded(node.input, 7)
    maker = scope.made_by(rounded, "DynamicQuantizeLinear")
    return maker is not None and _product(
        scope, "MatMul", maker.input[0], (codes, scale, zero_point), bias, *node.output
    )


def _rescaled_product(scope: QuantisedGraph, node: Node) -> bool:
    """Rewrite Cast(MatMulInteger(x, w)) x (x's scale x w's scale), and the same for ConvInteger."""
    for total, factor in (node.input, node.input[::-1]):
        cast, scales = scope.made_by(total, "Cast"), scope.made_by(factor, "Mul")
        if cast is None or scales is None:
            continue
        product, bias = _without_bias(scope, cast.input[0], scales)
        if product is None:
            continue
        rounded, codes, _, zero_point = padded(product.input, 4)
        maker = scope.made_by(rounded, "DynamicQuantizeLinear")
        if maker is not None and maker.output[1] in scales.input:
            scale = scales.input[0] if scales.input[1] == maker.output[1] else scales.input[1]
            operator, stored = product.op_type.removesuffix("Integer"), (codes, scale, zero_point)
            return _product(scope, operator, maker.input[0], stored, bias, node.output[0], **node_attributes(product))
    return False


def _without_bias(scope: QuantisedGraph, total: str, scales: Node) -> tuple[Node | None, str]:
    """Return the integer product and its bias. Older tools add Reshape(Cast(Floor(bias / scales))) to the sum."""
    addition = scope.made_by(total, "Add")
    if addition is None:
        return scope.made_by(total, "MatMulInteger", "ConvInteger"), ""
    name = addition.input[1]
    chain = []
    for operator in ("Reshape", "Cast", "Floor", "Div"):
        if (maker := scope.made_by(name, operator)) is None:
            return None, ""
        chain.append(maker)
        name = maker.input[0]
    divisor = scope.made_by(chain[-1].input[1], "Mul")
    if divisor is None or set(divisor.input) != set(scales.input):
        return None, ""
    return scope.made_by(addition.input[0], "ConvInteger"), scope.add("Reshape", [name, chain[0].input[1]])


def _product(
    scope: QuantisedGraph,
    operator: str,
    source: str,
    stored: tuple[str, str, str],
    bias: str,
    result: str,
    **attributes: Any,
) -> bool:
    weight = scope.weight(*stored, {"axis": 0 if operator == "Conv" else -1})
    if weight is None:
        return False
    rounded = scope.signal(source, scope.owner.fresh(f"{source}/rounded"), None)
    if bias:
        scope.add("Add", [scope.add(operator, [rounded, weight.name], **attributes), bias], result)
    else:
        scope.add(operator, [rounded, weight.name], result, **attributes)
    return True


REWRITES = {
    "DynamicQuantizeLSTM": _lstm,
    "DynamicQuantizeMatMul": _dynamic_product,
    "MatMulIntegerToFloat": _product_to_float,
    "Mul": _rescaled_product,
}
