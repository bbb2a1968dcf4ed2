"""Finding the smallest sets of changes that fit.

Every single change is scored first. Sets follow in growing batches, the likeliest first, until something fits or the
budget is spent. Scores only steer the search: a `Trial` decides whether a hypothesis fits.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import combinations, product

import numpy as np

from conformance.attribution import tuning
from conformance.attribution.effort import current_effort
from conformance.attribution.search.constants import ConstantFitter
from conformance.attribution.search.frontier import Frontier
from conformance.attribution.search.hypotheses import Hypothesis, as_hypothesis, as_rows
from conformance.attribution.search.scores import NO_SCORES, Scores, Stage
from conformance.attribution.search.screening import Screening
from conformance.attribution.search.standings import Standings
from conformance.attribution.search.state_resets import restart_steps, with_restarts
from conformance.attribution.search.superposition import Superposition
from conformance.attribution.trial import Trial
from conformance.reference.layer import Array
from conformance.reference.program import LayerCall

_NUMEROUS_KINDS = {"gate-order", "weight-layout", "activation"}


class Search:
    """Each screen passes on only what comes near to fitting. Methods that return fits list the likeliest first."""

    def __init__(self, declared: Trial, screening: Screening, budget: float) -> None:
        self.declared, self.screening = declared, screening
        self.problem, self.space = declared.problem, screening.space
        problem, precision = self.problem, self.problem.precision
        printed = max(float(np.max(slack)) / (problem.scales[name] or 1.0) for name, slack in declared.slack.items())
        self._noise = tuning.NOISE_UNITS * precision.unit + printed
        self._near = precision.cap + tuning.PRINTED_MARGIN * printed
        self.stages = [
            Stage(screen, max(budget, tuning.LEAST_HYPOTHESES * screen.cost), self._noise)
            for screen in screening.screens
        ]
        self.standings = Standings(declared, self.space, self.stages, self._noise, self._near)
        self.has_tried_every_single = False
        self._is_brief, self._first_budget = not budget, self.stages[0].budget
        self._fitter = ConstantFitter(self.space, self.stages[0], self._near, problem.calls)
        self._trials: dict[Hypothesis, Trial] = {(): declared}
        self._trial_cost = tuning.TRIAL_OVERHEAD + tuning.TRIAL_PASSES * problem.pass_cost
        self._trial_budget = max(budget, tuning.LEAST_HYPOTHESES * problem.pass_cost)
        self._failed: list[Hypothesis] = [()]
        self._climbed: set[Hypothesis] = set()
        self._has_many_values = problem.values >= tuning.MANY_VALUES

    def trial(self, hypothesis: Hypothesis) -> Trial:
        if hypothesis not in self._trials:
            self._trial_budget -= self._trial_cost
            self._trials[hypothesis] = Trial(self.problem, self.space[hypothesis])
        return self._trials[hypothesis]

    def singles(self) -> list[Hypothesis]:
        """Every change by itself, at any size, unless a likely one fits."""
        fits = self.likely_singles()
        if fits or self._is_brief:
            return fits
        fits = self._add(self._hints(()), is_free=True) or self._first_fits(self.space.extensions(()))
        fits += self._add(self._fitter.refined(1), is_free=True)
        fits = fits or self._add(self._fitter.the_other_singles(), is_free=True)
        self.has_tried_every_single = not current_effort().was_cut_short
        return self._with_rivals(fits)

    def likely_singles(self) -> list[Hypothesis]:
        is_cheap = self.space.size * self.stages[0].screen.cost < tuning.CHEAP
        rows = np.concatenate([as_rows([()]), self.space.extensions((), np.inf if is_cheap else tuning.LIKELY)])
        fits = self._add(rows) if self._is_brief else self._first_fits(rows)
        return self._with_rivals(fits + self._add(self._fitter.refined(1)))

    def _first_fits(self, rows: Array) -> list[Hypothesis]:
        """Whatever the budget: a part of `rows` at a time, the cheap ones first, until some fit."""
        screen = self.stages[0].screen
        costs = screen.costs(rows)
        for alike in (costs <= screen.cost, costs > screen.cost):
            parts = np.cumsum(costs[alike]) // tuning.SINGLES_AT_ONCE
            for part in np.unique(parts):
                if fits := self._add(rows[alike][parts == part], is_free=True):
                    return fits
        return []

    def likely_sets(self) -> list[Hypothesis]:
        """One batch, which finds most pairs."""
        if self.stages[0].is_spent or current_effort().is_over():
            return []
        rows = self._frontier.next_batch(tuning.FIRST_BATCH)
        if rows is None:
            return []
        if fits := self._add_and_refine(rows) or self._follow_up(self.standings.leader()):
            return self._with_rivals(fits)
        sums = Superposition(self.space, self.stages[0])
        fits = self._add_and_refine(sums.pairs()) or self._add(self._fitter.fitted_in(sums.with_constants()))
        return self._with_rivals(fits or self._add(self._fitter.refitted()))

    @cached_property
    def _frontier(self) -> Frontier:
        return Frontier(self.space, self.stages)

    def sets(self, is_enough: Callable[[], bool] = bool) -> list[Hypothesis]:
        """`is_enough` is asked after each batch in which nothing fits."""
        first, effort = self.stages[0], current_effort()
        count = tuning.FIRST_BATCH
        broad = tuning.ROUNDS_BEFORE_CLIMBING * self.space.size * first.screen.cost
        broad_until, least_budget = self._first_budget - min(broad, tuning.MOST_BEFORE_CLIMBING), 0.0
        fits: list[Hypothesis] = []
        while not fits and not first.is_spent and first.budget > least_budget and not effort.is_over():
            rows, scored = self._frontier.next_batch(count), len(first.scores)
            if rows is None:
                break
            fits = self._add_and_refine(rows) or self._follow_up(self.standings.leader())
            if not fits and is_enough():
                break
            if not fits and first.budget < broad_until and self.standings.is_close():
                fits = self._climb()
                if not effort.thorough:
                    if self.standings.is_on_the_right_track():
                        break
                    least_budget = least_budget or (1 - tuning.AFTER_CLIMBING_SHARE) * first.budget
            if len(first.scores) == scored and first.budget < first.screen.costs(rows).max(initial=0.0):
                break
            affordable = first.budget / first.screen.cost / tuning.BATCHES_LEFT
            count = int(min(count * tuning.BATCH_GROWTH, tuning.LAST_BATCH + affordable))
        return self._with_rivals(fits)

    def with_one_more(self, parent: Hypothesis) -> list[Hypothesis]:
        return self._with_rivals(self._extend([parent]))

    def near(self, parent: Hypothesis) -> Scores:
        """The first screen's scores for `parent` with one more change."""
        rows, stage = self.space.extensions(parent), self.stages[0]
        stage.score(rows)
        return stage.scores.of(rows)

    def _climb(self) -> list[Hypothesis]:
        """An early choice may have been a stand-in for the true change, so replace each of the leader's in turn."""
        while (leader := self.standings.leader()) not in self._climbed:
            self._climbed.add(leader)
            parts = list(combinations(leader, len(leader) - 1)) if leader else []
            if fits := self._follow_up(leader) or self._extend([leader, *parts]):
                return fits
        return []

    def _follow_up(self, leader: Hypothesis) -> list[Hypothesis]:
        """Changes whose step or size has to be read from what the leader leaves."""
        fits = self._add(self._hints(leader))
        for parent in (leader, self.standings.best_unfitted_single()):
            if not fits and self.standings.is_far_ahead(parent):
                fits = self._add(self._fitter.beside(parent))
        return fits or self._add(self._fitter.refitted())

    def _hints(self, leader: Hypothesis) -> Array:
        """The leader with the state lost in other ways at the same step, or at the step where it goes wrong."""
        problem, space, hypotheses = self.problem, self.space, []
        rest = tuple(number for number in leader if not restart_steps(space.changes[number]))
        for change in space[tuple(set(leader) - set(rest))]:
            call = next(call for call in problem.calls if call.node in change.nodes)
            hypotheses += with_restarts(space, rest, call, change.nodes, restart_steps(change))
        onsets = self.screening.onsets
        if onsets is not None and (problem.pass_cost < tuning.CHEAP or self.standings.comes_near(rest)):
            scopes: dict[tuple[str, ...], LayerCall] = {(call.node,): call for call in problem.calls}
            scopes.setdefault(tuple(call.node for call in problem.calls), problem.calls[0])
            for steps, (nodes, call) in product(onsets(self.trial(rest)), scopes.items()):
                hypotheses += with_restarts(space, rest, call, nodes, steps)
        return as_rows(hypotheses)

    def _extend(self, parents: Sequence[Hypothesis]) -> list[Hypothesis]:
        rows = np.concatenate(
            [self.space.extensions(parent, self.standings.worth_adding(parent)) for parent in parents]
        )
        return self._add_and_refine(rows[np.argsort(-self.space.prior_of(rows), kind="stable")])

    def _add_and_refine(self, rows: Array) -> list[Hypothesis]:
        fits = self._add(rows)
        for size in np.unique(np.count_nonzero(rows, axis=1)).tolist():
            if not any(len(fit) <= size for fit in fits) or not self._has_many_values:
                fits += self._add(self._fitter.refined(size))
        return fits

    def _add(self, rows: Array, is_free: bool = False) -> list[Hypothesis]:
        """Pass `rows` through the screens, and try those that are left."""
        for stage in self.stages:
            scores = stage.score(rows, is_free)
            near = self._without_idle(stage, scores.where(scores.largest <= self._near))
            rows = near.rows[np.lexsort([near.sizes, np.round(np.log2(near.rms + self._noise))])]
            if stage is not self.stages[-1]:
                rows = np.concatenate([rows, self._not_ruled_out(stage, scores)])
        fits: list[Hypothesis] = []
        for hypothesis in map(as_hypothesis, rows[: tuning.MOST_TRIALS]):
            if any(set(fit) < set(hypothesis) for fit in fits) or not self.space.is_whole(hypothesis):
                continue
            if (self._trial_budget <= 0 and not is_free) or self._is_hopeless(hypothesis):
                continue
            if current_effort().is_over():
                break
            if self.trial(hypothesis).fits():
                fits.append(hypothesis)
            else:
                self._failed.append(hypothesis)
        return fits

    def _without_idle(self, stage: Stage, near: Scores) -> Scores:
        """Where the model as declared is wrong on a screen, though only a little, a fit has to do better there."""
        if stage is self.stages[-1] or len(near) * self.stages[-1].screen.cost < tuning.IDLE_FROM:
            return near
        declared = stage.scores.of_size(0)
        if not len(declared) or not declared.largest[0] > self._tolerance:
            return near
        is_better = near.rms < tuning.IMPROVEMENT * declared.rms[0]
        return near.where(is_better | (near.largest < tuning.IMPROVEMENT * declared.largest[0]))

    @cached_property
    def _tolerance(self) -> float:
        """The widest that the model as declared gets, as a share of the output's size."""
        problem, declared = self.problem, self.declared
        limits = problem.limits or declared.tolerances.measured(problem.precision, declared.slack)
        return max(float(np.max(limit)) / (problem.scales[name] or 1.0) for name, limit in limits.items())

    def _is_hopeless(self, hypothesis: Hypothesis) -> bool:
        """Where the error is small, every change that does nothing comes near. They are not worth a costly trial."""
        if self._trial_cost < tuning.COSTLY_TRIAL:
            return False
        scores = self.stages[-1].scores
        own, failed = scores.of(as_rows([hypothesis])), scores.of(as_rows(self._failed))
        failed = failed.where(failed.largest > tuning.NOISE_UNITS * self._noise)
        is_no_better = own.rms > tuning.IMPROVEMENT * failed.rms
        return bool((is_no_better & (own.largest > tuning.IMPROVEMENT * failed.largest)).any())

    def _not_ruled_out(self, stage: Stage, scores: Scores) -> Array:
        """Of those that the screen cannot judge: the single changes, and the sets as far as they lead the others."""
        if not len(scores):
            return NO_SCORES.rows
        singles = scores.of_size(1).rows
        leading = (scores.rms <= tuning.PEERS * scores.rms.min()) | (scores.typical <= scores.typical.min())
        sets = scores.rows[leading][np.argsort(scores.rms[leading], kind="stable")]
        sets = sets[stage.screen.cannot_judge(sets)][: 1 + int(tuning.CHEAP / self.stages[-1].screen.cost)]
        return np.concatenate([sets, singles[stage.screen.cannot_judge(singles)]])

    def _with_rivals(self, fits: list[Hypothesis]) -> list[Hypothesis]:
        """The search may miss an equally small or smaller fit, so try other changes in place of each one found."""
        tried: set[tuple[Hypothesis, Hypothesis]] = set()
        while fits:
            size = min(map(len, fits))
            fits = sorted({fit for fit in fits if len(fit) == size}, key=self.standings.likeliest_first)
            parts = self._parts_of(fits[: tuning.FITS_WITH_RIVALS]) - tried
            if not parts:
                break
            tried |= parts
            rivals = [self._rivals(part, fit) for part, fit in sorted(parts)]
            rows = np.concatenate([as_rows(sorted(part for part, _ in parts)), *rivals])
            for stage in self.stages:
                stage.budget = max(stage.budget, min(float(stage.screen.costs(rows).sum()), tuning.RIVALS_BUDGET))
            self._trial_budget = max(self._trial_budget, tuning.RIVAL_TRIALS_BUDGET)
            with current_effort().unbounded():
                fits += self._add(rows[np.argsort(self.space.rarities[rows].sum(axis=1), kind="stable")])
                if not self._has_many_values:
                    fits += self._add(self._fitter.refined(size))
        return fits

    def _parts_of(self, fits: list[Hypothesis]) -> set[tuple[Hypothesis, Hypothesis]]:
        """Each smaller set of a fit's changes, with that fit."""
        parts = {(part, fit) for fit in fits for count in range(len(fit)) for part in combinations(fit, count)}
        # One change that swaps the directions may replace two, and a one-sided change then moves to the other side.
        return parts | {(self.space.mirrored(part), fit) for part, fit in parts if len(part) < len(fit) - 1}

    def _rivals(self, part: Hypothesis, fit: Hypothesis) -> Array:
        """`part` with each change that could stand for the rest of `fit`."""
        if not self._has_many_values or min(call.layer.hidden_size for call in self.problem.calls) == 1:
            return self.space.extensions(part)
        # Over many values, only its own kind mimics one of a numerous kind.
        kinds = {change.kind for change in self.space[tuple(set(fit) - set(part))]}
        rows = self.space.extensions(part, np.where(self.space.of_kinds(_NUMEROUS_KINDS - kinds), 0.0, np.inf))
        if kinds <= _NUMEROUS_KINDS:  # nor does a change to the order of steps or rows, which a window leaves out
            screen = self.stages[0].screen
            return rows[screen.costs(rows) <= screen.costs(as_rows([fit]))]
        return rows
