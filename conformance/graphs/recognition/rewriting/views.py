"""Getting wanted elements out of a tensor that holds them, with operators that name no size of the batch."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from conformance.graphs.building.builder import END, GraphBuilder
from conformance.graphs.recognition.tracing.values import Scope, Shape, TracedValue
from conformance.reference.layer import Array


class _Run(NamedTuple):
    """How one axis of the wanted array goes through the tensor."""

    axis: int
    start: int
    step: int
    length: int


@dataclass(frozen=True)
class View:
    """Slices and a transposition that give a wanted array from a tensor."""

    shape: Shape  # of the tensor
    runs: dict[int, _Run]  # by the wanted array's axes, but for those of size 1
    fixed: dict[int, int]  # the index on each of the tensor's other axes
    rank: int  # of the wanted array

    @property
    def is_whole(self) -> bool:
        return int(np.prod([run.length for run in self.runs.values()])) == int(np.prod(self.shape))

    @property
    def is_reversed(self) -> bool:
        return any(run.step < 0 for run in self.runs.values())

    def add_to(self, graph: GraphBuilder, tensor: str, pinned: int | None = None) -> str:
        """Add the nodes that take this view of a tensor, and return their result.

        The `pinned` axis of the result has its present length even if the tensor's may be longer.
        """
        for wanted_axis, (axis, start, step, length) in self.runs.items():
            stop = start + step * length
            if length == self.shape[axis] and wanted_axis != pinned:
                if step < 0:
                    tensor = graph.sliced(tensor, axis, -1, -END, -1)
            else:
                tensor = graph.sliced(tensor, axis, start, stop if stop >= 0 else -END, step)
        for axis, index in self.fixed.items():
            if self.shape[axis] > 1:
                tensor = graph.sliced(tensor, axis, index, index + 1)
        axes = [run.axis for run in self.runs.values()]
        units = [axis for axis in range(self.rank) if axis not in self.runs]
        if len(units) == len(self.fixed):
            order = dict(zip((*self.runs, *units), (*axes, *self.fixed), strict=True))
            return graph.transposed(tensor, *(order[axis] for axis in range(self.rank)))
        tensor = graph.transposed(graph.squeezed(tensor, *self.fixed), *(sorted(axes).index(axis) for axis in axes))
        return graph.unsqueezed(tensor, *units)


def view_of(positions: Array, shape: Shape) -> View | None:
    """Return the view that gives the elements at these flat positions of a tensor of this shape, if there is one."""
    first = np.array(np.unravel_index(positions.flat[0], shape))
    runs, expected = {}, positions.flat[0]
    for axis, length in enumerate(positions.shape):
        if length == 1:
            continue
        second = positions[tuple(int(at == axis) for at in range(positions.ndim))]
        moved = np.array(np.unravel_index(second, shape)) - first
        if np.count_nonzero(moved) != 1:
            return None
        moved_axis = int(np.flatnonzero(moved)[0])
        if not 0 <= first[moved_axis] + moved[moved_axis] * (length - 1) < shape[moved_axis]:
            return None
        runs[axis] = _Run(moved_axis, int(first[moved_axis]), int(moved[moved_axis]), length)
        expected = expected + (second - positions.flat[0]) * np.arange(length).reshape(
            -1, *[1] * (positions.ndim - axis - 1)
        )
    used = {run.axis for run in runs.values()}
    if len(used) < len(runs) or (expected != positions).any():
        return None
    return View(shape, runs, {axis: int(first[axis]) for axis in range(len(shape)) if axis not in used}, positions.ndim)


@dataclass(eq=False)
class Holder:
    """A tensor that can be had by name, and where in it each element is."""

    shape: Shape
    dtype: np.dtype[Any]
    name: Callable[[], str]  # which may add the nodes that make it
    numbers: Array
    positions: Array | None = None  # of each number, if that is not simply its place; several may share one

    @classmethod
    def of(cls, value: TracedValue) -> "Holder":
        return cls(value.shape or (), value.dtype, lambda: value.name, value.numbers.ravel())

    @cached_property
    def _order(self) -> Array:
        return np.argsort(self.numbers, kind="stable")

    def locate(self, numbers: Array) -> Array | None:
        if numbers.size == self.numbers.size and self.positions is None and (numbers.ravel() == self.numbers).all():
            return np.arange(numbers.size).reshape(numbers.shape)  # even if an element is there twice
        found = np.searchsorted(self.numbers, numbers, sorter=self._order)
        places = self._order[np.minimum(found, self.numbers.size - 1)]
        if (self.numbers[places] != numbers).any():
            return None
        return np.asarray(places if self.positions is None else self.positions[places])

    def view(self, numbers: Array) -> View | None:
        positions = self.locate(numbers)
        return None if positions is None else view_of(positions, self.shape)

    def unit_axis(self, numbers: Array) -> int | None:
        """Return the axis of the units, if the tensor is these [rows, units] with the rows spread over several axes."""
        if numbers.size == self.numbers.size and self.positions is None:
            for axis in range(len(self.shape)):
                if (np.moveaxis(self.numbers.reshape(self.shape), axis, -1).ravel() == numbers.ravel()).all():
                    return axis
        return None


def trail(value: TracedValue, number: int, scope: Scope) -> Iterator[TracedValue]:
    """Yield the tensors that an element came through, nearest first, as far as `scope` can name them."""
    while True:
        is_named = value.scope.names.get(value.name) is value or value.role == "port"
        if value.name and is_named and scope.sees(value.scope):
            yield value
        if value.role != "move":
            return
        parents: Iterable[TracedValue] = value.parents
        if len(value.parents) > 1:
            parents = (parent for parent in parents if (parent.numbers == number).any())
        value = next(iter(parents))
