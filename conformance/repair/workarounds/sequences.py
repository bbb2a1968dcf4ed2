"""Rewrites that leave a runtime less to do with the time axis. Each hands what remains to `write`."""

from dataclasses import replace

import numpy as np

from conformance.graphs.building.folding import FoldingBuilder
from conformance.reference.activations import SIGMOID, TANH
from conformance.reference.layer import WEIGHT_NAMES
from conformance.repair.workarounds.operation import Operation, Write

_SATURATING = 1000.0  # shuts or opens a sigmoid gate whatever else reaches it, and fits float16
_ANY_LENGTH = 2**31 - 1
_DECISIVE = 20.0  # a sigmoid of that is 1 in float32


def time_first(graph: FoldingBuilder, operation: Operation, write: Write) -> None:
    """Transpose a batch-first node's inputs and outputs, and leave it time first."""
    turned = {
        role: graph.op("Transpose", name, perm=[1, 0, 2])
        for role, name in operation.inputs.items()
        if role in ("X", "initial_h", "initial_c")
    }
    inner = {role: graph.fresh(role) for role in operation.outputs}
    write(graph, replace(operation.taking(**turned), outputs=inner, layout=0))
    for role, name in operation.outputs.items():
        graph.add("Transpose", [inner[role]], [name], perm=[2, 0, 1, 3] if role == "Y" else [1, 0, 2])


def directions_split(graph: FoldingBuilder, operation: Operation, write: Write) -> None:
    """Write each direction as a node of its own."""
    layer, halves = operation.layer, []
    for side in (0, 1):
        tensors = {name: getattr(layer, name)[side : side + 1] for name in WEIGHT_NAMES if name in operation.inputs}
        functions = layer.activations_of(side) if layer.activations else ()
        half = replace(layer, **tensors, direction="reverse" if side else "forward", activations=functions)
        sliced = {
            role: graph.sliced(name, 0, side, side + 1)
            for role, name in operation.inputs.items()
            if role not in ("X", "sequence_lens")
        }
        halves.append({role: graph.fresh(role) for role in operation.outputs})
        write(graph, replace(operation.taking(**sliced), layer=half, outputs=halves[-1]))
    for role, name in operation.outputs.items():
        graph.add("Concat", [half[role] for half in halves], [name], axis=1 if role == "Y" else 0)


def reversed_outside(graph: FoldingBuilder, operation: Operation, write: Write) -> None:
    """Reverse the sequence around a forward node."""
    axes, layer = _Axes(graph, operation), operation.layer
    if "sequence_lens" in operation.inputs:
        lengths = axes.lengths()
        mirrored = graph.op("Sub", graph.op("Sub", lengths, graph.integers(1)), axes.times())
        order = graph.op("Where", graph.op("Less", axes.times(), lengths), mirrored, axes.times())

        def turned(tensor: str, width: int) -> str:
            return axes.pick(tensor, width, order)
    else:
        order = graph.op("Sub", graph.op("Sub", axes.steps, graph.integers(1)), graph.count_to(axes.steps))

        def turned(tensor: str, width: int) -> str:
            return graph.op("Gather", tensor, order)

    outputs = dict(operation.outputs)
    if "Y" in outputs:
        outputs["Y"] = graph.fresh("Y")
    forward = operation.taking(X=turned(operation.inputs["X"], layer.input_size))
    write(graph, replace(forward, layer=replace(layer, direction="forward"), outputs=outputs))
    if "Y" in outputs:
        Y = turned(graph.squeezed(outputs["Y"], 1), layer.hidden_size)
        graph.add("Unsqueeze", [Y, graph.integers([1])], [operation.outputs["Y"]])


def can_take_h_from_y(operation: Operation) -> bool:
    return "Y_h" in operation.outputs and "sequence_lens" not in operation.inputs


def h_taken_from_y(graph: FoldingBuilder, operation: Operation, write: Write) -> None:
    """Slice the final h out of Y. This is for a node of one direction."""
    outputs = {"Y": graph.fresh("Y"), **operation.outputs}
    Y_h = outputs.pop("Y_h")
    write(graph, replace(operation, outputs=outputs))
    start, stop = (0, 1) if operation.layer.direction == "reverse" else (-1, _ANY_LENGTH)
    graph.add("Squeeze", [graph.sliced(outputs["Y"], 0, start, stop), graph.integers([1])], [Y_h])


def can_mask_lengths(operation: Operation) -> bool:
    """Return whether `lengths_masked` can do without the node's lengths.

    Y shows each row's last h but not its last c, which the gates have to hold through the padding.
    """
    layer = operation.layer
    holds = layer.clip is None and all(layer.activations_of(side)[0] == SIGMOID for side in range(layer.directions))
    return "sequence_lens" in operation.inputs and ("Y_c" not in operation.outputs or holds)


def lengths_masked(graph: FoldingBuilder, operation: Operation, write: Write) -> None:
    """Run every step, and mask the outputs.

    This is for a forward layer, whose padding comes after the steps that count.
    """
    axes, wanted = _Axes(graph, operation), operation.outputs
    lengths = axes.lengths()
    live = graph.unsqueezed(graph.op("Less", axes.times(), lengths), 2)
    inner, Y = operation.without("sequence_lens"), graph.fresh("Y")
    if "Y_c" in wanted:
        inner = replace(_holding_c(graph, inner, live), outputs={"Y": Y, "Y_c": wanted["Y_c"]})
    else:
        inner = replace(inner, outputs={"Y": Y})
    write(graph, inner)
    if "Y" in wanted:
        graph.add("Where", [graph.unsqueezed(live, 1), Y, graph.number(0)], [wanted["Y"]])
    if "Y_h" in wanted:
        has_steps = graph.op("Greater", lengths, graph.integers(0))
        last = graph.op("Sub", lengths, graph.cast(has_steps, np.int64))
        final = axes.pick(Y, operation.layer.hidden_size, last)
        initial = operation.inputs.get("initial_h") or graph.number(0)
        graph.add("Where", [graph.unsqueezed(has_steps, 2), final, initial], [wanted["Y_h"]])


def _holding_c(graph: FoldingBuilder, operation: Operation, live: str) -> Operation:
    """Return an LSTM that keeps its c through the padding.

    One more input feature, 1 in the padding, shuts the input gate and opens the forget gate.
    """
    layer = operation.layer
    push = _SATURATING
    if not operation.fed and layer.P is None and layer.activations_of(0)[2] == TANH:  # a smaller one spares exp()
        biases = 0.0 if layer.B is None else 2 * np.abs(layer.B).max()
        push = _DECISIVE + np.abs(layer.R).sum(axis=2).max() + biases
    pushes = [{"i": -push, "f": push}.get(gate, 0.0) for gate in layer.gates]
    column = np.repeat(pushes, layer.hidden_size).reshape(1, -1, 1)
    cleared = graph.op("Where", live, operation.inputs["X"], graph.number(0))
    X = graph.concat([cleared, graph.op("Where", live, graph.number(0), graph.number(1))], axis=2)
    W = graph.concat([operation.inputs["W"], graph.constant(column.astype(graph.dtype))], axis=2)
    return replace(operation.taking(X=X, W=W), layer=replace(layer, W=np.concatenate([layer.W, column], axis=2)))


class _Axes:
    """Indices into time and batch, in int64."""

    def __init__(self, graph: FoldingBuilder, operation: Operation) -> None:
        self._graph, self._inputs = graph, operation.inputs
        self.steps = graph.length_of(operation.inputs["X"], 0, operation.steps)
        self._batch = graph.length_of(operation.inputs["X"], 1, operation.batch)

    def times(self) -> str:
        """Return the times, as [T, 1]."""
        return self._graph.unsqueezed(self._graph.count_to(self.steps), 1)

    def lengths(self) -> str:
        """Return the lengths, as [1, N]."""
        wide = self._graph.cast(self._inputs["sequence_lens"], np.int64)
        return self._graph.unsqueezed(wide, 0)

    def pick(self, tensor: str, width: int, times: str) -> str:
        """Return each row's vectors at its own `times`, which are [any, N]. Gather is what most runtimes have."""
        graph = self._graph
        flat = graph.op("Reshape", tensor, graph.integers([-1, width]))
        return graph.op(
            "Gather", flat, graph.op("Add", graph.op("Mul", times, self._batch), graph.count_to(self._batch))
        )
