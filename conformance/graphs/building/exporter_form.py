"""Recurrent nodes among the operators that exporters write around them, which is the only form that pnnx knows."""

import onnx

from conformance.graphs.building.builder import GraphBuilder
from conformance.graphs.editing import tidy, unused_prefix
from conformance.graphs.nodes import INPUT_NAMES, OUTPUT_NAMES, by_role, in_node_order, is_recurrent, node_attributes
from conformance.graphs.structure import declared_dtype, float_types
from conformance.graphs.walking import opset_of


def in_exporter_form(model: onnx.ModelProto) -> onnx.ModelProto:
    """Return a copy with the same meaning, in which each time-first node is followed by a Transpose and a Reshape.

    A node that takes or gives any state then takes and gives all of them.
    """
    result = onnx.ModelProto()
    result.CopyFrom(model)
    nodes = [node for node in result.graph.node if is_recurrent(node) and not node_attributes(node).get("layout")]
    for node in nodes:
        dtype = declared_dtype(float_types(result.graph), node.input[1])
        graph = GraphBuilder(dtype, unused_prefix(result.graph, "exported"), opset_of(result))
        surround(graph, node)
        graph.append_to(result.graph, result.ir_version)
    if nodes:
        tidy(result.graph)
    return result


def surround(graph: GraphBuilder, node: onnx.NodeProto) -> None:
    """Change a time-first node in place, and add what then has to come before and after it."""
    attributes, states = node_attributes(node), "hc" if node.op_type == "LSTM" else "h"
    directions, units = 1 + (attributes.get("direction") == "bidirectional"), attributes["hidden_size"]
    inputs, outputs = by_role(INPUT_NAMES, node.input), by_role(OUTPUT_NAMES, node.output)
    Y, outputs["Y"] = outputs.get("Y"), graph.fresh("Y")
    for state in states if len(outputs) > 1 or any(role.startswith("initial") for role in inputs) else "":
        outputs.setdefault(f"Y_{state}", graph.fresh("final"))
        if f"initial_{state}" not in inputs:
            sizes = [graph.integers([directions]), graph.size_of(inputs["X"], 1), graph.integers([units])]
            inputs[f"initial_{state}"] = graph.op("Expand", graph.number(0), graph.concat(sizes, axis=0))
    node.input[:], node.output[:] = in_node_order(INPUT_NAMES, inputs), in_node_order(OUTPUT_NAMES, outputs)
    if Y:
        joined = graph.op("Reshape", graph.transposed(outputs["Y"], 0, 2, 1, 3), graph.integers([0, 0, -1]))
        halves = graph.split(joined, [units] * directions, axis=2)
        graph.add("Concat", [graph.unsqueezed(half, 1) for half in halves], [Y], axis=1)
