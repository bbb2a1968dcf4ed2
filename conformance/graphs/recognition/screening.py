"""A quick look at a model's operators, so that one with no cell made of primitives is not traced at all."""

import onnx

from conformance.graphs.nodes import RECURRENT_OPERATORS, node_attributes, recurrent_nodes
from conformance.graphs.walking import subgraphs
from conformance.reference.activations import FORMULAS

_PRODUCTS = frozenset({"MatMul", "Gemm", "Einsum", "Conv", "FusedMatMul", "FusedGemm", "FusedConv"})
_CURVES = frozenset({*FORMULAS, "Clip", "Max", "Min", "Exp", "Abs", "FusedGemm", "FusedConv"})
_JOINS = frozenset({"Add", "Sub", "Sum", "Concat", "Gemm", "FusedGemm", "Mul"})
# What a value has been through since the last activation.
_VARIES, _WEIGHTED, _JOINED = 1, 2, 4


def may_hold_cells(model: onnx.ModelProto) -> bool:
    """Return whether the model is worth tracing.

    Every cell has an activation of a product, which takes in two things that vary: x and the state.
    """
    if any(node.op_type in _PRODUCTS for function in model.functions for node in function.node):
        return True
    stored = {tensor.name for tensor in model.graph.initializer}
    history = {value.name: _VARIES for value in model.graph.input if value.name not in stored}
    return _has_gate(model.graph, history, bool(recurrent_nodes(model)))


def _has_gate(graph: onnx.GraphProto, history: dict[str, int], has_nodes: bool) -> bool:
    """Return whether the graph has an activation of a product that joins two varying values.

    Beside recurrent nodes, a convolution with a real kernel is taken for a front end and not for a cell.
    """
    for node in graph.node:
        kind, varying = node.op_type, [history[name] for name in node.input if name in history]
        marks = 0
        for mark in varying:
            marks |= mark
        for inner in subgraphs(node):
            marks |= _VARIES
            history.update((value.name, marks) for value in inner.input)
            if _has_gate(inner, history, has_nodes):
                return True
        if not marks or kind in ("Shape", "Size"):
            continue
        if has_nodes and kind == "Conv" and set(node_attributes(node).get("kernel_shape", [1])) != {1}:
            marks = _VARIES
        elif kind in _PRODUCTS:
            marks |= _WEIGHTED
        if kind in _JOINS and len(varying) > 1:
            marks |= _JOINED
        if kind in _CURVES and marks == _VARIES | _WEIGHTED | _JOINED:
            return True
        if kind in FORMULAS or kind in RECURRENT_OPERATORS or kind == "Sqrt":
            marks = _VARIES
        history.update(dict.fromkeys(node.output, marks))
    return False
