"""A recurrent layer as primitive operators, which any provider can run whatever its fused kernels lack.

The product with W is taken for all steps at once. The rest of the cell is written in a Scan, in a Loop, or once for
each step.
"""

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
import onnx

from conformance.graphs.building.builder import END, GraphBuilder
from conformance.graphs.nodes import OUTPUT_NAMES
from conformance.reference.activations import Activation
from conformance.reference.layer import Layer

Repetition = Literal["scan", "loop", "unrolled"]
_HAS_RANGE = 11  # the opset


def add_primitives(
    graph: GraphBuilder,
    layer: Layer,
    inputs: Mapping[str, str],
    outputs: Mapping[str, str],
    layout: int,
    form: Repetition = "scan",
    steps: int | None = None,
) -> None:
    """Write what a recurrent node with these inputs and outputs computes. Both are keyed by the specification's names.

    `layer` gives the attributes and sizes. `steps` is the length of X, if that is fixed. To be unrolled, it has to be.
    """
    inputs = dict(inputs)
    for name in ("X", "initial_h", "initial_c"):
        if layout and name in inputs:
            inputs[name] = graph.transposed(inputs[name], 1, 0, 2)
    shape = graph.op("Shape", inputs["X"])
    batch, live = graph.op("Gather", shape, graph.integers([1])), []
    length = graph.op("Gather", shape, graph.integers(0)) if "sequence_lens" in inputs or form == "loop" else ""
    if "sequence_lens" in inputs:
        times = graph.count_to(length)
        column = graph.unsqueezed(graph.cast(inputs["sequence_lens"], np.int64), 1)
        live.append(graph.op("Less", graph.unsqueezed(times, 1, 2), column))
    passes = []
    for direction in range(layer.directions):
        cell = _Direction(graph, layer, direction, inputs, batch, live)
        if form == "scan":
            *finals, Y = cell.in_a_scan()
        elif form == "loop":
            *finals, Y = cell.in_a_loop(length if steps is None else graph.integers(steps))
        else:
            assert steps is not None
            *finals, Y = cell.unrolled(steps)
        passes.append(dict(zip(OUTPUT_NAMES, (Y, *finals), strict=False)))
    for name, output in outputs.items():
        axis = int(name == "Y")
        joined = graph.concat([graph.unsqueezed(results[name], axis) for results in passes], axis)
        if layout:
            graph.add("Transpose", [joined], [output], perm=[2, 0, 1, 3] if name == "Y" else [1, 0, 2])
        else:
            graph.add("Identity", [joined], [output])


class _Direction:
    """One direction of a layer. Each of its forms returns the final states [N, H], and then Y [T, N, H]."""

    def __init__(
        self, graph: GraphBuilder, layer: Layer, direction: int, inputs: dict[str, str], batch: str, live: list[str]
    ) -> None:
        """`live` has the mask [T, N, 1] of the steps that count, if rows have lengths."""
        self._graph, self._layer, self._direction = graph, layer, direction
        self._is_backward = layer.runs_backward(direction)
        G, H = len(layer.gates), layer.hidden_size
        given = {
            name: graph.op("Gather", value, graph.integers(direction))
            for name, value in inputs.items()
            if name not in ("X", "sequence_lens")
        }
        products = graph.op("MatMul", inputs["X"], graph.transposed(given["W"], 1, 0))
        self._weights = {"R": graph.split(graph.transposed(given["R"], 1, 0), [H] * G, axis=1)}
        if "B" in given:
            Wb, Rb = graph.split(given["B"], [G * H] * 2, axis=0)
            products, self._weights["Rb"] = graph.op("Add", products, Wb), graph.split(Rb, [H] * G, axis=0)
        if "P" in given:
            self._weights["P"] = graph.split(given["P"], [H] * 3, axis=0)
        if "projection" in given:
            self._weights["projection"] = [graph.transposed(given["projection"], 1, 0)]
        self._sequences = [products, *live]
        self._widths = [layer.output_size, H] if layer.cell == "lstm" else [layer.output_size]  # of the states
        self._starts = [
            given.get(name) or graph.op("Expand", graph.number(0), graph.concat([batch, graph.integers([width])], 0))
            for name, width in zip(("initial_h", "initial_c"), self._widths, strict=False)
        ]

    def in_a_scan(self) -> list[str]:
        graph, body, backward = self._graph, self._graph.nested(), int(self._is_backward)
        states, slices = [body.fresh("state") for _ in self._starts], [body.fresh("slice") for _ in self._sequences]
        taken = [*self._declared(states), body.value(slices[0], [None, self._layer.W.shape[1]])]
        taken += [body.value(mask, [None, 1], np.bool_) for mask in slices[1:]]
        given = self._declared(self._step(body, states, *slices))
        results = [graph.fresh("result") for _ in given]
        graph.add(
            "Scan",
            [*self._starts, *self._sequences],
            results,
            body=body.graph(graph.fresh("step"), taken, given),
            num_scan_inputs=len(slices),
            scan_input_directions=[backward] * len(slices),
            scan_output_directions=[backward],
        )
        return results

    def in_a_loop(self, trips: str) -> list[str]:
        graph, body = self._graph, self._graph.nested()
        trip, going, states = body.fresh("trip"), body.fresh("going"), [body.fresh("state") for _ in self._starts]
        last = graph.op("Sub", trips, graph.integers(1)) if self._is_backward else ""
        time = body.op("Sub", last, trip) if self._is_backward else trip
        stepped = self._step(body, states, *(body.op("Gather", sequence, time) for sequence in self._sequences))
        taken = [body.value(trip, [], np.int64), body.value(going, [], np.bool_), *self._declared(states)]
        given = [body.value(body.op("Identity", going), [], np.bool_), *self._declared(stepped)]
        *finals, Y = results = [graph.fresh("result") for _ in stepped]
        inputs = [trips, graph.constant(np.array(True)), *self._starts]
        graph.add("Loop", inputs, results, body=body.graph(graph.fresh("step"), taken, given))
        if not self._is_backward:
            return results
        if graph.opset < _HAS_RANGE:
            return [*finals, graph.sliced(Y, 0, -1, -END, -1)]
        # More runtimes have Gather than have Slice with a negative step.
        return [*finals, graph.op("Gather", Y, graph.op("Sub", last, graph.count_to(trips)))]

    def unrolled(self, steps: int) -> list[str]:
        graph, states, shown = self._graph, self._starts, {}
        for time in sorted(range(steps), reverse=self._is_backward):
            *states, y = self._step(graph, states, *(graph.picked(sequence, time) for sequence in self._sequences))
            shown[time] = graph.unsqueezed(y, 0)
        return [*states, graph.concat([shown[time] for time in range(steps)], 0)]

    def _step(self, body: GraphBuilder, states: list[str], products: str, live: str = "") -> list[str]:
        """Return the states after one step, and then its output."""
        x = body.split(products, [self._layer.hidden_size] * len(self._layer.gates), axis=1)
        new = _add_step(body, self._layer, self._direction, x, states, self._weights)
        if not live:
            return [*new, body.op("Identity", new[0])]
        shown = body.op("Where", live, new[0], body.number(0))
        return [*(body.op("Where", live, after, before) for after, before in zip(new, states, strict=True)), shown]

    def _declared(self, names: Sequence[str]) -> list[onnx.ValueInfoProto]:
        """Return the declarations of the states, and of a step's output if that follows them."""
        widths = [*self._widths, self._layer.output_size]
        return [self._graph.value(name, [None, width]) for name, width in zip(names, widths, strict=False)]


def _add_step(
    body: GraphBuilder, layer: Layer, direction: int, x: list[str], states: list[str], weights: dict[str, list[str]]
) -> list[str]:
    """Return the new states. `x` and `weights` are split by gate, and `x` has been multiplied by W."""
    op, h = body.op, states[0]
    functions = layer.activations_of(direction)

    def recurrent(block: int, state: str) -> str:
        product = op("MatMul", state, weights["R"][block])
        return op("Add", product, weights["Rb"][block]) if "Rb" in weights else product

    def gate(block: int, function: Activation, term: str | None = None, cell: str | None = None) -> str:
        total = op("Add", x[block], term or recurrent(block, h))
        if cell and "P" in weights:
            total = op("Add", total, op("Mul", weights["P"][block], cell))
        if layer.clip is not None:
            total = body.clipped(total, layer.clip)
        return _activate(body, function, total)

    if layer.cell == "rnn":
        return [gate(0, functions[0])]
    if layer.cell == "gru":
        z, r = gate(0, functions[0]), gate(1, functions[0])
        n = gate(2, functions[1], op("Mul", r, recurrent(2, h)) if layer.reset_after else recurrent(2, op("Mul", r, h)))
        return [op("Add", op("Mul", op("Sub", body.number(1), z), n), op("Mul", z, h))]
    c = states[1]
    i = gate(0, functions[0], cell=c)
    f = op("Sub", body.number(1), i) if layer.coupled else gate(2, functions[0], cell=c)
    c = op("Add", op("Mul", f, c), op("Mul", i, gate(3, functions[1])))
    h = op("Mul", gate(1, functions[0], cell=c), _activate(body, functions[2], c))
    return [op("MatMul", h, weights["projection"][0]) if "projection" in weights else h, c]


def _activate(graph: GraphBuilder, function: Activation, x: str) -> str:
    alpha, beta = function.parameters
    if function.name == "Affine":
        return graph.op("Add", graph.op("Mul", x, graph.number(alpha or 0)), graph.number(beta or 0))
    if function.name == "ScaledTanh":
        return graph.op("Mul", graph.op("Tanh", graph.op("Mul", x, graph.number(beta or 0))), graph.number(alpha or 0))
    given = {name: float(value) for name, value in (("alpha", alpha), ("beta", beta)) if value is not None}
    return graph.op(function.name, x, **given)
