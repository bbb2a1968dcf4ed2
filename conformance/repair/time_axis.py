"""One direction whose steps run or show otherwise than ONNX has them, as operators around a forward node.

This mirrors `reference.stages.schedule`. X is [T, N, I], Y is [T, 1, N, H] and each state is [1, N, H].
"""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
from onnx import TensorProto

from conformance.graphs.building.builder import GraphBuilder
from conformance.graphs.nodes import origin_of, set_origin
from conformance.reference.convention import Stepping

# From X, the lengths ("" for none) and the initial states, to Y and the final states.
Forward = Callable[[str, str, list[str]], list[str]]


def with_padding(graph: GraphBuilder, Y: str, lengths: str, value: float) -> str:
    """Return Y with `value` past each row's length."""
    steps = graph.op("Gather", graph.op("Shape", Y), graph.integers(0))
    times = graph.op("Range", graph.integers(0), steps, graph.integers(1))
    counts = graph.op("Cast", lengths, to=TensorProto.INT64)
    return graph.op("Where", _within_lengths(graph, times, counts), Y, graph.number(value))


def _within_lengths(graph: GraphBuilder, times: str, counts: str) -> str:
    """Return a mask for Y that is true within each row's length."""
    column = graph.op("Reshape", times, graph.integers([-1, 1, 1, 1]))
    return graph.op("Less", column, graph.op("Reshape", counts, graph.integers([-1, 1])))


class Restepper:
    """Writes one direction, with any `Stepping`, as operators around a forward node."""

    def __init__(self, graph: GraphBuilder, forward: Forward, X: str, lengths: str, hidden_size: int) -> None:
        self._graph, self._op, self._forward = graph, graph.op, forward
        self._X, self._lengths, self._hidden_size = X, lengths, hidden_size

    def run(self, stepping: Stepping, backward: bool, given: list[str]) -> list[str]:
        """Add the operators, from the `given` initial states. Return the names of Y and the final states."""
        graph, op = self._graph, self._op
        X, lengths = self._X, self._lengths
        start = stepping.reverse_start if backward else None
        if start == "last":
            X = self._within(X, 1)
        elif start is not None:
            X = self._flip(X)
        if start == "padding":
            lengths = ""
        Y, *states = self._forward(X, lengths, given)
        initial = [
            name or op("Expand", graph.number(0), op("Shape", final)) for name, final in zip(given, states, strict=True)
        ]
        running = None
        if lengths and "running" in (stepping.padded, stepping.final):
            running = self._forward(X, "", given)

        if self._lengths and (stepping.padded != "zero" or start == "padding"):
            if stepping.padded == "zero" or (stepping.padded == "previous" and backward):
                padding = graph.number(0)
            elif stepping.padded == "held":
                padding = initial[0] if backward else self._where_stepped(states[0], initial[0])
            elif stepping.padded == "previous" or (stepping.padded == "repeat" and lengths):
                padding = self._where_stepped(states[0], graph.number(0))
            elif not lengths:
                padding = Y
            else:
                padding = running[0] if running else self._frozen(X, Y, states)
            Y = op("Where", self._valid(flipped=start == "padding"), Y, padding)
        finals = self._finals(stepping.final, X, lengths, given, initial, states, running)
        for at, name in enumerate("hc"[: len(states)]):
            if name in stepping.final_of:
                states[at] = finals[at]
        return [self._in_order(Y, start, stepping.output_order), *states]

    def _in_order(self, Y: str, start: str | None, order: str) -> str:
        """Return Y in the order of the output, from that in which the steps were processed."""
        if start and (order != "processing" or start == "padding"):
            Y = self._within(Y, 2) if start in ("last", "flipped-input") else self._flip(Y)
            if order == "flipped":
                Y = self._flip(Y)
        if order == "reversed" or (order, start) == ("processing", "padding"):
            Y = self._within(Y, 2)
        return Y

    def _finals(
        self,
        final: str,
        X: str,
        lengths: str,
        given: list[str],
        initial: list[str],
        states: list[str],
        running: list[str] | None,
    ) -> list[str]:
        graph, op = self._graph, self._op
        if final in ("first", "stale"):
            counts = self._counts if lengths else self._full
            steps = op("Sub", counts, graph.integers(1))
            if final == "first":
                steps = op("Cast", op("Greater", counts, graph.integers(0)), to=TensorProto.INT64)
            taken = op("Greater", op("Reshape", steps, graph.integers([-1, 1])), graph.integers(0))
            steps = op(
                "Cast", op("Where", op("Greater", steps, graph.integers(0)), steps, counts), to=TensorProto.INT32
            )
            states = [
                op("Where", taken, *pair) for pair in zip(self._forward(X, steps, given)[1:], initial, strict=True)
            ]
        elif final == "padded" and self._lengths:
            short = op("Reshape", op("Less", self._counts, self._steps), graph.integers([-1, 1]))
            states = [op("Where", short, graph.number(0), state) for state in states]
        elif final == "zero":
            states = [op("Expand", graph.number(0), op("Shape", state)) for state in states]
        elif final == "initial":
            states = initial
        elif final == "running" and running:
            states = running[1:]
        return states

    @cached_property
    def _steps(self) -> str:
        return self._op("Gather", self._op("Shape", self._X), self._graph.integers(0))

    @cached_property
    def _full(self) -> str:
        return self._op(
            "Expand", self._steps, self._op("Gather", self._op("Shape", self._X), self._graph.integers([1]))
        )

    @cached_property
    def _counts(self) -> str:
        return self._op("Cast", self._lengths, to=TensorProto.INT64)

    def _valid(self, flipped: bool) -> str:
        graph, op = self._graph, self._op
        steps = op("Range", graph.integers(0), self._steps, graph.integers(1))
        return _within_lengths(graph, self._flip(steps) if flipped else steps, self._counts)

    def _where_stepped(self, chosen: str, otherwise: str) -> str:
        counts = self._op("Reshape", self._counts, self._graph.integers([-1, 1]))
        return self._op("Where", self._op("Greater", counts, self._graph.integers(0)), chosen, otherwise)

    def _flip(self, tensor: str) -> str:
        return self._op("Slice", tensor, *(self._graph.integers([n]) for n in (-1, np.iinfo(np.int64).min, 0, -1)))

    def _within(self, tensor: str, batch_axis: int) -> str:
        """Reverse each row's valid steps, and its padding apart from them."""
        if not self._lengths:
            return self._flip(tensor)
        if batch_axis == 2:
            exchange = partial(self._op, "Transpose", perm=[0, 2, 1, 3])
            return exchange(self._within(exchange(tensor), 1))
        tail = self._reversed(self._flip(tensor), self._op("Sub", self._steps, self._counts))
        return self._reversed(self._flip(tail), self._counts)

    def _reversed(self, tensor: str, counts: str) -> str:
        """Reverse the first `counts` steps of each row.

        A count of 0 becomes 1, which changes nothing either, as onnxruntime 1.22 leaves such a row unwritten.
        """
        one = self._graph.integers(1)
        at_least_one = self._op("Where", self._op("Less", counts, one), one, counts)
        return self._op("ReverseSequence", tensor, at_least_one, batch_axis=1, time_axis=0)

    def _frozen(self, X: str, Y: str, states: list[str]) -> str:
        """Return every step's output, each computed from its row's last valid state."""
        graph, op, shape = self._graph, self._op, self._op("Shape", Y)
        wide = graph.concat([graph.integers([1, -1]), op("Gather", op("Shape", X), graph.integers([2]))], 0)
        starts = [
            op("Reshape", op("Expand", state, shape), graph.integers([1, -1, self._hidden_size])) for state in states
        ]
        stepped, *_ = self._forward(op("Reshape", X, wide), "", starts)
        origin = origin_of(graph.nodes[-1])
        if origin is not None and origin.steps:  # it will be unrolled
            set_origin(graph.nodes[-1], origin._replace(steps=1))
        return op("Reshape", stepped, shape)
