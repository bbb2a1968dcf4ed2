"""The `node` and `scan` exports: a network as ONNX, built directly."""

from collections.abc import Callable
from functools import partial
from typing import Any

import onnx

from conformance.errors import NotExpressibleError
from conformance.graphs.building.builder import GraphBuilder, model_of
from conformance.graphs.building.primitives import add_primitives
from conformance.graphs.nodes import INPUT_NAMES, OUTPUT_NAMES, attributes_of, in_node_order
from conformance.networks.network import Network, WrittenOut, numpy_dtype, weight_name
from conformance.reference.layer import DEFAULT_ACTIVATIONS, ONNX_GATES, TENSOR_NAMES, Layer

# Given the names of a layer's inputs, writes the named outputs. Both are keyed by the specification's names.
AddLayer = Callable[[GraphBuilder, Layer, dict[str, str], dict[str, str], int], None]
LAYOUT_OPSET = 14
_NAME_COUNTS = {"rnn": (6, 2), "gru": (6, 2), "lstm": (8, 3)}  # of an operator's inputs and outputs


def add_node(
    graph: GraphBuilder,
    layer: Layer,
    inputs: dict[str, str],
    outputs: dict[str, str],
    layout: int,
    written_out: WrittenOut = "none",
    opset: int = LAYOUT_OPSET,
) -> None:
    if layer.projection is not None:
        raise NotExpressibleError("ONNX's LSTM operator has no projection")
    attributes = attributes_of(layer)
    if layout:
        attributes["layout"] = layout
    if written_out == "attributes":
        attributes = _default_attributes(layer, opset) | attributes
    least_inputs, least_outputs = _NAME_COUNTS[layer.cell] if written_out == "names" else (0, 0)
    taken, given = in_node_order(INPUT_NAMES, inputs, least_inputs), in_node_order(OUTPUT_NAMES, outputs, least_outputs)
    graph.add(layer.cell.upper(), taken, given, **attributes)


def _default_attributes(layer: Layer, opset: int) -> dict[str, Any]:
    functions = DEFAULT_ACTIVATIONS[layer.cell] * layer.directions
    attributes: dict[str, Any] = {"direction": "forward", "activations": [function.name for function in functions]}
    if opset >= LAYOUT_OPSET:
        attributes["layout"] = 0
    if layer.cell == "gru":
        attributes["linear_before_reset"] = 0
    if layer.cell == "lstm":
        attributes["input_forget"] = 0
    return attributes


BUILDERS: dict[str, AddLayer] = {"node": add_node, "scan": add_primitives}


def build(network: Network, export: str = "node") -> onnx.ModelProto:
    """Return the network as a model. Its layers have to be in ONNX's gate order."""
    assert all(layer.gates == ONNX_GATES[layer.cell] for layer in network.layers)
    graph = GraphBuilder(numpy_dtype(network.dtype))
    given, fed = network.inputs(network.example), network.weights(fed=True)
    constants = network.weights(fed=False)
    if network.overridable:
        constants |= fed
    for name, tensor in constants.items():
        graph.constant(tensor, name)
    add_layer = BUILDERS[export]
    if export == "node":
        add_layer = partial(add_node, written_out=network.written_out, opset=network.opset)
    inputs = {name: name for name in given}
    if len(network.layers) == 1:
        (layer,) = network.layers
        outputs = {name: name for name in network.outputs}
        add_layer(graph, layer, inputs | _weight_names(layer, 0), outputs, network.layout)
    else:
        _add_stack(graph, network, inputs, add_layer)

    declared = [graph.value(name, network.shape(name), tensor.dtype) for name, tensor in given.items()]
    declared += [graph.value(name, tensor.shape) for name, tensor in fed.items()]
    results = [graph.value(name, network.shape(name)) for name in network.outputs]
    return model_of(graph.graph(network.layers[0].cell, declared, results), network.opset)


def _weight_names(layer: Layer, depth: int) -> dict[str, str]:
    return {name: weight_name(name, depth) for name in TENSOR_NAMES if getattr(layer, name) is not None}


def _add_stack(graph: GraphBuilder, network: Network, given: dict[str, str], add_layer: AddLayer) -> None:
    X, state_axis = "X", network.layout
    finals: dict[str, list[str]] = {name: [] for name in network.outputs if name != "Y"}
    for depth, layer in enumerate(network.layers):
        is_top = depth == len(network.layers) - 1
        inputs = given | _weight_names(layer, depth) | {"X": X}
        outputs = {name: graph.fresh(name) for name in finals}
        if not is_top:
            outputs["Y"] = graph.fresh("Y")
        elif "Y" in network.outputs:
            outputs["Y"] = "Y"
        for name in ("initial_h", "initial_c"):
            if name in given:
                rows = graph.integers(range(depth * layer.directions, (depth + 1) * layer.directions))
                inputs[name] = graph.op("Gather", name, rows, axis=state_axis)
        add_layer(graph, layer, inputs, outputs, network.layout)
        for name, parts in finals.items():
            parts.append(outputs[name])
        if not is_top:
            Y = outputs["Y"] if network.layout else graph.op("Transpose", outputs["Y"], perm=[0, 2, 1, 3])
            X = graph.op("Reshape", Y, graph.integers([0, 0, layer.directions * layer.output_size]))
    for name, parts in finals.items():
        graph.add("Concat", parts, [name], axis=state_axis)
