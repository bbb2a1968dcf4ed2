"""What a trace knows of a tensor.

A tensor that is computed, fed or stored is a *source*, and each of its elements has a number of its own. A tensor that
only rearranges others holds their numbers. So an element is the same element however it was split, joined or turned.
"""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from math import prod
from typing import Any, Literal

import numpy as np
import onnx

from conformance.graphs.recognition.tracing.operator_kinds import Operator
from conformance.reference.layer import Array

Path = tuple[tuple[int, str], ...]  # to a subgraph: the position of each node on the way, and its attribute
Role = Literal["port", "constant", "move", "map", "product", "other"]
Shape = tuple[int, ...]


@dataclass(eq=False)
class Scope:
    """One pass through one graph. A loop's body has a scope for each iteration."""

    graph: onnx.GraphProto
    path: Path = ()
    outer: "Scope | None" = None
    owner: Operator | None = None  # the If, Loop or Scan
    is_iteration: bool = False
    is_sealed: bool = False  # it stands for every iteration, so it sees nothing of how its inputs were made
    names: "dict[str, TracedValue]" = field(default_factory=dict)
    inputs: "list[TracedValue]" = field(default_factory=list)
    outputs: "list[TracedValue]" = field(default_factory=list)

    @property
    def frame(self) -> "Scope":
        """The nearest iteration around this scope, or else the top graph."""
        return self if self.is_iteration or self.outer is None else self.outer.frame

    def sees(self, other: "Scope") -> bool:
        return other is self or (self.outer is not None and self.outer.sees(other))


@dataclass(eq=False)
class TracedValue:
    """One tensor of a trace."""

    name: str
    scope: Scope
    role: Role
    shape: Shape | None  # None if it could not be told
    dtype: np.dtype[Any]
    operator: Operator | None = None
    inputs: "Sequence[TracedValue | None]" = ()
    parents: "Sequence[TracedValue]" = ()  # the values whose elements it depends on
    compute: Callable[[], Array] | None = None  # for one that depends on no input's values, though maybe on its shape
    arrange: Callable[[], Array] | None = None  # for a move: gives its numbers
    items: "list[TracedValue] | None" = None  # for one of ONNX's sequences
    start: int = 0  # a source's first number
    order: int = 0  # in the trace
    level: int = 0  # the most products on any way from an input

    @property
    def size(self) -> int:
        return prod(self.shape or ())

    @property
    def is_known(self) -> bool:
        return self.compute is not None

    @cached_property
    def array(self) -> Array:
        assert self.compute is not None
        return np.asarray(self.compute())

    @cached_property
    def scalar(self) -> float | None:
        """The number that all its elements are known to be."""
        if not self.is_known or not self.size or (self.array != self.array.flat[0]).any():
            return None
        return float(self.array.flat[0])

    @cached_property
    def numbers(self) -> Array:
        if self.arrange is not None:
            return np.asarray(self.arrange())
        return np.arange(self.start, self.start + self.size).reshape(self.shape or ())


class Elements:
    """Every value of a trace, in order, and the source of each element."""

    def __init__(self) -> None:
        self.values: list[TracedValue] = []
        self._sources: list[TracedValue] = []
        self._starts: list[int] = []
        self._next, self._orders = 0, count()

    def add(self, value: TracedValue) -> TracedValue:
        value.order = next(self._orders)
        value.level = max((parent.level for parent in value.parents), default=0)
        if value.role == "product" and not value.is_known:
            value.level += 1
        self.values.append(value)
        if value.role != "move":
            value.start = self._next
            self._next += value.size + 1  # the gap keeps two sources' numbers from looking like one run
            self._sources.append(value)
            self._starts.append(value.start)
        return value

    def source_of(self, number: int) -> TracedValue:
        return self._sources[bisect_right(self._starts, number) - 1]

    def sources_of(self, numbers: Array) -> list[TracedValue]:
        sources, left = [], np.unique(numbers)
        while left.size:
            sources.append(self.source_of(int(left[0])))
            left = left[np.searchsorted(left, sources[-1].start + sources[-1].size) :]
        return sources

    def sole_source(self, numbers: Array) -> TracedValue | None:
        source = self.source_of(int(numbers.min()))
        return source if numbers.max() < source.start + source.size else None

    def runs(self, row: Array) -> list[slice]:
        """Return the stretches of a row that each come from one source."""
        runs, start = [], 0
        while start < len(row):
            source = self.source_of(int(row[start]))
            outside = (row[start:] < source.start) | (row[start:] >= source.start + source.size)
            stop = start + int(outside.argmax()) if outside.any() else len(row)
            runs.append(slice(start, stop))
            start = stop
        return runs
