"""Finding the smallest sets of changes that fit.

Every single change is scored. The best are extended by every other change, and so on, in a beam that widens until
something fits or the budget is spent. Scores only steer the search: a `Trial` decides whether a hypothesis fits.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from conformance.attribution.hypotheses import WIDTH, Hypothesis, Space, as_hypothesis, as_rows, keys_of
from conformance.attribution.problem import Problem
from conformance.attribution.replay import Screen, in_batches
from conformance.attribution.trial import Trial
from conformance.attribution.vocabulary.weights import forget_constant
from conformance.reference.layer import Array

_WIDTHS = (2, 6, 18, 54, 160)
_MOST_TRIALS = 60  # in one round
_WORST = 1e3  # a residual that is larger, or not finite, counts as this


@dataclass(frozen=True)
class Scores:
    rows: Array
    rms: Array
    typical: Array  # the geometric mean, which rewards being exactly right in places
    largest: Array

    def __add__(self, other: "Scores") -> "Scores":
        return Scores(*(np.concatenate(pair) for pair in zip(vars(self).values(), vars(other).values(), strict=True)))

    def where(self, chosen: Array) -> "Scores":
        return Scores(*(column[chosen] for column in vars(self).values()))

    def of_size(self, size: int) -> "Scores":
        return self.where(np.count_nonzero(self.rows, axis=1) == size)


_NONE = Scores(as_rows([]), np.zeros(0), np.zeros(0), np.zeros(0))


class Stage:
    """One screen, with what it has scored and what it may still spend."""

    def __init__(self, screen: Screen, budget: float, noise: float) -> None:
        self.screen, self.budget, self._noise = screen, budget, noise
        self.scores = _NONE
        self.cut_short = False

    def score(self, rows: Array) -> Scores:
        """Score the rows that are new, in order, as far as the budget goes."""
        keys, first = np.unique(keys_of(rows), return_index=True)
        rows = rows[np.sort(first[~np.isin(keys, keys_of(self.scores.rows))])]
        affordable = max(0, int(self.budget / self.screen.cost))
        self.cut_short |= affordable < len(rows)
        rows = rows[:affordable]
        if not len(rows):
            return _NONE
        self.budget -= len(rows) * self.screen.cost
        fresh = Scores(rows, *np.concatenate([self._summary(each) for each in in_batches(self.screen, rows)], axis=1))
        self.scores += fresh
        return fresh

    def _summary(self, residuals: Array) -> Array:
        known = ~np.isnan(residuals)
        count = known.sum(axis=1)
        sizes = np.where(known, np.minimum(np.abs(residuals), _WORST), 0.0)
        rms = np.sqrt(np.einsum("ij,ij->i", sizes, sizes) / np.maximum(count, 1))
        typical = np.exp((np.log(sizes + self._noise) * known).sum(axis=1) / np.maximum(count, 1))
        return np.asarray(np.where(count > 0, [rms, typical, sizes.max(axis=1, initial=0.0)], _WORST))

    def best(self, size: int, count: int, among: Callable[[Scores], Array] | None = None) -> list[Hypothesis]:
        """The best of one size by either measure, leaving out those that score exactly as another does."""
        scores = self.scores if among is None else self.scores.where(among(self.scores))
        sizes = np.count_nonzero(scores.rows, axis=1)
        scores = scores.where(np.flatnonzero(sizes <= size)[np.argsort(sizes[sizes <= size], kind="stable")])
        _, first = np.unique(np.round(np.log(scores.rms + self._noise), 9), return_index=True)
        scores = scores.where(first).of_size(size)
        ranks = np.stack([np.argsort(measure, kind="stable")[:count] for measure in (scores.rms, scores.typical)])
        return [as_hypothesis(scores.rows[position]) for position in dict.fromkeys(ranks.T.ravel().tolist())][:count]


class Search:
    """`screens` run from cheap to thorough; each passes on only what comes near to fitting."""

    def __init__(self, problem: Problem, space: Space, screens: Sequence[Screen], declared: Trial, budget: float):
        self.problem, self.space = problem, space
        precision = problem.precision
        printed = max(float(np.max(slack)) / (problem.scales[name] or 1.0) for name, slack in declared.slack.items())
        self._noise = 4 * precision.unit + printed
        self._near = precision.cap + 4 * printed
        self.stages = [Stage(screen, max(budget, 12 * screen.cost), self._noise) for screen in screens]
        self._trials = {(): declared}
        self._trial_budget = max(budget, 12 * problem.pass_cost)
        self._refined: set[tuple[object, ...]] = set()
        self._add(as_rows([()]), confirm=False)

    def trial(self, hypothesis: Hypothesis) -> Trial:
        if hypothesis not in self._trials:
            self._trial_budget -= 2000 + 2 * self.problem.pass_cost
            self._trials[hypothesis] = Trial(self.problem, self.space[hypothesis])
        return self._trials[hypothesis]

    def smallest_fits(self) -> list[Hypothesis]:
        """All the smallest hypotheses found to fit, likeliest first; empty if there are none."""
        fits = self.extend([()])
        for width in _WIDTHS:
            for size in range(1, WIDTH):
                if fits or self.stages[0].budget <= self.stages[0].screen.cost:
                    break
                fits = self.extend(self._parents(size, width))
        return self._with_rivals(fits)

    def extend(self, parents: Sequence[Hypothesis]) -> list[Hypothesis]:
        if not parents:
            return []
        children = [self.space.extensions(parent) for parent in parents]
        # Every parent's likeliest extension comes first, in case the budget runs out.
        order = np.argsort(np.concatenate([np.arange(len(rows)) for rows in children]), kind="stable")
        fits = self._add(np.concatenate(children)[order])
        return fits + self._add(self._fit_constants(parents))

    def near(self, parent: Hypothesis) -> Scores:
        """The first screen's scores for `parent` with one more change."""
        rows, stage = self.space.extensions(parent), self.stages[0]
        stage.score(rows)
        return stage.scores.where(np.isin(keys_of(stage.scores.rows), keys_of(rows)))

    def _parents(self, size: int, width: int) -> list[Hypothesis]:
        found = [hypothesis for stage in reversed(self.stages) for hypothesis in stage.best(size, width)]
        return list(dict.fromkeys(found))

    def _add(self, rows: Array, confirm: bool = True) -> list[Hypothesis]:
        scores = _NONE
        for stage in self.stages:
            if stage is not self.stages[0] and len(rows) == 1 and stage.screen.cost > 1e5:
                break  # a trial costs no more, and would follow anyway
            scores = stage.score(rows)
            near = scores.where(scores.largest <= self._near)
            rows = near.rows[np.argsort(np.round(np.log2(near.rms + self._noise)), kind="stable")]
            if stage is not self.stages[-1]:
                rows = np.concatenate([rows, self._roughly_scored(scores)])
            if not confirm:
                return []
        fits: list[Hypothesis] = []
        for hypothesis in map(as_hypothesis, rows[:_MOST_TRIALS]):
            if self._trial_budget > 0 and not any(set(fit) < set(hypothesis) for fit in fits):
                fits += [hypothesis] * self.trial(hypothesis).fits()
        return fits

    def _roughly_scored(self, scores: Scores) -> Array:
        """The best of those whose earlier states the probe cannot see, if it leads all the others."""
        for position in {int(np.argmin(measure)) for measure in (scores.rms, scores.typical) if len(measure)}:
            settings = [each for change in self.space[as_hypothesis(scores.rows[position])] for each in change.settings]
            if ("call", "leaks_state", True) in settings or ("stepping", "reverse_start", "padding") in settings:
                return scores.rows[position : position + 1]
        return _NONE.rows

    def _with_rivals(self, fits: list[Hypothesis]) -> list[Hypothesis]:
        """A beam may miss an equally small or smaller fit, so try every change in place of each one found."""
        tried: set[Hypothesis] = {()}
        while fits:
            size = min(map(len, fits))
            fits = sorted({fit for fit in fits if len(fit) == size}, key=lambda fit: (self.space.rarity(fit), fit))
            parts = {part for fit in fits[:4] for count in range(1, size) for part in combinations(fit, count)} - tried
            if not parts:
                break
            tried |= parts
            for stage in self.stages:
                stage.budget = max(stage.budget, min(len(parts) * self.space.size * stage.screen.cost, 3e6))
            self._trial_budget = max(self._trial_budget, 1e6)
            fits += self._add(as_rows(sorted(parts))) + self.extend(sorted(parts))
        return fits

    def _fit_constants(self, parents: Iterable[Hypothesis]) -> Array:
        """Gauss-Newton on the forget constant, for the best hypotheses that have one."""
        stage, space = self.stages[0], self.space
        has_constant = np.array([change.label.startswith("forget") for change in space.changes])
        starts = []
        for size in {len(parent) + 1 for parent in parents} if has_constant.any() else ():
            for hypothesis in stage.best(size, 12, lambda scores: has_constant[scores.rows].sum(axis=1) == 1):
                (number,) = (each for each in hypothesis if has_constant[each])
                rest, change = tuple(each for each in hypothesis if each != number), space.changes[number]
                if (key := (rest, change.nodes, change.direction)) not in self._refined and len(starts) < 4:
                    self._refined.add(key)
                    starts.append((rest, change))
        if not starts or stage.budget < 12 * len(starts) * stage.screen.cost:
            return _NONE.rows

        def rows_at(values: Array) -> Array:
            numbers = []
            for (rest, start), value in zip(starts * (len(values) // len(starts)), values.tolist(), strict=True):
                change = replace(forget_constant(value), nodes=start.nodes)
                numbers.append((*rest, space.add(change if start.direction is None else change.only(start.direction))))
            return as_rows(numbers)

        values, step = np.array([change.settings[0][2] for _, change in starts]), 1e-3
        for _ in range(7):
            stage.budget -= 2 * len(starts) * stage.screen.cost
            residuals = np.nan_to_num(
                stage.screen.residuals(rows_at(np.concatenate([values, values + step]))), posinf=0, neginf=0
            )
            here, there = np.split(np.clip(residuals, -_WORST, _WORST), 2)
            slope = (there - here) / step
            move = np.clip(-(slope * here).sum(axis=1) / ((slope * slope).sum(axis=1) + 1e-300), -1.5, 1.5)
            values = values + move
            left = np.abs(here + slope * move[:, None]).max(axis=1)
            if not ((np.abs(move) > 1e-7) & ((left < self._near) | (np.abs(move) > 0.05))).any():
                break
        return rows_at(values)
