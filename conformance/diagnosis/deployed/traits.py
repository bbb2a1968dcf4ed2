"""The traits of a layer that a runtime's fault can depend on, under the names that the suite's cases have for them."""

from collections.abc import Mapping

import onnx

from conformance.graphs.nodes import INPUT_NAMES, OUTPUT_NAMES, by_role, node_attributes
from conformance.graphs.recognition.tracing.sizes import free_names
from conformance.graphs.walking import opset_of
from conformance.reference.layer import DEFAULT_ACTIVATIONS, Layer

Value = str | int | bool
Traits = frozenset[tuple[str, Value]]


def as_traits(keys: Mapping[str, Value | list[str]]) -> Traits:
    """Return a trait for each key, or for each item of a list."""
    return frozenset(
        (key, item) for key, value in keys.items() for item in (value if isinstance(value, list) else [value])
    )


def layer_traits(layer: Layer) -> Traits:
    """Return those that the layer has however it is written."""
    sides = [layer.activations_of(side) for side in range(layer.directions)]
    functions = [function for side in sides for function in side]
    reset = "after" if layer.reset_after else "before"
    return as_traits(
        {
            "cell": f"gru-{reset}" if layer.cell == "gru" else layer.cell,
            "direction": layer.direction,
            "bias": layer.B is not None,
            "clipped": layer.clip is not None,
            "peepholes": layer.P is not None,
            "coupled": layer.coupled,
            "functions": [function.name for function in functions],
            "other_activations": any(side != DEFAULT_ACTIVATIONS[layer.cell] for side in sides),
            "directional_activations": sides[0] != sides[-1],
            "omitted_parameters": any(f.parameters != (f.alpha, f.beta) for f in functions),
        }
    )


def node_traits(node: onnx.NodeProto) -> Traits:
    """Return those that come from a node's attributes, and from the inputs and outputs that it has."""
    inputs, outputs = by_role(INPUT_NAMES, node.input), by_role(OUTPUT_NAMES, node.output)
    attributes, states = node_attributes(node), "hc" if node.op_type == "LSTM" else "h"
    given = "".join(state for state in states if f"initial_{state}" in inputs)
    written_out = "attributes" if attributes.get("direction") == "forward" else "none"
    if "" in (node.input[-1], node.output[-1]):
        written_out = "names"
    return as_traits(
        {
            "export": "node",
            "layout": attributes.get("layout", 0),
            "padded": "sequence_lens" in inputs,
            "initial": "all" if given == states else given or "none",
            "outputs": "all" if len(outputs) > len(states) else "+".join(outputs),
            "written_out": written_out,
        }
    )


def model_traits(model: onnx.ModelProto) -> Traits:
    return as_traits({"opset": opset_of(model), "shapes": "dynamic" if free_names(model) else "static"})
