"""One quantity of a step, such as a gate: an element for each row of the batch and each unit."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from conformance.graphs.recognition.tracing.values import Elements, TracedValue
from conformance.reference.layer import Array

_LARGEST_KEPT_WHOLE = 512  # elements; below that, taking a grid apart costs more than it saves


class MismatchError(Exception):
    """What is computed here is not what was looked for."""


class _Grid:
    """Integers by row and unit. A large one is kept as a column plus a row, since every step has dozens."""

    def __init__(self, array: Array) -> None:
        self._parts = [array]
        if array.size > _LARGEST_KEPT_WHOLE:
            column, row = array[:, :1].copy(), array[:1] - array[0, 0]
            if (column + row == array).all():
                self._parts = [column, row]

    @property
    def array(self) -> Array:
        return self._parts[0] if len(self._parts) == 1 else self._parts[0] + self._parts[1]

    @property
    def key(self) -> bytes:
        return b"".join(part.tobytes() for part in self._parts)


class Vector:
    """Elements of a traced tensor, arranged as [rows of the batch, units]."""

    def __init__(self, elements: Elements, holder: TracedValue, positions: Array) -> None:
        """`holder` is the tensor that it is read from, and `positions` [rows, units] are flat ones in that."""
        self.elements, self.holder, self.width = elements, holder, int(positions.shape[1])
        self._positions = _Grid(positions)

    @property
    def positions(self) -> Array:
        return self._positions.array

    @cached_property
    def _numbers(self) -> _Grid:
        if self.holder.role == "move":
            return _Grid(_taken(self.holder.numbers, self.positions))
        return _Grid(self.positions + self.holder.start)

    @property
    def numbers(self) -> Array:
        return self._numbers.array

    @cached_property
    def key(self) -> bytes:
        return self._numbers.key

    @cached_property
    def source(self) -> TracedValue | None:
        """The tensor that computes, feeds or stores its elements. None if it is joined from several."""
        return self.elements.sole_source(self.numbers) if self.holder.role == "move" else self.holder

    @property
    def kind(self) -> str:
        """The elementwise operator that computes it, if one does."""
        source = self.source
        return source.operator.kind if source and source.operator and source.role == "map" else ""

    @cached_property
    def known(self) -> Array | None:
        if self.holder.is_known:
            return _values(self.holder.array, self.positions)
        if self.source is not None and self.source.is_known:
            return _values(self.source.array, self.numbers - self.source.start)
        return None

    @cached_property
    def settled(self) -> Array | None:
        """As `known`, but also for the constant with which a loop's state starts."""
        source = self.source
        if source and source.role == "port" and source.parents and not source.scope.is_sealed:
            return self.beside(source.parents[0]).known
        return self.known

    def beside(self, value: TracedValue) -> "Vector":
        """Return the elements of `value` that broadcasting lines up with these."""
        assert self.source is not None
        positions = self.numbers - self.source.start
        if value.shape != self.source.shape:
            indices = np.arange(value.size).reshape(value.shape or ())
            positions = np.broadcast_to(indices, self.source.shape or ()).flat[positions]
        return Vector(self.elements, value, positions)

    @cached_property
    def inputs(self) -> "list[Vector]":
        """The inputs of the elementwise operator that computes it."""
        assert self.source is not None
        return [self.beside(value) for value in self.source.inputs if value is not None]


def _taken(array: Array, positions: Array) -> Array:
    """Return the elements at these flat positions.

    `take` is several times as fast as `flat`, but copies an array that is not contiguous.
    """
    return np.asarray(array.take(positions) if array.flags.c_contiguous else array.flat[positions])


def _values(array: Array, positions: Array) -> Array:
    if (positions == positions[0]).all():
        return np.broadcast_to(_taken(array, positions[0]).astype(np.float64), positions.shape)
    return _taken(array, positions).astype(np.float64)


def arrangements(elements: Elements, value: TracedValue) -> Iterator[Vector]:
    """Yield the ways to read a whole tensor as rows of units, the likeliest first."""
    shape = value.shape or ()
    axes = sorted(range(len(shape)), key=lambda axis: (shape[axis] == 1, -axis))
    positions = np.arange(value.size).reshape(shape)
    for axis in axes:
        yield Vector(elements, value, np.moveaxis(positions, axis, -1).reshape(-1, shape[axis]))
        if shape[axis] == 1:
            return


def same_in_every_row(values: Array | float) -> Array:
    values = np.asarray(values)
    if values.ndim < 2:
        return values
    if (values != values[0]).any():
        raise MismatchError
    return np.asarray(values[0])
