"""Rewriting quantised operators as floating-point ones. Each integer tensor gives its name to the value it stands for.

Where a value is rounded an Identity is left, which `QuantisedModel` can turn back into rounding.
"""

import onnx
from onnx import helper

from conformance.errors import InputError
from conformance.graphs.constants import Constants
from conformance.graphs.quantised import dynamic_scales, fixed_scales, fused_products
from conformance.graphs.quantised.graph import QuantisedGraph, QuantisedTensors, described
from conformance.graphs.walking import needed_nodes, subgraphs

_REWRITES = fixed_scales.REWRITES | dynamic_scales.REWRITES | fused_products.REWRITES


def to_float(model: onnx.ModelProto) -> QuantisedTensors:
    """Rewrite `model` in place, and return what it quantised. The weights are left for the caller to store."""
    tensors = QuantisedTensors(model)
    _to_float(model.graph, tensors, None)
    return tensors


def _to_float(graph: onnx.GraphProto, tensors: QuantisedTensors, outer: Constants | None) -> None:
    scope, outputs = QuantisedGraph(tensors, graph, outer), [value.name for value in graph.output]
    for node in needed_nodes(graph, outputs):
        for inner in subgraphs(node):
            _to_float(inner, tensors, scope.constants)
        rewrite = _REWRITES.get(node.op_type)
        try:
            if rewrite is None or not rewrite(scope, node):
                scope.keep(node)
        except (IndexError, TypeError, ValueError) as error:
            raise InputError(f"the model is invalid: {described(node)}: {error}") from error
    lowered = helper.make_graph(scope.nodes, "lowered", [], [])
    del graph.node[:], graph.value_info[:]
    graph.node.extend(needed_nodes(lowered, outputs))
