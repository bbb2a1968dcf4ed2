"""Fits the constant in a change, such as a forget bias or a scale, beside other changes.

Dozens of fits advance together, as one batch for the scorer. One at a time, each of their steps would cost a batch.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from conformance.attribution.limits import current_limits
from conformance.attribution.scoring.hypotheses import Hypothesis, Space, as_hypothesis, as_rows
from conformance.attribution.scoring.scores import Scoreboard
from conformance.causes.change import Change, Constant
from conformance.reference.layer import Array

SCORES_OF_A_FIT = 16  # about
_STEPS = 8  # Gauss-Newton needs three or four from a fair start
_NUDGE = 1e-3  # for the slope: far above rounding, and the gate is still linear
_LONGEST_STEP = 1.5  # beyond which a gate saturates, and the slope misleads
_ACROSS, _BACK = 0.007, 0.25  # steps where there is no slope
_DONE = 1e-4  # a step below the digits that are stated
_UNDER_WAY = 0.2  # a step so long that the error it leaves says nothing yet
_HELPS = 0.9  # of the error without it, that a fitted constant may leave: any constant absorbs a little
_HOPE = 0.7  # of the error, that a step may be expected to leave; with more, the constant is not the only fault


class _Start(NamedTuple):
    others: Hypothesis
    change: Change
    constant: Constant


class ConstantFitter:
    """Gauss-Newton from the best of a constant's starting values. Each is fitted once beside the same changes."""

    def __init__(self, space: Space, board: Scoreboard, near: float, has_slopes: bool) -> None:
        """`has_slopes` is false where weights are rounded after they are scaled. Round numbers are then tried too."""
        self._space, self._board, self._near, self._has_slopes = space, board, near, has_slopes
        self._done: set[tuple[object, ...]] = set()

    def fitted(self, rows: Array, most: int) -> Array | None:
        """Fit the first rows that have a constant and were not fitted yet, and return those that this helps.

        None says that there was nothing left to fit.
        """
        starts = self._starts(rows, most) if self._space.has_room else []
        if not starts:
            return None
        return self._fitted(starts)

    def refitted(self, hypothesis: Hypothesis) -> Array:
        """Return the hypothesis with its constant fitted again from where it is, as a fit may have stopped short."""
        start = self._start_of(hypothesis)
        if start is None or not start.change.fitted or not self._space.has_room:
            return as_rows([])
        return self._fitted([start._replace(constant=replace(start.constant, starts=()))])

    def _fitted(self, starts: list[_Start]) -> Array:
        values, left = self._fit(starts, self._best_starting_values(starts))
        helps = left < _HELPS * np.array([self._rms_without_a_fit(start) for start in starts])
        starts, values = list(compress(starts, helps)), values[helps]
        if self._has_slopes or not starts:
            return self._rows(starts, values)
        choices = [[value, *start.constant.plain_values(value)] for start, value in zip(starts, values, strict=True)]
        return self._rows(_repeated(starts, choices), np.concatenate(choices))

    def _rms_without_a_fit(self, start: _Start) -> float:
        """Return the least error without the constant, or with the usual value that it started from."""
        rows = [start.others]
        if not start.change.fitted:
            rows.append(tuple(sorted((*start.others, self._space.add(start.change)))))
        rows_scored = as_rows(rows)[self._board.is_scored(as_rows(rows))]
        return float(self._board.score(rows_scored).rms.min(initial=np.inf))

    def _starts(self, rows: Array, most: int) -> list[_Start]:
        starts: list[_Start] = []
        for start in filter(None, map(self._start_of, map(as_hypothesis, rows))):
            key = (start.others, start.constant.name, start.change.nodes, start.change.direction)
            if key not in self._done and len(starts) < most:
                self._done.add(key)
                starts.append(start)
        return starts

    def _start_of(self, hypothesis: Hypothesis) -> _Start | None:
        changes = dict(zip(hypothesis, self._space[hypothesis], strict=True))
        with_constant = [number for number, change in changes.items() if change.constant]
        # Of two constants, the one with a usual value, such as a forget bias of 1, keeps it.
        free = [number for number in with_constant if changes[number].fitted] or with_constant
        if len(free) != 1:
            return None
        change = changes[free[0]]
        assert change.constant is not None
        return _Start(tuple(number for number in hypothesis if number != free[0]), change, change.constant)

    def _best_starting_values(self, starts: list[_Start]) -> Array:
        choices = [list({start.constant.value, *start.constant.starts}) for start in starts]
        sizes = np.linalg.norm(self._residuals(_repeated(starts, choices), np.concatenate(choices)), axis=1)
        by_start = np.split(sizes, np.cumsum([len(values) for values in choices])[:-1])
        return np.array([values[part.argmin()] for values, part in zip(choices, by_start, strict=True)])

    def _fit(self, starts: list[_Start], values: Array) -> tuple[Array, Array]:
        """Return the fitted values, and the rms of the error that each is expected to leave."""
        going, last_moves, rms = np.arange(len(starts)), np.zeros(len(starts)), np.zeros(len(starts))
        for _ in range(_STEPS):
            if not len(going) or current_limits().is_over():
                break
            both = np.concatenate([values[going], values[going] + _NUDGE])
            here, there = np.split(self._residuals([starts[at] for at in going] * 2, both), 2)
            slope, last = (there - here) / _NUDGE, last_moves[going]
            move = -(slope * here).sum(axis=1) / ((slope * slope).sum(axis=1) + np.finfo(float).tiny)
            # A step back is at most half as long, or a saturating gate would send the fit to and fro.
            longest = np.where(move * last < 0, np.abs(last) / 2, _LONGEST_STEP)
            # The factors nearest to 1 all compute the same, and have to be crossed. A fit that starts with no slope
            # has saturated or clipped its gate, and the truth may lie just before that.
            on_the_flat = np.where(last, _ACROSS * np.sign(last), -_BACK * np.sign(values[going]))
            move = np.where(slope.any(axis=1), np.clip(move, -longest, longest), on_the_flat)
            values[going] += move
            last_moves[going] = move
            left, before = np.linalg.norm([here + slope * move[:, None], here], axis=2)
            rms[going] = left / np.sqrt(here.shape[1])
            has_hope = (left < _HOPE * before) | (np.abs(move) > _UNDER_WAY) | (np.abs(here).max(axis=1) < self._near)
            going = going[has_hope & (np.abs(move) > _DONE)]
        return values, rms

    def _residuals(self, starts: Sequence[_Start], values: Array) -> Array:
        return self._board.residuals(self._rows(starts, values))

    def _rows(self, starts: Sequence[_Start], values: Array) -> Array:
        return as_rows(
            tuple(sorted((*start.others, self._space.add(start.change.with_constant(value)))))
            for start, value in zip(starts, values.tolist(), strict=True)
        )


def _repeated(starts: list[_Start], choices: list[list[float]]) -> list[_Start]:
    return [start for start, values in zip(starts, choices, strict=True) for _ in values]
