"""Many conventions at once, so that one forward pass can try thousands."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from conformance.reference.convention import PARTS, Convention
from conformance.reference.layer import Array

Part = TypeVar("Part")
Value = TypeVar("Value")
Members = Array | slice


@dataclass(frozen=True)
class Population:
    """Many conventions, its members. Each part is held as its distinct values, and which one each member has."""

    size: int
    columns: dict[type, tuple[Sequence[Any], Array]]

    @classmethod
    def of(cls, convention: Convention) -> "Population":
        only = np.zeros(1, dtype=np.intp)
        return cls(1, {part: ([getattr(convention, name)], only) for name, part in PARTS.items()})

    def take(self, members: Members) -> "Population":
        """Return the population of these members alone."""
        columns = {part: (values, index[members]) for part, (values, index) in self.columns.items()}
        return Population(len(np.arange(self.size)[members]), columns)

    def distinct(self, part: type[Part]) -> tuple[list[Part], Array]:
        """Return the values of a part that are in use, and the position of each member's among them."""
        values, index = self.columns[part]
        if self.size == 1:
            return [values[index[0]]], np.zeros(1, dtype=np.intp)
        used, inverse = np.unique(index, return_inverse=True)
        return [values[position] for position in used], inverse

    def groups(self, part: type[Part]) -> Iterator[tuple[Part, Members]]:
        """Yield each value of a part, with the members that have it."""
        values, index = self.distinct(part)
        for position, value in enumerate(values):
            yield value, slice(None) if len(values) == 1 else np.flatnonzero(index == position)

    def table(self, part: type[Part], read: Callable[[Part], Sequence[Array]]) -> list[Array]:
        """Call `read` once for each distinct value. Each array that it returns gains a leading member axis."""
        values, index = self.distinct(part)
        if self.size == 1:
            return [array[None] for array in read(values[0])]
        return [np.stack(arrays)[index] for arrays in zip(*map(read, values), strict=True)]

    def apply(self, part: type[Part], change: Callable[[Part, Array], Array], tensor: Array) -> Array:
        """Pass each member's row of `tensor` through `change` with that member's value."""
        groups = list(self.groups(part))
        if len(groups) == 1:
            return change(groups[0][0], tensor)
        result = np.empty(tensor.shape, tensor.dtype)
        for value, members in groups:
            result[members] = change(value, tensor[members])
        return result


class Memo:
    """Remembers intermediate results between passes over one layer, up to a bounded size."""

    LIMIT = 200 * 2**20
    LARGE = 2**20  # these go first: a few units of a matrix are small, and as costly to read again as all of it

    def __init__(self) -> None:
        self._values: dict[Hashable, Any] = {}
        self._bytes = 0

    def get(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        value: Value | None = self._values.get(key)
        if value is None:
            value = compute()
            if self._bytes + _own_bytes(value) > self.LIMIT:
                self._make_room()
            self._values[key] = value
            self._bytes += _own_bytes(value)
        return value

    def _make_room(self) -> None:
        self._values = {key: value for key, value in self._values.items() if _bytes(value) < self.LARGE}
        self._bytes = sum(map(_own_bytes, self._values.values()))
        if self._bytes > self.LIMIT / 2:
            self._values, self._bytes = {}, 0


def _bytes(value: Any) -> int:
    return sum(getattr(item, "nbytes", 0) for item in value) if isinstance(value, tuple | list) else 0


def _own_bytes(value: Any) -> int:
    """Return the bytes that an entry adds. A list adds none, since it holds the arrays of other entries."""
    return _bytes(value) if isinstance(value, tuple) else 0
