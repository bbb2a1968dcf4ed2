"""One graph that layers are being lifted in: fetching what they take, and defining anew what they give."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from conformance.graphs.building.builder import GraphBuilder
from conformance.graphs.recognition.reading.vectors import Vector
from conformance.graphs.recognition.rewriting.views import Holder, View, trail
from conformance.graphs.recognition.tracing.values import Elements, Scope, TracedValue
from conformance.reference.layer import Array


class NotWholeError(Exception):
    """The steps cannot be one node."""


class HostGraph:
    """A graph that lifted nodes go into, with the nodes that are added to it."""

    def __init__(self, scope: Scope, elements: Elements, graph: GraphBuilder, has_free_axes: bool) -> None:
        self.scope, self.graph, self._elements, self._has_free_axes = scope, graph, elements, has_free_axes
        self.redefined: set[str] = set()
        self._lifted: dict[
            TracedValue, list[Holder]
        ] = {}  # the outputs of layers lifted here, by the sources they stand for

    def offer(self, holder: Holder, sources: Sequence[TracedValue]) -> None:
        for source in sources:
            self._lifted.setdefault(source, []).append(holder)

    def _offered(self, numbers: Array) -> list[Holder]:
        return self._lifted.get(self._elements.source_of(int(numbers.flat[0])), [])

    def runs_backward(self, numbers: Array) -> bool:
        """Return whether a sequence [T, N, I], given in the order of its steps, goes backward through its tensor."""
        for holder in self._offered(numbers):
            if (positions := holder.locate(numbers[:, 0, 0])) is not None:
                return bool(positions[0] > positions[-1])
        return bool(numbers[0, 0, 0] > numbers[-1, 0, 0])

    def sequence(self, steps: Sequence[Sequence[Vector]], dtype: Any, is_unrolled: bool) -> str:
        """Return the name of a sequence [T, N, I] that has each step's parts."""
        if len(steps) > 1:
            if whole := self._at_once(np.stack([numbers_of(parts) for parts in steps]), steps, dtype, is_unrolled):
                return whole
            if len({tuple(part.width for part in parts) for parts in steps}) == 1 and len(steps[0]) > 1:
                columns = [[[part] for part in column] for column in zip(*steps, strict=True)]
                return self.graph.concat([self.sequence(column, dtype, is_unrolled) for column in columns], 2)
        rows = [self.graph.concat([self.fetch(part, dtype) for part in parts], 1) for parts in steps]
        return self.graph.concat([self.graph.unsqueezed(row, 0) for row in rows], 0)

    def _at_once(self, numbers: Array, steps: Sequence[Sequence[Vector]], dtype: Any, is_unrolled: bool) -> str | None:
        for holder in self._offered(numbers):
            if view := holder.view(numbers):
                return self._viewed(holder, view, dtype)
        found = []
        for value in trail(steps[0][0].holder, int(numbers.flat[0]), self.scope):
            if value.size >= numbers.size and (view := (holder := Holder.of(value)).view(numbers)):
                found.append((holder, view))
        if not found:
            return None
        holder, view = min(found, key=lambda pair: (pair[1].is_reversed, not pair[1].is_whole))
        return self._viewed(holder, view, dtype, 0 if is_unrolled and self._has_free_axes else None)

    def fetch(self, vector: Vector, dtype: Any) -> str:
        """Return the name of a tensor [N, width] that is this vector.

        A tensor that is just this is best; of the others, the earliest owes least to other steps.
        """
        numbers, best = vector.numbers, None
        for value in trail(vector.holder, int(numbers.flat[0]), self.scope):
            holder = Holder.of(value)
            view = holder.view(numbers)
            if view and view.is_whole:
                return self._viewed(holder, view, dtype)
            if (axis := holder.unit_axis(numbers)) is not None:
                turned = self.graph.transposed(value.name, *_with_last(axis, len(holder.shape)))
                rows = self.graph.op("Reshape", turned, self.graph.integers([-1, vector.width]))
                return self._as(rows, value.dtype, dtype)
            if view:
                best = holder, view
        if best is None:
            raise NotWholeError
        return self._viewed(*best, dtype)

    def _viewed(self, holder: Holder, view: View, dtype: Any, pinned: int | None = None) -> str:
        return self._as(view.add_to(self.graph, holder.name(), pinned), holder.dtype, dtype)

    def _as(self, tensor: str, before: Any, after: Any) -> str:
        return tensor if before == after else self.graph.cast(tensor, after)

    def is_open(self, value: TracedValue | None) -> bool:
        """Return whether it is a value of this graph that has yet to be defined anew."""
        return value is not None and self.scope.names.get(value.name) is value and value.name not in self.redefined

    def define(self, value: TracedValue, holders: Sequence[Holder]) -> bool:
        """Compute the value from the first of the holders that has it, and return whether one does."""
        if not self.is_open(value):
            return False
        for holder in holders:
            if value.size <= int(np.prod(holder.shape)) and (view := holder.view(value.numbers)):
                self._bind(value, self._viewed(holder, view, value.dtype))
                return True
        return False

    def define_rows(self, result: Vector, rows: str, like: Vector | None) -> None:
        """Define a step's result whose rows are spread over several axes. `like` is an old state, which may be too."""
        value, graph = result.holder, self.graph
        axis = Holder.of(value).unit_axis(result.numbers)
        if axis is None:
            return
        order = _with_last(axis, len(value.shape or ()))
        sizes = [(value.shape or ())[at] for at in order]
        sizes[int(np.argmax(np.array(sizes) > 1))] = -1
        shape = graph.integers(sizes)
        if like:
            for other in trail(like.holder, int(like.numbers.flat[0]), self.scope):
                if other.shape == value.shape:
                    shape = graph.picked(graph.op("Shape", other.name), order)
                    break
        self._bind(value, graph.transposed(graph.op("Reshape", rows, shape), *np.argsort(order).tolist()))

    def _bind(self, value: TracedValue, tensor: str) -> None:
        self.graph.add("Identity", [tensor], [value.name])
        self.redefined.add(value.name)


def numbers_of(parts: Sequence[Vector]) -> Array:
    return np.hstack([part.numbers for part in parts])


def _with_last(axis: int, rank: int) -> list[int]:
    return [*(other for other in range(rank) if other != axis), axis]
