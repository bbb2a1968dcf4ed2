"""The parts of a program that lie outside its RNN, GRU and LSTM calls, and running it with some of them changed.

Those parts are stored tensors, ordinary nodes and `RecurrentOperator`s. They lie deep inside a program, under edits and
streams that know nothing of them. So a `Variation` is not passed down: it is in force while the program runs.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from conformance.reference.arithmetic import EXACT, Arithmetic
from conformance.reference.layer import Array, Tensors
from conformance.reference.operators.base import RecurrentOperator, Rows

Role = Literal["term", "factor", "other"]  # it is added, or it multiplies element by element, or neither


class StoredTensor(NamedTuple):
    """A floating-point tensor that the program holds."""

    name: str
    values: Array
    role: Role
    user: str = ""  # the first node that takes it
    copies: tuple[str, ...] = ()  # further names of the same constant, as an unrolled cell has one in each step
    complements: tuple[str, ...] = ()  # those of 1 minus it, which an exporter has computed from it
    is_conditional: bool = False  # it is used in a branch, which these inputs may not take


class OperatorCall(NamedTuple):
    node: str
    operator: RecurrentOperator
    rows: Rows
    normalisers: Mapping[str, str]  # for "query" and "key", the output of the node that normalises it beforehand


@dataclass
class Parts:
    """What a run of a program has met."""

    tensors: dict[str, StoredTensor] = field(default_factory=dict)
    operators: dict[str, OperatorCall] = field(default_factory=dict)  # each node's last call
    splits: set[tuple[int, ...]] = field(default_factory=set)  # the sizes of the blocks that some axis is cut into
    runs: int = 0  # of a graph

    def __bool__(self) -> bool:
        return bool(self.tensors or self.operators)


@dataclass(frozen=True, eq=False)
class Variation:
    """How the parts of a program differ from what it declares."""

    stored: Tensors = field(default_factory=dict)  # in place of the tensors of these names
    conventions: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # by node, fields of its operator
    skipped: frozenset[str] = frozenset()  # normalisers, by their outputs
    arithmetic: Arithmetic = EXACT
    steps: int | None = None  # of each row, after which an operator gives NaN
    parts: Parts | None = None  # is filled in as the program runs

    @property
    def reaches_operators(self) -> bool:
        return bool(self.conventions or self.steps or self.parts is not None or self.arithmetic is not EXACT)

    def on_top_of(self, other: "Variation") -> "Variation":
        """Return both variations as one."""
        conventions = {node: {**other.conventions.get(node, {}), **fields} for node, fields in self.conventions.items()}
        return Variation(
            other.stored | self.stored,
            {**other.conventions, **conventions},
            other.skipped | self.skipped,
            other.arithmetic if self.arithmetic is EXACT else self.arithmetic,
            self.steps or other.steps,
            other.parts if self.parts is None else self.parts,
        )


_NONE = Variation()
_CURRENT = ContextVar("variation", default=_NONE)


def current() -> Variation:
    return _CURRENT.get()


@contextmanager
def in_force(variation: Variation) -> Iterator[None]:
    """Add a variation to the current one, for whatever runs meanwhile."""
    token = _CURRENT.set(variation.on_top_of(current()))
    try:
        yield
    finally:
        _CURRENT.reset(token)


def call_operator(
    node: str, operator: RecurrentOperator, rows: Rows, normalisers: Mapping[str, str] | None = None
) -> Tensors:
    """Return an operator's outputs under the current variation."""
    variation = current()
    if variation.parts is not None:
        variation.parts.operators[node] = OperatorCall(node, operator, rows, normalisers or {})
    return replace(operator, **variation.conventions.get(node, {}))(rows, variation.arithmetic, variation.steps)
