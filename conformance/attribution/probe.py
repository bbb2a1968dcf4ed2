"""Scoring hypotheses on a few steps, rows and units of an observed Y, at a cost that hardly depends on the size."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from conformance.attribution.hypotheses import Space
from conformance.attribution.problem import Problem
from conformance.reference.arithmetic import EXACT
from conformance.reference.axes import read_states, read_x
from conformance.reference.cells import resets_after
from conformance.reference.convention import Call, Equations, Inputs, Outputs, Stepping
from conformance.reference.forward import Fed, exchange_batch_and_time
from conformance.reference.layer import Array, Feed
from conformance.reference.population import Memo, Population
from conformance.reference.recurrence import Steps, recur
from conformance.reference.schedule import FIRST, schedule

STEPS, ROWS, UNITS = 4, 2, 4


class Probe:
    def __init__(self, problem: Problem, space: Space, declared_errors: Array) -> None:
        assert problem.call is not None and problem.guide is not None  # noqa: PT018
        self._node, self._layer, self._feed = problem.call
        self._Y, self._scale = problem.guide, problem.scales["Y"] or 1.0
        self._space, self._memo = space, Memo()
        layer, feed = self._layer, self._feed
        self._fed = Fed.of(layer, [feed])
        self._steps = min(STEPS, feed.steps)
        lengths = feed.row_lengths
        self._rows = np.array([lengths.argmax(), len(lengths) - 1 - np.where(lengths, lengths, np.inf)[::-1].argmin()])
        # Saturated units hide nearly everything, and a unit that is right as declared may hide a local fault.
        early = self._Y[:: max(1, feed.steps // 16), :, self._rows]
        lively = np.argsort(-np.minimum(np.abs(early), np.abs(1 - np.abs(early))).mean(axis=(0, 1, 2)), kind="stable")
        self._units = np.unique([*lively[: UNITS - 1], declared_errors.max(axis=(0, 1, 2)).argmax()])
        width = layer.input_size + layer.output_size
        units = layer.hidden_size if self._needs_all_units(Equations()) else len(self._units)
        self.cost = layer.directions * (6.0 + len(layer.gates) * units * (0.2 + 3e-3 * width))

    def _needs_all_units(self, equations: Equations) -> bool:
        layer = self._layer
        return layer.projection is not None or (layer.cell == "gru" and not resets_after(layer, equations))

    def residuals(self, rows: Array) -> Array:
        layer = self._layer
        result = np.full((len(rows), layer.directions, self._steps, ROWS, len(self._units)), np.nan)
        for direction in range(layer.directions):
            population = self._space.population(rows, self._node, direction)
            for equations, chosen in population.groups(Equations):
                # A few members at a time where each needs whole matrices.
                whole = self._needs_all_units(equations)
                numbers = np.arange(len(rows))[chosen]
                size = max(1, 2**22 // (layer.W[0].size + layer.R[0].size)) if whole else len(numbers)
                for start in range(0, len(numbers), size):
                    some = numbers[start : start + size]
                    result[some, direction] = self._score(direction, population.take(some), equations, whole)
        return result.reshape(len(rows), -1) / self._scale

    def _score(self, direction: int, members: Population, equations: Equations, whole: bool) -> Array:
        x, starts_from, h, c = self._table(members, (Call, Stepping, Inputs), direction, self._inputs)
        (observed,) = self._table(members, (Call, Stepping, Outputs), direction, self._observed)
        steps = Steps(x, starts_from, starts_from, h, c, observed)
        seen = observed[..., self._units]
        with np.errstate(all="ignore"):
            # A state that Y does not show counts as zero here; what follows from it is then only a rough score.
            steps = replace(steps, observed=np.nan_to_num(observed))
            units = None if whole else self._units
            H, _ = recur(self._layer, direction, members, equations, steps, EXACT, self._memo, units)
            difference = H[:, FIRST:][..., self._units if whole else slice(None)] - seen
        return np.asarray(np.where(np.isnan(difference) & ~np.isnan(seen), np.inf, difference))

    def _table(
        self, members: Population, parts: Sequence[type], direction: int, read: Callable[..., tuple[Array, ...]]
    ) -> list[Array]:
        columns = [members.columns[part] for part in parts]
        sizes = [len(values) for values, _ in columns]
        keys, index = np.unique(np.ravel_multi_index([each for _, each in columns], sizes), return_inverse=True)
        found = []
        for numbers in np.transpose(np.unravel_index(keys, sizes)).tolist():
            values: list[Any] = [column[0][number] for column, number in zip(columns, numbers, strict=True)]
            found.append(self._memo.get((parts, direction, *numbers), lambda values=values: read(direction, *values)))  # type: ignore[misc]
        return [np.stack(arrays)[index] for arrays in zip(*found, strict=True)]

    def _window(self, direction: int, call: Call, stepping: Stepping) -> tuple[Array, ...]:
        """The probe's rows, and for its steps what they read, start from and are shown at."""

        def compute() -> tuple[Array, ...]:
            feed = self._view(call)[0]
            rows = self._rows % feed.batch
            plan = schedule(feed.rows(rows), self._layer.runs_backward(direction), stepping)
            missing = ((0, max(0, self._steps - feed.steps)), (0, 0))
            reads, starts_from = (np.pad(each[: self._steps], missing) for each in (plan.reads, plan.starts_from))
            return rows, reads, starts_from, np.pad(plan.shown_at[: self._steps], missing, constant_values=-1)

        return self._memo.get((direction, call, stepping), compute)

    def _view(self, call: Call) -> tuple[Feed, Fed, Array]:
        if call.batch_is_time:
            return *exchange_batch_and_time(self._feed, self._fed), self._Y.swapaxes(0, 2)
        return self._feed, self._fed, self._Y

    def _inputs(self, direction: int, call: Call, stepping: Stepping, reading: Inputs) -> tuple[Array, ...]:
        fed = self._view(call)[1]
        rows, reads, starts_from, _ = self._window(direction, call, stepping)
        (X,) = self._memo.get((call, reading.x_axes), lambda: (read_x(reading, fed.X)[0],))
        h, c = read_states(reading, direction, fed.h, fed.c)
        return X[reads, rows], starts_from, h[0, rows], c[0, rows]

    def _observed(self, direction: int, call: Call, stepping: Stepping, writing: Outputs) -> tuple[Array, ...]:
        """As `unwrite_y` and then indexing would give, but without copying all of Y."""
        Y = self._view(call)[2]
        rows, _, _, shown_at = self._window(direction, call, stepping)
        side = Y.shape[1] - 1 - direction if writing.y_directions_swapped else direction
        wanted = np.broadcast_arrays(np.maximum(shown_at, 0)[..., None], side, rows[:, None], np.arange(Y.shape[3]))
        if writing.y_axes is not None:
            written, read = (["TDNH".index(axis) for axis in order] for order in writing.y_axes)
            offsets = np.ravel_multi_index([wanted[axis] for axis in written], [Y.shape[axis] for axis in written])
            found = np.unravel_index(offsets, [Y.shape[axis] for axis in read])
            wanted = tuple(found[read.index(axis)] for axis in range(4))
        unknown = (shown_at < 0)[..., None] | (writing.merge != "apart")
        return (np.where(unknown, np.nan, Y[tuple(wanted)]),)
