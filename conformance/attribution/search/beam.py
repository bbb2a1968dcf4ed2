"""Proposes sets of settings for one problem. Scores only steer: a `Trial` says whether a set fits."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import combinations

import numpy as np

from conformance.attribution.problem import Problem
from conformance.attribution.scoring.choosing import scorers_for
from conformance.attribution.scoring.hypotheses import Hypothesis, Space, as_hypothesis, as_rows
from conformance.attribution.scoring.scores import Scoreboard, Scores
from conformance.attribution.search.constants import SCORES_OF_A_FIT, ConstantFitter
from conformance.attribution.search.frontier import Frontier
from conformance.attribution.trial import Trial
from conformance.causes import Change, changes_across
from conformance.causes.change import Changes
from conformance.reference.layer import Array

_FIRST_WORK, _SETUPS, _GROWTH = 4e4, 2, 1.25  # of a batch: at first, at least, and for each next one
_NOISE = 4  # roundings by which two right answers differ: scores below that say nothing
_PRINTED_MARGIN = 4  # over what printed digits account for, since a scorer must never drop a fit
_MOST_TRIALS = 60  # from one batch; more near misses than that are all alike
_FEW_TRIALS = 4  # which are made without asking whether they are needed
_BETTER = 0.9  # of another's score, below which a hypothesis does better and does not merely tie
_AS_GOOD = 1.5  # times another's score, within which rounding or a hidden state may have swayed the order
_FITTED_AMONG, _FITTED_AT_ONCE = 10, 3  # the leaders of each size whose constants are fitted after a batch


class Beam:
    """Scores settings in growing batches, each built on the leaders of those before."""

    def __init__(self, declared: Trial, is_brief: bool = False) -> None:
        self._declared, problem = declared, declared.problem
        self.space = Space(changes_across(problem.calls))
        printed = max(float(np.max(slack)) / (problem.scales[name] or 1.0) for name, slack in declared.slack.items())
        self._noise = _NOISE * problem.precision.unit + printed
        self._near = problem.precision.cap + _PRINTED_MARGIN * printed  # further off, no hypothesis can fit
        self._boards = [Scoreboard(scorer, self._noise) for scorer in scorers_for(declared, self.space, is_brief)]
        self.first = self._boards[0]
        has_slopes = not any(call.layer.rounded for call in problem.calls)
        self._fitter = ConstantFitter(self.space, self.first, self._near, has_slopes)
        self._work = max(_FIRST_WORK, _SETUPS * self.first.scorer.setup)
        self._failed: list[Hypothesis] = [()]
        self._led: set[Hypothesis] = {()}
        self.singles = self.space.extensions(())
        self.has_tried_the_singles = False
        self.favourite: Changes = ()  # the settings that did best in a trial, which sees more than a scorer

    def proposals(self, start: Changes, work_for_singles: float) -> Iterator[list[Changes]]:
        """Yield sets that may fit, and new leaders: from `start`, from the single changes, and from ever wider sets.

        The single changes that `work_for_singles` does not cover take turns with the sets.
        """
        rows = np.concatenate(
            [as_rows([self.space.hypothesis_of(start), ()]), self.affordable(self.singles, work_for_singles)]
        )
        work = self._work
        while len(rows):
            taken = 1 + int((np.cumsum(self.first.scorer.costs(rows)) < work).sum())
            yield from self._scored(rows[:taken])
            rows, work = rows[taken:], 2 * work
        frontier = Frontier(self.space, self._boards)
        while True:
            self.has_tried_the_singles = bool(self.first.is_scored(self.singles).all())
            if (widened := frontier.next_rows(self._work, self.space.hypothesis_of(self.favourite))) is None:
                return
            self._work *= _GROWTH
            yield from self._scored(np.concatenate([self._variants(), widened]))

    def far_better(self, parent: Changes, times: float, work: float, with_constants: bool) -> list[Changes]:
        """Return `parent` with each further change that makes its largest error so many times smaller."""
        hypothesis = self.space.hypothesis_of(parent)
        rows = self.space.extensions(hypothesis)
        rows = self.affordable(rows, max(work, _FEW_TRIALS * self.first.scorer.cost))
        scores = self.first.score(np.concatenate([as_rows([hypothesis]), rows]))
        if with_constants:
            scores += self.first.score(self.fitted(scores.rows, among=len(scores), most=_MOST_TRIALS))
        better = scores.where(scores.largest < scores.largest[0] / times)
        return [self.space[as_hypothesis(row)] for row in better.rows]

    def with_each(self, parent: Changes, changes: Sequence[Change]) -> Iterator[list[Changes]]:
        """The same for settings that are not listed. Each replaces those of `parent` that it contradicts."""
        numbers = np.array([self.space.add(change) for change in changes], dtype=np.int64)
        rows = np.repeat(as_rows([self.space.hypothesis_of(parent)]), len(numbers), axis=0)
        rows = np.sort(rows * ~self.space.contradict(rows, numbers), axis=1)
        return self._scored(self.space.extended(rows, numbers))

    def with_constants(self, settings: Changes) -> Iterator[list[Changes]]:
        """The same for every constant that can be fitted, since a small one would never lead from its listed values.

        A constant among the `settings` is fitted again. It may also be a stand-in, beside any one of the others, or
        have absorbed so much of a further change that this helps only if the constant moves too.
        """
        yield self.near(self._fitter.refitted(self.space.hypothesis_of(settings))) + self._new_leaders()
        unfitted = tuple(change for change in settings if not change.fitted)
        parents = [unfitted] if unfitted == settings else [unfitted, *((change,) for change in unfitted)]
        at_once = max(_FITTED_AT_ONCE, int(self._work / SCORES_OF_A_FIT / self.first.scorer.cost))
        batches = [self.space.extensions(self.space.hypothesis_of(p), self._constants(is_alone=not p)) for p in parents]
        if unfitted != settings:
            batches.append(self.space.extensions(self.space.hypothesis_of(settings)))
        for rows in batches:
            while (fitted := self._fitter.fitted(rows, at_once)) is not None:
                yield self.near(fitted) + self._new_leaders()

    def near(self, rows: Array, like: Changes | None = None) -> list[Changes]:
        """Return the sets that come near on every scorer, or that score `like` a given one. The best are first."""
        for board in self._boards:
            if not len(rows):
                return []
            scores = board.score(rows)
            passes = self._may_fit(board, scores)
            if like is not None:
                passes |= scores.typical <= _AS_GOOD * board.score(as_rows([self.space.hypothesis_of(like)])).typical
            passed = scores.where(passes)
            rows = passed.rows[np.lexsort([passed.sizes, np.round(np.log2(passed.rms + self._noise))])]
            if board is not self._boards[-1]:
                rows = np.concatenate([rows, _not_ruled_out(board, scores)])
        return [self.space[as_hypothesis(row)] for row in rows[:_MOST_TRIALS]]

    def fitted(self, rows: Array, among: int = _FITTED_AMONG, most: int = _FITTED_AT_ONCE) -> Array:
        """Return the best few of these rows that have a constant, with a better value for it."""
        scores = self.first.score(rows)
        fitted = self._fitter.fitted(scores.rows[np.argsort(scores.rms)[:among]], most)
        return rows[:0] if fitted is None else fitted

    def affordable(self, rows: Array, work: float) -> Array:
        """Return those of the rows that are scored already, and the first others that this much work will score."""
        scorer = self.first.scorer
        costs = scorer.costs(rows)
        order = np.argsort(costs > scorer.cost, kind="stable")
        rows, is_scored = rows[order], self.first.is_scored(rows[order])
        return np.asarray(rows[is_scored | (np.cumsum(costs[order] * ~is_scored) <= work)])

    def has_failed(self, changes: Changes) -> None:
        self._failed.append(self.space.hypothesis_of(changes))

    @cached_property
    def usual_error(self) -> float:
        """The rms error that a single change gives, as a share of the outputs' size."""
        return float(np.median(self.first.distinct(self.first.singles).rms))

    def _constants(self, is_alone: bool) -> Array:
        """Return the changes with a constant. One with no further starts is so rare that it is fitted only alone."""
        constants = {number: self.space.changes[number].constant for number in self.space.listed.tolist()}
        numbers = [number for number, constant in constants.items() if constant and (constant.starts or is_alone)]
        return np.array(sorted(numbers, key=lambda number: -self.space.priors[number]), dtype=np.int64)

    def _scored(self, rows: Array) -> Iterator[list[Changes]]:
        yield self.near(rows[~self.first.is_scored(rows)])
        scores = self.first.contenders()
        for size in np.unique(np.count_nonzero(rows, axis=1)).tolist():
            peers = scores.of_size(size)
            yield self.near(self.fitted(peers.rows[np.argsort(peers.rms)[:_FITTED_AMONG]]))
        leaders = self._new_leaders()
        yield leaders
        # A leader's other changes may only make up for a constant that was fitted badly.
        for leader in (leader for leader in leaders if len(leader) > 2):
            for part in combinations(self.space.hypothesis_of(leader), len(leader) - 1):
                yield self.near(self._fitter.refitted(part))

    def _leaders(self) -> Iterator[Hypothesis]:
        """Yield the best of each size, by each scorer and by two measures, if it does better than all smaller ones."""
        for board in self._boards:
            scores = board.contenders()
            sizes = scores.sizes
            for size in np.unique(sizes).tolist():
                for measure in (scores.rms, scores.typical):
                    best = np.where(sizes == size, measure, np.inf).argmin()
                    if measure[best] < _BETTER * measure[sizes < size].min(initial=np.inf):
                        yield as_hypothesis(scores.rows[best])

    def _new_leaders(self) -> list[Changes]:
        leaders = [leader for leader in dict.fromkeys(self._leaders()) if leader not in self._led]
        self._led.update(leaders)
        return [self.space[leader] for leader in leaders]

    def _variants(self) -> Array:
        """Return the leaders with one change at a time on other tensors, directions or nodes."""
        rows = [as_rows([])]
        for leader in dict.fromkeys(self._leaders()):
            for number in leader:
                others = tuple(other for other in leader if other != number)
                rows.append(self.space.extensions(others, self.space.family_of(self.space.changes[number])))
        return np.concatenate(rows)

    def _may_fit(self, board: Scoreboard, scores: Scores) -> Array:
        """Where the error is small, every change that does nothing comes near. A fit has to beat those that failed."""
        is_near = scores.largest <= self._near
        if is_near.sum() <= _FEW_TRIALS:
            return is_near
        failed = board.score(as_rows(self._failed))
        failed = failed.where(failed.largest <= self._near / _BETTER)
        if len(failed):
            failed = failed.where(failed.largest > self._tolerance)  # the others failed where this scorer does not look
        is_better = scores.rms < _BETTER * failed.rms.min(initial=np.inf)
        return np.asarray(is_near & (is_better | (scores.largest < _BETTER * failed.largest.min(initial=np.inf))))

    @cached_property
    def _tolerance(self) -> float:
        """The widest that the problem as declared gets, as a share of the output's size."""
        declared, problem = self._declared, self._declared.problem
        limits = problem.limits or declared.tolerances.measured(problem.precision, declared.slack)
        return max(float(np.max(limit)) / (problem.scales[name] or 1.0) for name, limit in limits.items())


def _not_ruled_out(board: Scoreboard, scores: Scores) -> Array:
    """Return the rows that the scorer cannot judge: the single changes, and the sets that lead the others."""
    leads = scores.rms <= _AS_GOOD * scores.rms.min(initial=np.inf)
    leads |= scores.typical <= scores.typical.min(initial=np.inf)
    unjudged = scores.where(board.scorer.cannot_judge(scores.rows) & (leads | (scores.sizes == 1)))
    return np.asarray(unjudged.rows[np.argsort(unjudged.rms, kind="stable")[:_MOST_TRIALS]])


class Beams:
    """Makes the beam of a problem with some edits on first use."""

    def __init__(self, is_brief: bool) -> None:
        self._is_brief = is_brief
        self._beams: dict[tuple[Problem, Changes], Beam] = {}

    def of(self, problem: Problem, edits: Changes = ()) -> Beam:
        if (problem, edits) not in self._beams:
            self._beams[problem, edits] = Beam(Trial(problem.edited(edits)), self._is_brief)
        return self._beams[problem, edits]

    def known(self, problem: Problem, edits: Changes) -> Beam | None:
        return self._beams.get((problem, edits))

    def keep_only(self, keys: Iterable[tuple[Problem, Changes]]) -> None:
        """Free the others, each of which holds many readings of the weights."""
        self._beams = {key: self._beams[key] for key in keys if key in self._beams}
