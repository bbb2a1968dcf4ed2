"""Choices between a step's result and something else, row by row: with Where, or by multiplying with a mask."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from conformance.graphs.recognition.reading.curves import Curves
from conformance.graphs.recognition.reading.equations import TracedState
from conformance.graphs.recognition.reading.polynomials import Expansion, Polynomial
from conformance.graphs.recognition.reading.steps import Step
from conformance.graphs.recognition.reading.vectors import MismatchError, Vector, arrangements
from conformance.graphs.recognition.tracing.values import Elements, TracedValue
from conformance.reference.layer import Array


@dataclass(frozen=True, eq=False)
class Mask:
    """Says which rows of the batch take a step."""

    flags: Vector  # [rows, 1]
    is_inverted: bool  # a row is live where its flag is false

    @property
    def key(self) -> tuple[bytes, bool]:
        """A key that is equal for the same comparison of lengths, however often it is made."""
        if compared := self.as_lengths():
            return compared[0].key + str(compared[1]).encode(), False
        return self.flags.key, self.is_inverted

    def as_lengths(self) -> tuple[Vector, int] | None:
        """Return the lengths and the time, if a row is live where its length is above that time."""
        kind = self.flags.kind
        if kind not in ("Less", "LessOrEqual", "Greater", "GreaterOrEqual"):
            return None
        lengths, times = self.flags.inputs
        is_greater = kind.startswith("Greater")
        if lengths.known is not None:
            lengths, times, is_greater = times, lengths, not is_greater
        if times.known is None or np.ptp(times.known) or is_greater == self.is_inverted:
            return None
        time = float(times.known.flat[0])
        if lengths.source is None or lengths.source.dtype.kind not in "iu" or not time.is_integer():
            return None
        includes_time = kind.endswith("OrEqual") != self.is_inverted
        return lengths, int(time) - int(includes_time)


@dataclass(frozen=True, eq=False)
class MaskedChoice:
    """A choice by a mask: `result` is a step's result in the live rows, and `otherwise` in the rest."""

    result: Vector
    mask: Mask
    otherwise: TracedState


def find_choices(elements: Elements, curves: Curves, steps: Iterable[Step]) -> dict[bytes, list[MaskedChoice]]:
    """Return the masked choices, by the key of the new h or c that they choose."""
    chosen: dict[bytes, bytes] = {}  # what is some step's result in the live rows, and that result
    stops: set[bytes] = set()
    for step in steps:
        chosen |= {result.key: result.key for result in (step.new_h, step.new_c) if result is not None}
        stops |= {operand.vector.key for operand in step.operands}
        stops |= {state.key for state in (step.equations.c,) if isinstance(state, Vector)}
    stops |= chosen.keys()
    choices: dict[bytes, list[MaskedChoice]] = {}
    masks: dict[bytes, Mask] = {}
    flagged: set[TracedValue] = set()
    for value in elements.values:
        if value.is_known or not value.size:
            continue
        if value.dtype.kind == "b":
            flagged.add(value)
        if value.dtype.kind == "b" or value.role not in ("map", "move") or flagged.isdisjoint(value.parents):
            continue
        flagged.add(value)
        if value.role != "map" or not value.level:
            continue
        for vector in arrangements(elements, value):
            with suppress(MismatchError):
                flags, *branches = _branches(curves, vector, stops)
                for is_inverted, (taken, otherwise) in enumerate((branches, branches[::-1])):
                    mask = Mask(flags, bool(is_inverted))
                    if not isinstance(taken, Vector) or taken.key not in chosen:
                        continue
                    if masks.get(taken.key, mask).key != mask.key or _is_later(otherwise, taken, chosen):
                        continue
                    choices.setdefault(chosen[taken.key], []).append(MaskedChoice(vector, mask, otherwise))
                    chosen[vector.key], masks[vector.key] = chosen[taken.key], mask
                    if isinstance(otherwise, Vector):  # mask * h alone may be just the first half of a choice
                        stops.add(vector.key)
                    if vector.key in stops:
                        flagged.discard(value)
    return choices


def _is_later(otherwise: TracedState, taken: Vector, chosen: dict[bytes, bytes]) -> bool:
    """Return whether `otherwise` is the result of a later step.

    Of two steps' results, it is the newer that is taken.
    """
    return isinstance(otherwise, Vector) and otherwise.key in chosen and otherwise.numbers[0, 0] > taken.numbers[0, 0]


def _branches(curves: Curves, vector: Vector, stops: set[bytes]) -> tuple[Vector, TracedState, TracedState]:
    """Return the flags, and the result where they are true and where they are false."""
    branches: list[TracedState]
    if vector.kind == "Where":
        flags, *rest = vector.inputs
        branches = [branch if branch.known is None else branch.known for branch in rest]
        while flags.kind == "Not":
            flags, branches = flags.inputs[0], branches[::-1]
    else:
        expansion = Expansion(curves, 0, _Apart(stops, vector.key))
        whole = expansion.of(vector)
        found = [other for other in expansion.others.values() if other.source and other.source.dtype.kind == "b"]
        if len({Mask(flag, False).key for flag in found}) != 1:
            raise MismatchError
        flags, keys = found[0], {flag.key for flag in found}
        branches = [_when(whole, keys, is_true, expansion) for is_true in (True, False)]
    if flags.known is not None or (flags.numbers != flags.numbers[:, :1]).any():
        raise MismatchError
    return Vector(flags.elements, flags.holder, flags.positions[:, :1]), branches[0], branches[1]


@dataclass(frozen=True)
class _Apart:
    """A set without one of its members, at no cost."""

    keys: set[bytes]
    left_out: bytes

    def __contains__(self, key: object) -> bool:
        return key != self.left_out and key in self.keys


def _when(whole: Polynomial, flags: set[bytes], is_true: bool, expansion: Expansion) -> TracedState:
    rest: dict[tuple[bytes, ...], Array] = {}
    for monomial, coefficient in whole.items():
        if is_true or flags.isdisjoint(monomial):
            others = tuple(key for key in monomial if key not in flags)
            rest[others] = rest.get(others, 0) + coefficient
    rest = {monomial: coefficient for monomial, coefficient in rest.items() if np.any(coefficient)}
    if set(rest) <= {()}:
        return rest.get((), np.asarray(0.0))
    (monomial, coefficient), *more = rest.items()
    if more or len(monomial) != 1 or np.any(coefficient != 1) or monomial[0] not in expansion.others:
        raise MismatchError
    return expansion.others[monomial[0]]


def is_same(first: TracedState, second: TracedState) -> bool:
    if isinstance(first, Vector) and isinstance(second, Vector) and first.key == second.key:
        return True
    one, other = (state.settled if isinstance(state, Vector) else state for state in (first, second))
    return one is not None and other is not None and bool(np.allclose(one, other, rtol=1e-5, atol=1e-6))
