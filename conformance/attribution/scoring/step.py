"""Scoring hypotheses on a few rows and units of an observed Y, at a cost that hardly depends on the layer's size."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from conformance.attribution.problem import Problem
from conformance.attribution.scoring.hypotheses import ChangeFlags, Space
from conformance.attribution.scoring.scores import Scorer
from conformance.reference.arithmetic import EXACT
from conformance.reference.convention import Call, Equations, Inputs, Outputs, Stepping
from conformance.reference.forward import Fed, exchange_batch_and_time
from conformance.reference.layer import Array, Feed
from conformance.reference.population import Memo, Population
from conformance.reference.stages.axes import read_states, read_x, unwrite_state
from conformance.reference.stages.cells import resets_after
from conformance.reference.stages.recurrence import Steps, from_stack, recur
from conformance.reference.stages.schedule import FIRST, Schedule, schedule
from conformance.reference.work import count, loop_work, member_work

FIRST_STEPS = 4  # the first from the initial state, and a few in which R and the cell state count
_UNITS = 4  # three lively ones and the worst
_LIVELY_STEPS = 16  # spread over the sequence, to tell lively units from saturated ones
_WEIGHTS_IN_A_BATCH = 2**22  # that are read at once, where each member needs whole matrices
_WORK_OF_AN_INPUT = 0.012  # for gathering one value of x or h, for one hypothesis
_HIDING_STATES = {("call", "leaks_state", True), ("stepping", "reverse_start", "padding")}  # which Y then leaves out


class StepScorer(Scorer):
    """Scores a few rows and units of one layer, with each step started from the observed state.

    It covers the first few steps, or all of them, and then the padded steps and the final states as well.
    """

    def __init__(self, problem: Problem, space: Space, declared_errors: Array, all_steps: bool = False) -> None:
        assert problem.call is not None and problem.observed_states is not None  # noqa: PT018
        self._problem, self._all_steps = problem, all_steps
        self._node, self._layer, self._feed = problem.call
        self._Y, self._scale = problem.observed_states, problem.scales["Y"] or 1.0
        self._space, self._memo = space, Memo()
        layer, feed = self._layer, self._feed
        self._fed = Fed.of(layer, [feed])
        self._steps = feed.steps if all_steps else min(FIRST_STEPS, feed.steps)
        lengths = feed.row_lengths
        shortest = len(lengths) - 1 - np.where(lengths, lengths, np.inf)[::-1].argmin()
        rows = [lengths.argmax(), shortest]
        if all_steps:
            rows += [declared_errors.max(axis=(0, 1, 3)).argmax(), lengths.argmin()]
        self._rows = np.unique(rows)
        # Saturated units hide nearly everything, and a unit that is right as declared may hide a local fault.
        early = self._Y[:: max(1, feed.steps // _LIVELY_STEPS), :, self._rows]
        lively = np.argsort(-np.minimum(np.abs(early), np.abs(1 - np.abs(early))).mean(axis=(0, 1, 2)), kind="stable")
        self._units = np.unique([*lively[: _UNITS - 1], declared_errors.max(axis=(0, 1, 2)).argmax()])
        width = layer.input_size + layer.output_size
        units = layer.hidden_size if self._needs_all_units(Equations()) else len(self._units)
        positions = self._steps * len(self._rows)
        self._gathering_cost = layer.directions * _WORK_OF_AN_INPUT * positions * width
        self.cost = self._gathering_cost + layer.directions * member_work(layer, positions, units)
        self.setup = layer.directions * loop_work(self._steps, 0)
        self.most_rows = max(1, _WEIGHTS_IN_A_BATCH // (positions * width))
        self._hides_states = ChangeFlags(space, lambda change: not _HIDING_STATES.isdisjoint(change.settings))

    def cannot_judge(self, rows: Array) -> Array:
        return self._hides_states(rows)

    def _needs_all_units(self, equations: Equations) -> bool:
        layer = self._layer
        return layer.projection is not None or (layer.cell == "gru" and not resets_after(layer, equations))

    def compare(self, rows: Array) -> tuple[Array, Array]:
        layer = self._layer
        count(len(rows) * self._gathering_cost)
        entries = 2 * self._steps + 2 if self._all_steps else self._steps
        result = np.empty((2, len(rows), layer.directions, entries, len(self._rows), len(self._units)))
        for direction in range(layer.directions):
            population = self._space.population(rows, self._node, direction)
            for equations, chosen in population.groups(Equations):
                # A few members at a time where each needs whole matrices.
                whole = self._needs_all_units(equations)
                numbers = np.arange(len(rows))[chosen]
                size = max(1, _WEIGHTS_IN_A_BATCH // (layer.W[0].size + layer.R[0].size)) if whole else len(numbers)
                for start in range(0, len(numbers), size):
                    some = numbers[start : start + size]
                    result[:, some, direction] = self._compute(direction, population.take(some), equations, whole)
        computed, seen = result.reshape(2, len(rows), -1) / self._scale
        return np.where(np.isnan(computed) & ~np.isnan(seen), np.inf, computed - seen), seen

    def _compute(self, direction: int, members: Population, equations: Equations, whole: bool) -> tuple[Array, Array]:
        """Return what each member computes, and what was observed there: [K, entry, row, unit]."""
        x, h, c, *tables = self._table(members, (Call, Stepping, Inputs), direction, self._inputs)
        observed, seen = self._table(members, (Call, Stepping, Outputs), direction, self._observed)
        plan = Schedule(*tables)
        steps = Steps(x, plan.starts_from, plan.c_starts_from, h, c, observed)
        with np.errstate(all="ignore"):
            stacks = recur(
                self._layer, direction, members, equations, steps, EXACT, self._memo, None if whole else self._units
            )
        H, C = (stack[..., self._units] if whole else stack for stack in stacks)
        if not self._all_steps:
            return H[:, FIRST:], seen
        c_slots = plan.c_final if self._layer.cell == "lstm" else np.zeros_like(plan.c_final)
        final_c = from_stack(C, c_slots[:, None])
        entries = [H[:, FIRST:], from_stack(H, plan.shows), from_stack(H, plan.final[:, None]), final_c]
        return np.concatenate(entries, axis=1), seen

    def _table(
        self, members: Population, parts: Sequence[type], direction: int, read: Callable[..., tuple[Array, ...]]
    ) -> list[Array]:
        columns = [members.columns[part] for part in parts]
        sizes = [len(values) for values, _ in columns]
        combined = np.ravel_multi_index([chosen for _, chosen in columns], sizes)
        keys, index = np.unique(combined, return_inverse=True)
        found = []
        for numbers in np.transpose(np.unravel_index(keys, sizes)).tolist():
            values: list[Any] = [column[0][number] for column, number in zip(columns, numbers, strict=True)]
            found.append(self._memo.get((parts, direction, *numbers), lambda values=values: read(direction, *values)))  # type: ignore[misc]
        return [np.stack(arrays)[index] for arrays in zip(*found, strict=True)]

    def _window(self, direction: int, call: Call, stepping: Stepping) -> tuple[Array, Schedule]:
        """Return the scorer's rows, and the schedule of its steps."""

        def compute() -> tuple[Array, Schedule]:
            feed = self._view(call)[0]
            rows = self._rows % feed.batch
            plan = schedule(feed.rows(rows), self._layer.runs_backward(direction), stepping)
            kept = np.arange(self._steps)
            if self._steps <= feed.steps:
                return rows, Schedule(*(table[kept] if table.ndim == 2 else table for table in plan))
            plan = Schedule(*(table[kept % feed.steps] if table.ndim == 2 else table for table in plan))
            return rows, plan._replace(shown_at=np.where(kept[:, None] < feed.steps, plan.shown_at, -1))

        return self._memo.get((direction, call, stepping), compute)

    def _as_scored(self, call: Call, stepping: Stepping) -> tuple[Call, Stepping]:
        """Return the settings to score with: for a single row, batch for time becomes a state lost at every step.

        That row would otherwise be one step, which is too little to rank by.
        """
        if not call.batch_is_time or self._feed.batch > 1:
            return call, stepping
        afresh = replace(stepping, restart_every=1, restart_once=False, restarted="hc", restart_from_zero=True)
        return replace(call, batch_is_time=False), afresh if self._feed.steps > 1 else stepping

    def _view(self, call: Call) -> tuple[Feed, Fed, Array]:
        if call.batch_is_time:
            return *exchange_batch_and_time(self._feed, self._fed), self._Y.swapaxes(0, 2)
        return self._feed, self._fed, self._Y

    def _inputs(self, direction: int, call: Call, stepping: Stepping, reading: Inputs) -> tuple[Array, ...]:
        call, stepping = self._as_scored(call, stepping)
        fed = self._view(call)[1]
        rows, plan = self._window(direction, call, stepping)
        key = (call, reading.x_axes, reading.frames_late, reading.first_frame_copied)
        (X,) = self._memo.get(key, lambda: (read_x(reading, fed.X)[0],))
        h, c = read_states(reading, direction, fed.h, fed.c)
        return X[plan.reads, rows], h[0, rows], c[0, rows], *self._within_steps(call, plan)

    def _within_steps(self, call: Call, plan: Schedule) -> Schedule:
        """Return the schedule cut to the scorer's steps. With batch for time there may be more."""
        return Schedule(*(np.minimum(table, FIRST + self._steps - 1) for table in plan)) if call.batch_is_time else plan

    def _observed(self, direction: int, call: Call, stepping: Stepping, writing: Outputs) -> tuple[Array, ...]:
        """Return the state after each step, and the values to compare with, NaN where the outputs do not show them."""
        call, stepping = self._as_scored(call, stepping)
        rows, plan = self._window(direction, call, stepping)
        states = self._from_y(direction, call, writing, plan.shown_at, rows)
        seen = [states[..., self._units]]
        if self._all_steps:
            times = np.where(call.batch_is_time, -1, np.indices(plan.shows.shape)[0])
            seen.append(self._from_y(direction, call, writing, times, rows, self._units))
            # A final state that no step of Y shows comes from states that the scorer cannot see.
            unseen = call.batch_is_time or stepping.final == "running"
            names = ("Y_c", "Y_h") if writing.states_swapped else ("Y_h", "Y_c")
            for state, name in zip("hc", names, strict=True):
                final = self._problem.observed.get(name)
                if unseen or final is None or final.shape != self._fed.h.shape[1:]:
                    seen.append(np.full_like(seen[0][:1], np.nan))
                else:
                    seen.append(unwrite_state(writing, final[None], state)[:, direction][:, rows][..., self._units])
        # A state that Y does not show counts as zero here; what follows from it is then only a rough score.
        return np.nan_to_num(states), np.concatenate(seen)

    def _from_y(
        self, direction: int, call: Call, writing: Outputs, times: Array, rows: Array, units: Array | None = None
    ) -> Array:
        """Return what `unwrite_y` and then indexing would, but without copying all of Y. A time of -1 gives NaN."""
        Y = self._view(call)[2]
        side = Y.shape[1] - 1 - direction if writing.y_directions_swapped else direction
        if writing.y_axes is None:
            values = Y[times, side, rows][..., slice(None) if units is None else units]
        else:
            units = np.arange(Y.shape[3]) if units is None else units
            wanted = np.broadcast_arrays(np.maximum(times, 0)[..., None], side, rows[:, None], units)
            written, read = (["TDNH".index(axis) for axis in order] for order in writing.y_axes)
            offsets = np.ravel_multi_index([wanted[axis] for axis in written], [Y.shape[axis] for axis in written])
            found = np.unravel_index(offsets, [Y.shape[axis] for axis in read])
            values = Y[tuple(found[read.index(axis)] for axis in range(4))]
        return np.where((times < 0)[..., None] | (writing.merge != "apart"), np.nan, values)
