"""The one table of operators, and the function in it for a node."""

import inspect
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import onnx

from conformance.graphs.nodes import node_attributes
from conformance.graphs.operators.arithmetic import ARITHMETIC
from conformance.graphs.operators.moving import MOVING
from conformance.graphs.operators.normalising import NORMALISING, softmax_operators
from conformance.graphs.operators.windows import WINDOWED
from conformance.graphs.quant_params import dequantize_linear, quantize_linear
from conformance.graphs.walking import ONNX_DOMAINS

QUANTISING: dict[str, Callable[..., Any]] = {"QuantizeLinear": quantize_linear, "DequantizeLinear": dequantize_linear}
OPERATORS = MOVING | ARITHMETIC | NORMALISING | WINDOWED | QUANTISING  # those that mean the same at every opset
_signature = cache(inspect.signature)
_softmax_operators = cache(softmax_operators)


def function_for(node: onnx.NodeProto, opset: int, **changed: Any) -> Callable[..., Sequence[Any]]:
    """Return the function from a node's inputs, with None for an omitted one, to its outputs.

    `changed` replaces attributes. Raises NotImplementedError if the table lacks the operator, or one of the node's
    inputs, attributes or outputs.
    """
    function = OPERATORS.get(node.op_type) or _softmax_operators(opset).get(node.op_type)
    if function is None or node.domain not in ONNX_DOMAINS:
        raise NotImplementedError
    attributes, is_split = node_attributes(node) | changed, node.op_type == "Split"
    if is_split:
        attributes["num_outputs"] = len(node.output)
    elif any(node.output[1:]):
        raise NotImplementedError
    try:
        _signature(function).bind(*node.input, **attributes)
    except TypeError as error:
        raise NotImplementedError from error
    if is_split:
        return lambda *inputs: function(*inputs, **attributes)
    return lambda *inputs: [function(*inputs, **attributes)]
