"""One recurrent node, rewritten so that ONNX computes what a convention does."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx import helper

from conformance.graphs.building.builder import GraphBuilder
from conformance.graphs.nodes import INPUT_NAMES, attributes_of, node_attributes
from conformance.reference.activations import Activation
from conformance.reference.convention import Convention, Conventions, Inputs, Outputs, Reshape, Stepping
from conformance.reference.layer import DEFAULT_ACTIVATIONS, Direction
from conformance.reference.program import LayerCall
from conformance.reference.stages.activation_choice import activations_used
from conformance.reference.stages.cells import coupling_of, resets_after
from conformance.reference.stages.weights import direction_from
from conformance.repair.time_axis import Restepper, with_padding


class NodeRepair:
    """Adds the nodes that replace one to `graph`. Where attributes and weights suffice, that is one node."""

    def __init__(
        self,
        graph: GraphBuilder,
        node: onnx.NodeProto,
        call: LayerCall,
        conventions: Conventions,
        names: dict[str, str],
    ) -> None:
        """`names` are the node's inputs by their role, with the weights already rewired."""
        self._graph, self._node, self._layer, self._feed, self._names = graph, node, call.layer, call.feed, names
        self._sides = conventions[: call.layer.directions]
        self._count = 2 if call.layer.cell == "lstm" else 1  # states
        self._layout, self._named = node_attributes(node).get("layout", 0), False

    def rewrite(self) -> None:
        graph, first = self._graph, self._sides[0]
        X, lengths = self._names["X"], self._names.get("sequence_lens", "")
        states = [self._names.get(name, "") for name in ("initial_h", "initial_c")[: self._count]]
        exchanged = self._layout and not self._is_in_place()
        if exchanged:
            X, *states = (name and self._graph.transposed(name, 1, 0, 2) for name in (X, *states))
            self._layout = 0
        if first.call.batch_is_time:
            X = self._graph.transposed(X, 1, 0, 2)
            if self._feed.steps != self._feed.batch:
                lengths, states = "", [""] * self._count
        X = self._reshaped(X, "TNI", first.inputs.x_axes)
        Y, *states = self._write(first.outputs, self._recur(X, lengths, self._read_states(states)))
        if first.call.batch_is_time:
            Y = self._graph.transposed(Y, 2, 1, 0, 3)
        if first.call.padding_value:
            Y = with_padding(graph, Y, self._names["sequence_lens"], first.call.padding_value)
        if exchanged:
            Y = graph.transposed(Y, 2, 0, 1, 3)
            states = [graph.transposed(state, 1, 0, 2) for state in states]
        wanted = {made: name for made, name in zip((Y, *states), self._node.output, strict=False) if name}
        _finish(graph, wanted)

    def _is_one_node(self) -> bool:
        first = self._sides[0].stepping
        plain = Stepping(first.flipped and len(self._sides) == 1, first.lengths_ignored, empty_rows=first.empty_rows)
        cells = [self._equations(side) for side in self._sides]
        return (
            all(replace(side.stepping, empty_rows=plain.empty_rows) == plain for side in self._sides)
            and cells[0] == cells[-1]
        )

    def _is_in_place(self) -> bool:
        """Return whether no tensor has to be rearranged, so that the layout does not matter."""
        first = self._sides[0]
        return (
            self._is_one_node()
            and first.inputs == self._sides[-1].inputs
            and replace(first.inputs, h_ignored=False, c_ignored=False, states_swapped=False) == Inputs()
            and replace(first.outputs, states_swapped=False) == Outputs()
            and not (first.call.batch_is_time or first.call.padding_value)
        )

    def _equations(self, side: Convention) -> dict[str, Any]:
        layer, equations = self._layer, side.equations
        return {
            "clip": None if equations.clip == "ignored" else layer.clip,
            "reset_after": resets_after(layer, equations),
            "coupled": coupling_of(layer, equations) != "none",
        }

    def _recur(self, X: str, lengths: str, states: list[str]) -> list[str]:
        layer, first = self._layer, self._sides[0].stepping
        if self._is_one_node():
            direction = layer.direction
            if first.flipped:
                direction = "reverse" if direction == "forward" else "forward"
            return self._cell(range(layer.directions), direction, X, "" if first.lengths_ignored else lengths, states)
        halves = []
        for side, convention in enumerate(self._sides):
            stepping = convention.stepping
            forward = partial(self._cell, range(side, side + 1), "forward")
            stepper = Restepper(self._graph, forward, X, "" if stepping.lengths_ignored else lengths, layer.hidden_size)
            of_side = [state and self._side_of(state, side) for state in states]
            halves.append(stepper.run(stepping, layer.runs_backward(side) != stepping.flipped, of_side))
        outputs, *finals = zip(*halves, strict=True)
        return [self._graph.concat(outputs, 1), *(self._graph.concat(parts, 0) for parts in finals)]

    def _cell(self, sides: range, direction: Direction, X: str, lengths: str, states: list[str]) -> list[str]:
        layer, names = self._layer, dict(self._names)
        if len(sides) < layer.directions:
            names |= {role: self._side_of(names[role], sides[0]) for role in "WRBP" if names.get(role)}
        names |= dict(zip(("X", "sequence_lens", "initial_h", "initial_c"), (X, lengths, *states), strict=False))
        functions = tuple(f for side in sides for f in activations_used(layer, side, self._sides[side].functions))
        before = attributes_of(layer)
        if functions != layer.activations:  # runtimes disagree on omitted parameters, so all are written
            if functions == DEFAULT_ACTIVATIONS[layer.cell] * len(sides):
                functions = ()
            functions = tuple(Activation(f.name, *f.parameters) for f in functions)
        arrays: dict[str, Any] = {"W": layer.W[: len(sides)], "R": layer.R[: len(sides)], "B": None, "P": None}
        equations = self._equations(self._sides[sides[0]])
        after = attributes_of(replace(layer, **arrays, direction=direction, activations=functions, **equations))
        changed = {name for name in before.keys() | after.keys() if before.get(name) != after.get(name)}
        if node_attributes(self._node).get("layout") and not self._layout:
            changed.add("layout")

        node = onnx.NodeProto()
        node.CopyFrom(self._node)
        if self._named:
            node.name = self._graph.fresh(node.op_type)
        self._named = True
        inputs = [names.get(role, "") for role in INPUT_NAMES]
        node.input[:] = inputs[: max(len(self._node.input), 1 + max(at for at, name in enumerate(inputs) if name))]
        node.output[:] = outputs = [self._graph.fresh("output") for _ in range(1 + self._count)]
        del node.attribute[:]
        node.attribute.extend(attribute for attribute in self._node.attribute if attribute.name not in changed)
        node.attribute.extend(helper.make_attribute(name, after[name]) for name in sorted(changed & after.keys()))
        self._graph.nodes.append(node)
        return outputs

    def _read_states(self, states: list[str]) -> list[str]:
        graph, readings = self._graph, [side.inputs for side in self._sides]
        whole = readings[0] == readings[-1] and readings[0].state_source == "own"

        def read(at: int, side: int, reading: Inputs) -> str:
            state = states[1 - at if reading.states_swapped else at]
            if not state or (reading.h_ignored, reading.c_ignored)[at]:
                return ""
            if "hc"[at] not in reading.misread:
                return state if whole else self._side_of(state, side)
            state = self._reshaped(state, "DNH", reading.state_axes)
            if not whole:
                state = self._side_of(state, direction_from(reading.state_source, side, len(readings)))
            if reading.first_row_state:
                state = graph.op("Expand", graph.picked(state, [0], axis=1), graph.op("Shape", state))
            return state

        result = []
        for at in range(self._count):
            parts = [read(at, side, reading) for side, reading in enumerate(readings[:1] if whole else readings)]
            if shown := next(filter(None, parts), ""):
                shown = graph.concat([part or graph.op("Sub", shown, shown) for part in parts], 0)
            result.append(shown)
        return result

    def _write(self, writing: Outputs, outputs: list[str]) -> list[str]:
        graph, (Y, *states) = self._graph, outputs
        if writing.y_directions_swapped:
            Y = graph.picked(Y, [1, 0], axis=1)
        if writing.merge == "forward":
            Y = graph.picked(Y, [0, 0], axis=1)
        elif writing.merge != "apart":
            Y = graph.op("Mul" if writing.merge == "product" else "Add", Y, graph.picked(Y, [1, 0], axis=1))
            if writing.merge == "mean":
                Y = graph.op("Mul", Y, graph.number(0.5))
        for at, name in enumerate("hc"[: self._count]):
            if name not in writing.miswritten:
                continue
            if writing.state_directions_swapped:
                states[at] = graph.picked(states[at], [1, 0])
            states[at] = self._reshaped(states[at], "DNH", writing.state_axes)
        if writing.states_swapped:
            states.reverse()
        return [self._reshaped(Y, "TDNH", writing.y_axes), *states]

    def _side_of(self, tensor: str, side: int) -> str:
        return tensor if len(self._sides) == 1 else self._graph.picked(tensor, [side])

    def _reshaped(self, tensor: str, axes: str, reshape: Reshape | None) -> str:
        if reshape is None:
            return tensor
        graph = self._graph
        written, read = ([axes.index(axis) for axis in order] for order in reshape)
        shape = graph.picked(graph.op("Shape", tensor), read)
        reshaped = graph.op("Reshape", graph.transposed(tensor, *written), shape)
        return graph.transposed(reshaped, *np.argsort(read).tolist())


def _finish(graph: GraphBuilder, wanted: dict[str, str]) -> None:
    """Give the results the old node's output names, and drop whatever they do not need."""
    made = {name for node in graph.nodes for name in node.output}
    for result in wanted.keys() - made:
        graph.add("Identity", [result], [wanted.pop(result)])
        wanted[graph.nodes[-1].output[0]] = graph.nodes[-1].output[0]
    needed, kept = set(wanted), []
    for node in reversed(graph.nodes):
        if needed.intersection(node.output):
            outputs = [wanted.get(name, name) if name in needed else "" for name in node.output]
            node.output[:] = outputs[: 1 + max(at for at, name in enumerate(outputs) if name)]
            needed.update(node.input)
            node.input[:] = [wanted.get(name, name) if name in made else name for name in node.input]
            kept.append(node)
    graph.nodes[:] = kept[::-1]
    graph.initializers[:] = [tensor for tensor in graph.initializers if tensor.name in needed]
