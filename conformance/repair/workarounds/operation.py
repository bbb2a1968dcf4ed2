"""A recurrent node taken apart, and the forms in which it can be written again."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from onnx import helper

from conformance.graphs.building.exporter_form import surround
from conformance.graphs.building.folding import FoldingBuilder
from conformance.graphs.building.primitives import Repetition, add_primitives
from conformance.graphs.nodes import INPUT_NAMES, OUTPUT_NAMES, attributes_of, in_node_order, node_attributes
from conformance.reference.activations import Activation
from conformance.reference.layer import Layer


@dataclass(frozen=True, eq=False)
class Operation:
    """A recurrent node's attributes, inputs and outputs, as the rewrites so far have left them."""

    layer: Layer  # for its attributes and sizes
    inputs: Mapping[str, str]  # the graph's values, by the specification's names
    outputs: Mapping[str, str]
    layout: int
    steps: int | None  # None where the size is dynamic
    batch: int | None
    fed: frozenset[str]  # the weights that depend on an input of the model
    computed: frozenset[str]  # the constant weights that other nodes compute
    explicit: bool = False  # whether attributes are written even where they have their default

    def taking(self, **inputs: str) -> "Operation":
        return replace(self, inputs={**self.inputs, **inputs})

    def without(self, role: str) -> "Operation":
        return replace(self, inputs={name: value for name, value in self.inputs.items() if name != role})


Write = Callable[[FoldingBuilder, Operation], None]


def as_node(graph: FoldingBuilder, operation: Operation) -> None:
    """Write the operation as one RNN, GRU or LSTM node."""
    layer = operation.layer
    attributes: dict[str, Any] = {}
    if operation.explicit:
        functions = [function for side in range(layer.directions) for function in layer.activations_of(side)]
        spelled = tuple(Activation(function.name, *function.parameters) for function in functions)
        layer, attributes["direction"] = replace(layer, activations=spelled), layer.direction
    attributes |= attributes_of(layer)
    if operation.layout:
        attributes["layout"] = operation.layout
    inputs, outputs = in_node_order(INPUT_NAMES, operation.inputs), in_node_order(OUTPUT_NAMES, operation.outputs)
    graph.add(layer.cell.upper(), inputs, outputs, **attributes)


def as_exported_node(graph: FoldingBuilder, operation: Operation) -> None:
    """Write the operation as one node, among the reshapes that exporters write."""
    as_node(graph, operation)
    if not operation.layout:
        surround(graph, graph.nodes[-1])


def as_primitives(form: Repetition, graph: FoldingBuilder, operation: Operation) -> None:
    """Write the operation as primitive operators."""
    add_primitives(graph, operation.layer, operation.inputs, operation.outputs, operation.layout, form, operation.steps)


def as_sliced_steps(graph: FoldingBuilder, operation: Operation) -> None:
    """Unroll the operation, and take each step's input with Slice: some converters lack Gather."""
    first = len(graph.nodes)
    as_primitives("unrolled", graph, operation)
    for node in graph.nodes[first:]:
        index = graph.known.get(node.input[1]) if node.op_type == "Gather" else None
        if index is not None and index.ndim == 0:
            axis = node_attributes(node).get("axis", 0)
            step = graph.sliced(node.input[0], axis, int(index), int(index) + 1)
            node.CopyFrom(helper.make_node("Squeeze", [step, graph.integers([axis])], node.output, node.name))
