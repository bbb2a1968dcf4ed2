"""The forms that a layer can take in the end: a node, a Scan, a Loop, or one copy of the cell for each step."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx import helper

from conformance.graphs.building.scan import add_scan
from conformance.graphs.nodes import INPUT_NAMES, OUTPUT_NAMES, attributes_of, node_attributes
from conformance.reference.activations import Activation
from conformance.repair.workarounds.operation import Operation, Writer


def as_node(graph: Writer, operation: Operation) -> None:
    layer = operation.layer
    attributes: dict[str, Any] = {}
    if operation.explicit:
        functions = [each for side in range(layer.directions) for each in layer.activations_of(side)]
        layer = replace(layer, activations=tuple(Activation(each.name, *each.parameters) for each in functions))
        attributes["direction"] = layer.direction
    attributes |= attributes_of(layer)
    if operation.layout:
        attributes["layout"] = operation.layout
    inputs = _without_trailing_gaps([operation.inputs.get(role, "") for role in INPUT_NAMES])
    outputs = _without_trailing_gaps([operation.outputs.get(role, "") for role in OUTPUT_NAMES])
    graph.add(layer.cell.upper(), inputs, outputs, **attributes)


def _without_trailing_gaps(names: list[str]) -> list[str]:
    while not names[-1]:
        names.pop()
    return names


def as_scan(graph: Writer, operation: Operation) -> None:
    add_scan(graph, operation.layer, dict(operation.inputs), dict(operation.outputs), operation.layout)


def as_loop(graph: Writer, operation: Operation) -> None:
    for node in _scans_in_turn(graph, operation):
        _Scan(graph, node).write_loop(operation.steps)


def unrolled(graph: Writer, operation: Operation) -> None:
    assert operation.steps is not None
    for node in _scans_in_turn(graph, operation):
        _Scan(graph, node).write_steps(operation.steps)


def _scans_in_turn(graph: Writer, operation: Operation) -> Iterator[onnx.NodeProto]:
    """Writes the Scan form, but hands each Scan node to the caller, who writes something in its place."""
    start = len(graph.nodes)
    as_scan(graph, operation)
    written = graph.nodes[start:]
    del graph.nodes[start:]
    for node in written:
        if node.op_type == "Scan":
            yield node
        else:
            graph.nodes.append(node)


class _Scan:
    """One that `add_scan` wrote: its last output is Y, and the others are the states."""

    def __init__(self, graph: Writer, node: onnx.NodeProto) -> None:
        attributes = node_attributes(node)
        count = len(node.input) - attributes["num_scan_inputs"]
        self._graph, self._body = graph, attributes["body"]
        self._starts, self._scanned = list(node.input[:count]), list(node.input[count:])
        *self._finals, self._Y = node.output
        self._backward = bool(attributes["scan_input_directions"][0])
        graph.initializers.extend(self._body.initializer)

    def _step(self, graph: Writer, states: Sequence[str], time: str) -> list[str]:
        arguments = [*states, *(graph.op("Gather", tensor, time) for tensor in self._scanned)]
        names = {value.name: argument for value, argument in zip(self._body.input, arguments, strict=True)}
        for node in self._body.node:
            names |= {name: graph.fresh(node.op_type.lower()) for name in node.output}
            inputs, outputs = ([names.get(name, name) for name in own] for own in (node.input, node.output))
            graph.add(node.op_type, inputs, outputs, **node_attributes(node))
        return [names[value.name] for value in self._body.output]

    def write_steps(self, steps: int) -> None:
        graph, states, shown = self._graph, self._starts, {}
        for time in sorted(range(steps), reverse=self._backward):
            *states, y = self._step(graph, states, graph.integers(time))
            shown[time] = graph.unsqueezed(y, 0)
        graph.add("Concat", [shown[time] for time in range(steps)], [self._Y], axis=0)
        for state, final in zip(states, self._finals, strict=True):
            graph.add("Identity", [state], [final])

    def write_loop(self, steps: int | None) -> None:
        graph, body = self._graph, self._graph.nested()
        trips = graph.length_of(self._scanned[0], 0, steps)
        last = graph.op("Sub", trips, graph.integers(1))
        trip, going, states = body.fresh("trip"), body.fresh("going"), [body.fresh("state") for _ in self._starts]
        time = body.op("Sub", last, trip) if self._backward else trip
        results = self._step(body, states, time)
        taken = [body.value(trip, [], np.int64), body.value(going, [], np.bool_)]
        taken += [helper.make_value_info(name, like.type) for name, like in zip(states, self._body.input, strict=False)]
        given = [body.value(body.op("Identity", going), [], np.bool_)]
        given += [
            helper.make_value_info(name, like.type) for name, like in zip(results, self._body.output, strict=True)
        ]
        inputs, stacked = [trips, graph.constant(np.array(True)), *self._starts], graph.fresh("stacked")
        graph.add("Loop", inputs, [*self._finals, stacked], body=body.graph(graph.fresh("step"), taken, given))
        if self._backward:
            stacked = graph.op("Gather", stacked, graph.op("Sub", last, graph.count_to(trips)))
        graph.add("Identity", [stacked], [self._Y])
