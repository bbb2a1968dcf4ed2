"""One recurrent node in place of a pass, or of a forward and a backward pass over the same sequence."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import product
from typing import Any

import numpy as np
from onnx import helper

from conformance.graphs.nodes import CellOrigin, attributes_of, set_origin
from conformance.graphs.recognition.reading.equations import TracedState
from conformance.graphs.recognition.reading.passes import LinkedStep, Pass
from conformance.graphs.recognition.reading.vectors import Vector
from conformance.graphs.recognition.rewriting import masking
from conformance.graphs.recognition.rewriting.host_graph import HostGraph, NotWholeError
from conformance.graphs.recognition.rewriting.views import Holder
from conformance.graphs.recognition.tracing.values import TracedValue
from conformance.reference.layer import DEFAULT_ACTIVATIONS, WEIGHT_NAMES, Array, Layer

_KINDS = ("plain", "zeroed", "held")  # what a sequence of outputs shows in a masked step


@dataclass(frozen=True, eq=False)
class Side:
    """One direction of a lifted node."""

    steps: Pass
    is_backward: bool

    @property
    def in_time(self) -> list[LinkedStep]:
        return self.steps.links[::-1] if self.is_backward else self.steps.links

    @property
    def is_masked(self) -> bool:
        """Whether the node needs lengths. A single step's mask can stay where it is."""
        return len(self.steps.links) > 1 and self.steps.links[0].mask is not None

    def shown(self, kind: str) -> list[list[Vector]]:
        """Return for each time the vectors that are this kind of output."""
        if not self.is_masked:
            return [[link.step.new_h] if kind == "plain" else [] for link in self.in_time]
        return [{"zeroed": link.zeroed, "held": link.held.get("h", [])}.get(kind, []) for link in self.in_time]

    def finals(self, state: str) -> list[Vector]:
        last = self.steps.links[-1]
        return last.held.get(state, []) if self.is_masked else [last.results[state]]


def layer_of(sides: Sequence[Side]) -> Layer:
    layers = [side.steps.weights.layer for side in sides]
    if len(layers) == 1:
        return replace(layers[0], direction="reverse" if sides[0].is_backward else "forward")
    tensors: dict[str, Any] = {}
    for name in WEIGHT_NAMES:
        by_side = [getattr(layer, name) for layer in layers]
        if present := [tensor for tensor in by_side if tensor is not None]:
            tensors[name] = np.concatenate(
                [np.zeros_like(present[0]) if tensor is None else tensor for tensor in by_side]
            )
    functions = layers[0].activations_of(0) + layers[1].activations_of(0)
    if functions == DEFAULT_ACTIVATIONS[layers[0].cell] * 2:
        functions = ()
    return replace(layers[0], **tensors, direction="bidirectional", activations=functions)


class LiftedNode:
    """Adds one recurrent node to a graph, with the nodes that prepare its inputs."""

    def __init__(
        self, host: HostGraph, sides: Sequence[Side], origin: CellOrigin, name: str, weights: dict[str, str]
    ) -> None:
        """`weights` has the names of any that this graph has been given already, and is added to."""
        self._host, self._graph, self._sides, self._origin = host, host.graph, sides, origin
        self._layer, first = layer_of(sides), sides[0].steps.links[0]
        self._dtype, self._rows = first.root.dtype, len(first.step.new_h.numbers)
        graph = self._graph
        graph.dtype = self._dtype
        X = host.sequence([link.x for link in sides[0].in_time], self._dtype, origin.form == "unrolled")
        self._masking = self._masking_of(X) if sides[0].is_masked else None
        self._X, lengths = X, ""
        if self._masking is not None:
            X, lengths = self._masking.X, graph.cast(self._masking.counts, np.int32)
        self._firsts = {state: [self._first(side, state) for side in sides] for state in first.results}
        for role in WEIGHT_NAMES:
            if role not in weights and (tensor := getattr(self._layer, role)) is not None:
                weights[role] = graph.constant(tensor.astype(self._dtype))
        h, c = (self._joined(self._firsts.get(state, [])) for state in "hc")
        inputs = [X, weights["W"], weights["R"], weights.get("B", ""), lengths, h, c, weights.get("P", "")]
        while not inputs[-1]:
            inputs.pop()
        self._outputs = {output: graph.fresh(output) for output in ("Y", *first.results)}
        node = helper.make_node(
            self._layer.cell.upper(), inputs, list(self._outputs.values()), name, **attributes_of(self._layer)
        )
        set_origin(node, origin)
        graph.nodes.append(node)

    def _masking_of(self, X: str) -> masking.LengthMasking:
        graph, masks = self._graph, [link.mask for link in self._sides[0].in_time if link.mask]
        if graph.opset < masking.OLDEST_OPSET:
            raise NotWholeError
        compared = [mask.as_lengths() for mask in masks]
        if compared[0] and [comparison and (comparison[0].key, comparison[1]) for comparison in compared] == [
            (compared[0][0].key, time) for time in range(len(masks))
        ]:
            return masking.LengthMasking(graph, X, graph.squeezed(self._host.fetch(compared[0][0], np.int64), 1))
        if len({mask.is_inverted for mask in masks}) > 1:
            raise NotWholeError
        flags = self._host.sequence([[mask.flags] for mask in masks], np.dtype(bool), self._origin.form == "unrolled")
        live = graph.squeezed(flags, 2)
        return masking.GappedMasking(graph, X, graph.op("Not", live) if masks[0].is_inverted else live)

    def _first(self, side: Side, name: str) -> str:
        """Return the name of an initial state [N, H], or "" for zeros."""
        link = side.steps.links[0]
        state: TracedState | None = link.h if name == "h" else link.c
        values = state.settled if isinstance(state, Vector) else state
        if values is None:
            assert isinstance(state, Vector)
            return self._host.fetch(state, self._dtype)
        values = np.broadcast_to(values, link.step.new_h.numbers.shape)
        if not values.any():
            return ""
        if np.allclose(values, values[0], rtol=0, atol=1e-12):
            return self._for_every_row(values[0])
        return self._graph.constant(values.astype(self._dtype))

    def _for_every_row(self, row: Array) -> str:
        graph = self._graph
        shape = graph.concat([graph.size_of(self._X, 1), graph.integers([1])], 0)
        return graph.op("Expand", graph.constant(row[None].astype(self._dtype)), shape)

    def _joined(self, states: list[str]) -> str:
        if not any(states):
            return ""
        filled = [state or self._for_every_row(np.zeros(self._layer.hidden_size)) for state in states]
        return self._graph.concat([self._graph.unsqueezed(state, 0) for state in filled], 0)

    def _of_side(self, tensor: str, side: int, axis: int) -> str:
        if len(self._sides) == 1:
            return self._graph.squeezed(tensor, axis)
        return self._graph.picked(tensor, side, axis)

    def _sequence(self, kind: str, side: int | None) -> str:
        """Return the name of the outputs: [T, N, H] for one side, and [T, N, 2H] for both."""
        graph, Y = self._graph, self._outputs["Y"]
        if side is None and kind == "held":
            return graph.concat([self._sequence(kind, 0), self._sequence(kind, 1)], 2)
        if side is None:
            Y = graph.op(
                "Reshape", graph.transposed(Y, 0, 2, 1, 3), graph.integers([0, 0, 2 * self._layer.hidden_size])
            )
        else:
            Y = self._of_side(Y, side, 1)
        if self._masking is None:
            return Y
        if side is None or kind == "zeroed":
            return self._masking.zeroed(Y)
        return self._masking.held(Y, self._firsts["h"][side] or graph.number(0), self._sides[side].is_backward)

    def _final(self, state: str, side: int) -> str:
        final, first = self._of_side(self._outputs[state], side, 0), self._firsts[state][side]
        return self._masking.final(final, first) if self._masking and first else final

    def _holder(self, name: Callable[[], str], shape: tuple[int, ...], placed: list[tuple[Vector, Array]]) -> Holder:
        numbers = np.concatenate([vector.numbers.ravel() for vector, _ in placed])
        return Holder(shape, self._dtype, cache(name), numbers, np.concatenate([at.ravel() for _, at in placed]))

    def _sequence_holders(self) -> list[Holder]:
        T, H, holders = len(self._sides[0].in_time), self._layer.hidden_size, []
        groups = [[at] for at in range(len(self._sides))]
        if len(groups) == 2:
            groups.insert(0, [0, 1])
        for kind in _KINDS:
            for group in groups:
                shape = (T, self._rows, H * len(group))
                positions = np.split(np.arange(np.prod(shape)).reshape(shape), len(group), axis=2)
                placed = [
                    (vector, block[time])
                    for side, block in zip(group, positions, strict=True)
                    for time, vectors in enumerate(self._sides[side].shown(kind))
                    for vector in vectors
                ]
                if placed:
                    name = partial(self._sequence, kind, group[0] if len(group) == 1 else None)
                    holders.append(self._holder(name, shape, placed))
                    if T > 1:
                        self._host.offer(holders[-1], list({vector.source: 0 for vector, _ in placed if vector.source}))
        return holders

    def _final_holders(self) -> list[Holder]:
        shape, holders = (self._rows, self._layer.hidden_size), []
        for at, side in enumerate(self._sides):
            for state in self._firsts:
                if placed := [(vector, np.arange(np.prod(shape))) for vector in side.finals(state)]:
                    holders.append(self._holder(partial(self._final, state, at), shape, placed))
        return holders

    def take_over(
        self, joins: Callable[[TracedValue | None], list[TracedValue]], is_read: Callable[[TracedValue], bool]
    ) -> None:
        """Define the steps' results, and the tensors that join them, from the node's outputs.

        `joins` gives those that begin with an element of a source. `is_read` says whether the model uses a result.
        """
        host, sequences, finals = self._host, self._sequence_holders(), self._final_holders()
        shown, last = list(self._shown()), list(self._last())
        is_stacked = False
        results = [entry[0] for entry in shown] + [entry[0] for entry in last]
        for source in dict.fromkeys(vector.source for vector in results):
            for value in joins(source):
                if host.define(value, [*finals, *sequences]) and value.size > self._rows * self._layer.hidden_size:
                    is_stacked = True
        # The last step's h is both the end of Y and the final state, and a fault may tell the two apart.
        ends = {vector for vector, _, _ in last}
        is_read_by_step = any(is_read(vector.holder) for vector, *_ in shown if vector not in ends)
        holders = [*sequences, *finals] if is_read_by_step and not is_stacked else [*finals, *sequences]
        for vector, state, side in last:
            if host.is_open(vector.source) and not host.define(_as_whole(vector).holder, holders):
                like = self._sides[side].steps.links[0].h
                host.define_rows(
                    _as_whole(vector), self._final(state, side), like if isinstance(like, Vector) else None
                )
        for vector, kind, side, time in shown:
            if host.is_open(vector.holder) and is_read(vector.holder) and not host.define(vector.holder, sequences):
                host.define_rows(vector, self._graph.picked(self._sequence(kind, side), time), None)

    def _shown(self) -> Iterator[tuple[Vector, str, int, int]]:
        """Yield each output of a step, with its kind, side and time."""
        for (at, side), kind in product(enumerate(self._sides), _KINDS):
            for time, vectors in enumerate(side.shown(kind)):
                yield from ((vector, kind, at, time) for vector in vectors)

    def _last(self) -> Iterator[tuple[Vector, str, int]]:
        """Yield each final state, with its name and side."""
        for (at, side), state in product(enumerate(self._sides), self._firsts):
            yield from ((vector, state, at) for vector in side.finals(state))


def _as_whole(vector: Vector) -> Vector:
    """Return the vector as read from its source."""
    assert vector.source is not None
    return Vector(vector.elements, vector.source, vector.numbers - vector.source.start)
