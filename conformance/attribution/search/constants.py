"""Fitting the constants in changes, such as a forget bias or a scale."""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np

from conformance.attribution import tuning
from conformance.attribution.effort import current_effort
from conformance.attribution.search.hypotheses import Hypothesis, Space, as_hypothesis, as_rows
from conformance.attribution.search.scores import NO_SCORES, Stage
from conformance.attribution.trial import Trial
from conformance.causes import Change, changes_for
from conformance.causes.change import Constant
from conformance.causes.layer.weights import forget_constant
from conformance.reference.layer import Array
from conformance.reference.program import LayerCall
from conformance.reference.tolerance import largest_error

Start = tuple[Hypothesis, Change]  # the other changes, and the one whose constant is fitted


class ConstantFitter:
    """Gauss-Newton from the best point of a coarse grid. Each constant is fitted once beside the same changes."""

    def __init__(self, space: Space, stage: Stage, near: float, calls: Sequence[LayerCall]) -> None:
        self._space, self._stage, self._near = space, stage, near
        self._done: set[tuple[object, ...]] = set()
        self._refitted_at = np.inf
        self._calls = {call.node: call for call in calls}

    def refined(self, size: int) -> Array:
        """The leading hypotheses of this size that have a constant, with a better value for it."""
        scores = (self._stage.contenders() if size > 1 else self._stage.scores).of_size(size)
        leaders = scores.rows[np.argsort(scores.rms)]
        # Until a single change fits, each constant gets its turn: a start far behind the leaders may lead to a fit.
        if size > 1 or (scores.largest <= tuning.AS_GOOD_AS_EXACT * self._near).any():
            return self._fitted(self._starts(leaders[: tuning.FITTED_LEADERS], tuning.FITTED_AT_ONCE))
        return self._fitted(self._starts(leaders, tuning.FITTED_LEADERS))

    def the_other_singles(self) -> Array:
        """Every constant that has not had its turn alone, whatever the budget."""
        scores, budget = self._stage.scores.of_size(1), self._stage.budget
        self._stage.budget = np.inf
        rows = self._fitted(self._starts(scores.rows, len(scores)))
        self._stage.budget = budget
        return rows

    def beside(self, parent: Hypothesis) -> Array:
        """`parent` with each constant in turn, since a small one would never lead from its listed values."""
        if any(change.fitted for change in self._space[parent]):
            return NO_SCORES.rows
        is_fitted = [change.fitted for change in self._space.changes[1 : self._space.size + 1]]
        rows = self._space.extensions(parent, np.where(is_fitted, np.inf, -np.inf))
        return self.fitted_in(rows)

    def fitted_in(self, rows: Array) -> Array:
        return self._fitted(self._starts(rows, tuning.FITTED_LEADERS))

    def refitted(self) -> Array:
        """The best pair with a constant, fitted again from where it is, for as long as that helps.

        A fit may stop short, or make up for a partner that only stands in for another of its kind. So those get a turn.
        """
        space, scores = self._space, self._stage.scores
        is_fitted = np.array([change.fitted and change.constant is not None for change in space.changes])
        pairs = scores.where((scores.sizes == 2) & (is_fitted[scores.rows].sum(axis=1) == 1))
        to_beat = min(scores.where(scores.sizes < 2).rms.min(initial=np.inf), self._refitted_at)
        if not pairs.rms.min(initial=np.inf) < tuning.REFITTED * to_beat:
            return NO_SCORES.rows
        self._refitted_at = pairs.rms.min()
        partner, free = sorted(as_hypothesis(pairs.rows[pairs.rms.argmin()]), key=is_fitted.__getitem__)
        own = space.changes[partner]
        alike = [
            number
            for number, each in enumerate(space.changes[: space.size + 1])
            if (each.kind, each.nodes, each.direction) == (own.kind, own.nodes, own.direction) and not each.fitted
        ]
        partners = [each for each in dict.fromkeys([partner, *alike]) if space.are_compatible(each, free)]
        starts: list[Start] = [((each,), space.changes[free]) for each in partners[: tuning.FITTED_LEADERS]]
        return self._fitted(starts, np.full(len(starts), _constant(space.changes[free]).value))

    def _starts(self, rows: Array, most: int) -> list[Start]:
        space = self._space
        starts: list[Start] = []
        is_constant = np.array([change.constant is not None for change in space.changes])
        is_fitted = np.array([change.fitted for change in space.changes])
        # Of two constants, the one with a usual value, such as a forget bias of 1, keeps it.
        is_free = np.where(is_fitted[rows].any(axis=1, keepdims=True), is_fitted[rows], True) & is_constant[rows]
        has_one = is_free.sum(axis=1) == 1
        for row, free in zip(rows[has_one], is_free[has_one], strict=True):
            rest, change = as_hypothesis(row[~free]), space.changes[row[free][0]]
            key = (rest, _constant(change).name, change.nodes, change.direction)
            if key not in self._done and len(starts) < most:
                self._done.add(key)
                starts.append((rest, change))
        return starts

    def _fitted(self, starts: list[Start], values: Array | None = None) -> Array:
        if not starts or not self._may_go_on():
            return NO_SCORES.rows
        if values is None:
            values = self._best_of_grids(starts)
        going, last_moves = np.arange(len(starts)), np.zeros(len(starts))
        for _ in range(tuning.FITTING_STEPS):
            if not len(going) or not self._may_go_on():
                break
            own = [starts[at] for at in going]
            both = np.concatenate([values[going], values[going] + tuning.FITTING_NUDGE])
            here, there = np.split(self._residuals(own * 2, both), 2)
            slope = (there - here) / tuning.FITTING_NUDGE
            move = -(slope * here).sum(axis=1) / ((slope * slope).sum(axis=1) + np.finfo(float).tiny)
            # A step back is at most half as long, or a saturating gate would send the fit to and fro.
            reach = np.where(move * last_moves[going] < 0, np.abs(last_moves[going]) / 2, tuning.FITTING_REACH)
            move = np.clip(move, -reach, reach)
            # A factor is kept away from 1, which leaves a flat stretch to be crossed.
            across = tuning.FITTING_ACROSS * np.sign(last_moves[going])
            # One that starts on the flat has saturated or clipped its gate, and the truth may lie just before that.
            back = -tuning.FITTING_BACK * np.sign(values[going])
            move = np.where(slope.any(axis=1), move, np.where(last_moves[going], across, back))
            values[going] += move
            last_moves[going] = move
            left, before = np.linalg.norm([here + slope * move[:, None], here], axis=2)
            has_hope = (left < tuning.FITTING_HOPE * before) | (np.abs(move) > tuning.FITTING_UNDER_WAY)
            has_hope |= np.abs(here).max(axis=1) < self._near
            going = going[has_hope & (np.abs(move) > tuning.FITTING_DONE)]
        if any(call.layer.rounded for call in self._calls.values()):
            return self._at_plain_values(starts, values)
        return self._rows(starts, values)

    def _at_plain_values(self, starts: list[Start], values: Array) -> Array:
        """Return rows with round numbers too: weights that are rounded afterwards leave a fit no slope."""
        choices = [
            [value, *_constant(change).plain_values(value)] for (_, change), value in zip(starts, values, strict=True)
        ]
        repeated = [start for start, near in zip(starts, choices, strict=True) for _ in near]
        return self._rows(repeated, np.concatenate(choices))

    def _may_go_on(self) -> bool:
        return not self._stage.is_spent and not current_effort().is_over()

    @cached_property
    def _grids(self) -> dict[str, list[float]]:
        """For each constant: the values that its cause lists, and points between those that lie near each other."""
        listed: dict[str, set[float]] = {}
        for _, layer, feed in self._calls.values():
            for change in changes_for(layer, feed):
                if change.constant is not None:
                    listed.setdefault(change.constant.name, set()).add(change.constant.value)
        grids = {name: sorted(values) for name, values in listed.items()}
        for grid in grids.values():
            for low, high in pairwise(grid.copy()):
                if high - low <= tuning.FITTING_REACH:
                    grid += np.linspace(low, high, tuning.FITTING_PARTS + 1)[1:-1].tolist()
        return grids

    def _best_of_grids(self, starts: list[Start]) -> Array:
        constants = [_constant(change) for _, change in starts]
        grids = [np.unique([each.value, *each.further_starts, *self._grids.get(each.name, [])]) for each in constants]
        repeated = [start for start, grid in zip(starts, grids, strict=True) for _ in grid]
        errors = np.linalg.norm(self._residuals(repeated, np.concatenate(grids)), axis=1)
        parts = np.split(errors, np.cumsum([len(grid) for grid in grids])[:-1])
        return np.array([grid[part.argmin()] for grid, part in zip(grids, parts, strict=True)])

    def _residuals(self, starts: Sequence[Start], values: Array) -> Array:
        rows, screen = self._rows(starts, values), self._stage.screen
        self._stage.budget -= screen.cost_of_batch(rows)
        return np.asarray(np.clip(np.nan_to_num(screen.compare(rows)[0]), -tuning.WORST, tuning.WORST))

    def _rows(self, starts: Sequence[Start], values: Array) -> Array:
        hypotheses = []
        for (rest, start), value in zip(starts, values.tolist(), strict=True):
            hypotheses.append(tuple(sorted((*rest, self._space.add(start.with_constant(value))))))
        return as_rows(hypotheses)


def _constant(change: Change) -> Constant:
    assert change.constant is not None
    return change.constant


def _is_forget_bias(change: Change) -> bool:
    return change.constant is not None and change.constant.change_at is forget_constant


def with_sizes_left_open(trial: Trial) -> tuple[Change, ...]:
    """The trial's changes, each constant stated no more exactly than the data show it."""
    return tuple(_sized(trial, at) if _is_forget_bias(change) else change for at, change in enumerate(trial.changes))


def _sized(trial: Trial, at: int) -> Change:
    change = trial.changes[at]
    value = _constant(change).value
    changed = change.but(settings=forget_constant((1 + tuning.SIZING_NUDGE) * value).settings)
    larger = Trial(trial.problem, [*trial.changes[:at], changed, *trial.changes[at + 1 :]])
    if larger.error <= tuning.SIZING_TIE * trial.error + trial.floor / 4:
        words = "A constant is added to the forget gate. The gate is then saturated or clipped, so these data"
        return change.but(
            label="forget+unknown" if value > 0 else "forget-unknown",
            summary=f"{words} do not show its size: {value:.3g} is one value that fits.",
            remedy="Look for a constant on the other side's forget gate, and add it to the bias.",
        )
    doubt = tuning.SIZING_NUDGE * abs(value) * _room(trial, larger)
    if doubt < tuning.SIZING_EXACT * abs(value):
        return change
    return change.but(summary=f"{change.summary} These data give its size to within {doubt:.2g}.")


def _room(fit: Trial, moved: Trial) -> float:
    """How far the truth may lie from `fit`, in steps the size of the one to `moved`."""
    rooms = []
    for name, errors in fit.errors.items():
        if step := largest_error(moved.outputs[name], fit.outputs[name]):
            residual = max(float(errors.max()), fit.problem.precision.unit * fit.scales[name] / 2)
            rooms.append(tuning.SIZING_MARGIN * residual / step)
    return min(rooms, default=np.inf)
