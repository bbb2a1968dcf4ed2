"""What those operators share: rows of tokens, and a state that each row carries."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from math import prod
from typing import ClassVar

import numpy as np

from conformance.reference.arithmetic import EXACT, Arithmetic
from conformance.reference.layer import Array, Tensors
from conformance.reference.work import count

_WORK_OF_A_ROW, _WORK_OF_A_VALUE = 80, 3e-3  # the second for each value of the state, at each token


@dataclass(frozen=True, eq=False)
class Rows:
    """An operator's inputs. The rows of a batch lie end to end, as packed samples do."""

    tokens: Tensors  # each has the tokens as its first axis
    starts: Sequence[int]  # each row's first token, and then the number of tokens
    past: Array | None = None  # each row's state, as its node holds it
    weights: Tensors = field(default_factory=dict)
    wants_states: bool = False  # after every token

    @property
    def count(self) -> int:
        return len(self.starts) - 1

    @property
    def steps(self) -> int:
        """The length of the longest row."""
        return int(max(np.diff(self.starts), default=0))


@dataclass(frozen=True, kw_only=True)
class RecurrentOperator(ABC):
    """An operator that carries a state along each row.

    An instance is a convention: its fields say how it computes. A node's attributes give some of them their values,
    and a cause gives one of them another.
    """

    work_of_a_step: ClassVar[float] = 0.0  # for an operator that loops over its tokens in Python

    # Whether the state's last two axes lie the other way round in memory, as it comes in and as it goes out.
    transposes_past: bool = False
    transposes_present: bool = False
    ignores_past: bool = False
    returns_past: bool = False  # in place of the last state
    leaks: bool = False  # each row starts where the one before it ended
    chunk: int = 0  # every so many tokens, the state is lost
    restarts_chunks: bool = False  # and a chunk starts from the row's first state, not from zeros

    @abstractmethod
    def shapes(self, rows: Rows) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """Return the shape of one row's state, and that of one token's output."""

    @abstractmethod
    def advance(self, tokens: Tensors, rows: Rows, state: Array, arithmetic: Arithmetic) -> tuple[Array, list[Array]]:
        """Return the outputs of some tokens of a row, and the state after the last, or after each if that is wanted."""

    def work(self, rows: Rows, steps: int | None = None) -> float:
        """Return the work of a call, as `reference.work` counts it."""
        tokens = rows.starts[-1] if steps is None else min(rows.starts[-1], rows.count * steps)
        return _WORK_OF_A_ROW * rows.count + tokens * (
            self.work_of_a_step + _WORK_OF_A_VALUE * prod(self.shapes(rows)[0])
        )

    def __call__(self, rows: Rows, arithmetic: Arithmetic = EXACT, steps: int | None = None) -> Tensors:
        """Return the `output`, the `present` state of each row, and the `states` after each token if they are wanted.

        With `steps`, only so many tokens of each row are computed, and what depends on later ones is NaN.
        """
        count(self.work(rows, steps))
        state_shape, output_shape = self.shapes(rows)
        total, zeros = rows.starts[-1], np.zeros(state_shape)
        output, present = np.full((total, *output_shape), np.nan), np.zeros((rows.count, *state_shape))
        states = np.full((total * rows.wants_states, *state_shape), np.nan)
        state = zeros
        for row, (start, end) in enumerate(pairwise(rows.starts)):
            first = state if self.leaks and row else self._past(rows, row, zeros)
            state, stop = first, end if steps is None else min(end, start + steps)
            for at in range(start, stop, self.chunk or max(stop - start, 1)):
                part = slice(at, min(at + (self.chunk or total), stop))
                tokens = {name: tensor[part] for name, tensor in rows.tokens.items()}
                before = first if at == start or self.restarts_chunks else zeros
                output[part], after = self.advance(tokens, rows, before, arithmetic)
                state = after[-1]
                if rows.wants_states:
                    states[part] = after
            if stop < end:
                state = np.full(state_shape, np.nan)
            present[row] = first if self.returns_past else state
        if self.transposes_present:
            present, states = present.swapaxes(-1, -2), states.swapaxes(-1, -2)
        return {"output": output, "present": present} | ({"states": states} if rows.wants_states else {})

    def _past(self, rows: Rows, row: int, zeros: Array) -> Array:
        if rows.past is None or self.ignores_past:
            return zeros
        past = np.asarray(rows.past[row], np.float64)
        if self.transposes_past:
            return past.reshape(zeros.swapaxes(-1, -2).shape).swapaxes(-1, -2)
        return past.reshape(zeros.shape)


def sigmoid(values: Array) -> Array:
    return np.asarray(np.exp(-np.logaddexp(0, -values)))
