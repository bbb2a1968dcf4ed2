"""What the scores so far say: which hypotheses lead, and whether the leader is close to the truth."""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np

from conformance.attribution import tuning
from conformance.attribution.search.hypotheses import Hypothesis, Space, as_hypothesis, as_rows
from conformance.attribution.search.scores import Stage
from conformance.attribution.trial import Trial
from conformance.causes import Change
from conformance.reference.layer import Array


class Standings:
    def __init__(self, declared: Trial, space: Space, stages: Sequence[Stage], noise: float, near: float) -> None:
        """Scores below `noise` say nothing, and a hypothesis that is not within `near` cannot fit."""
        self.declared, self.problem, self.space, self.stages = declared, declared.problem, space, stages
        self._noise, self._near = noise, near
        self._led: set[Hypothesis] = set()

    def leader(self) -> Hypothesis:
        """Of the last screen that something came near enough to reach."""
        leaders = [stage.leader() for stage in self.stages if len(stage.scores)]
        reached = [later for earlier, later in pairwise(leaders) if earlier.largest[0] <= self._near]
        return as_hypothesis([leaders[0], *reached][-1].rows[0])

    def leaders(self, size: int, most_left: float) -> list[Hypothesis]:
        """The best with so many changes, if they do better than any with fewer."""
        scored = self.stages[0].scores
        peers = scored.where(scored.sizes <= size).peers()
        if not len(peers) or peers.largest.min() > most_left:
            return []
        most = max(tuning.MOST_PEERS, int(tuning.CHEAP / self.stages[-1].screen.cost))
        rows = peers.rows
        if len(rows) > most:  # mostly the same function again, with a change that does nothing
            rows = rows[np.lexsort([peers.sizes, np.round(np.log(peers.rms + self._noise), 2)])][:most]
        for stage in self.stages:
            stage.score(rows)
            scores = stage.scores.of(rows).peers()
            if not len(scores) or scores.largest.min() > most_left:
                return []
            rows = scores.rows
        to_beat = scores.rms[scores.sizes < size].min(initial=np.inf)
        best = scores.where(scores.rms < tuning.IMPROVEMENT * to_beat).rows[: tuning.MOST_PEERS]
        leaders = [each for each in map(as_hypothesis, best) if self.space.is_whole(each)]
        return sorted(leaders, key=self.likeliest_first)

    def new_leaders(self, size: int, most_left: float) -> list[Hypothesis]:
        """As `leaders`, unless these have been asked for before."""
        leaders = self.leaders(size, most_left)
        if self._led.issuperset(leaders):
            return []
        self._led.update(leaders)
        return leaders

    def best_single(self) -> Hypothesis:
        """By the last screen, of those that lead on the first or that it cannot judge.

        A fitted constant absorbs some of any noise, so a listed change or a round value need only come near it.
        """
        first, last = self.stages[0], self.stages[-1]
        singles = first.distinct(first.scores.of_size(1))
        for measure in (singles.rms, singles.typical):
            last.score(singles.rows[np.argsort(measure)[: tuning.FITS_CHECKED]], is_free=True)
        peers = last.scores.where(last.scores.sizes <= 1).peers()
        if not len(peers):
            return ()
        best = as_hypothesis(peers.rows[np.lexsort([peers.sizes, peers.rms])[0]])
        if not best or not self.space[best][0].fitted:
            return best
        plainer = as_rows((self.space.add(each),) for each in self.space[best][0].with_plain_constants())
        last.score(plainer, is_free=True)
        singles = last.scores.of_size(1)
        listed = [row for row in singles.rows[np.argsort(singles.rms)] if not self.space.changes[row[-1]].fitted]
        for row in (*listed[:1], *plainer):
            if (last.scores.of(row[None]).rms <= tuning.ABSORBED * peers.rms[0]).any():
                return as_hypothesis(row)
        return best

    def leading_singles(self, most: int) -> list[Change]:
        """By the last screen, and each fitted constant at its best value alone."""
        singles = self.stages[-1].scores.of_size(1)
        leading: dict[object, Change] = {}
        for row in singles.rows[np.argsort(singles.rms)]:
            change = self.space.changes[row[-1]]
            name = change.constant.name if change.constant and change.fitted else change.name
            leading.setdefault((name, change.nodes, change.direction), change)
        return list(leading.values())[:most]

    def best_unfitted_single(self) -> Hypothesis:
        """A fitted constant may lead only because it absorbs some of a second fault."""
        singles = self.stages[0].scores.of_size(1)
        ranked = map(as_hypothesis, singles.rows[np.argsort(singles.rms)])
        return next((each for each in ranked if not self.space[each][0].fitted), ())

    def near_misses(self) -> list[Hypothesis]:
        """Those that are exact on the first screen, by how exact they usually are on the last."""
        first, last = self.stages[0].scores, self.stages[-1].scores
        exact = last.of(first.rows[first.largest <= tuning.AS_GOOD_AS_EXACT * self._near])
        ranked = np.argsort(exact.typical * tuning.LEADER_TOLL**exact.sizes, kind="stable")
        return [as_hypothesis(row) for row in exact.rows[ranked]]

    def is_close(self) -> bool:
        """Whether the leader is nearly right, or exactly right in most places. No fault then masks another."""
        if self.problem.values < tuning.FEW_VALUES:
            return False
        first = self.stages[0]
        leader, usual = first.leader(), self._usual_error
        if self.problem.values < tuning.MANY_VALUES:
            return bool(leader.rms[0] < tuning.CLOSE_SHARE_OF_FEW * usual) or self._is_mostly_exact
        if leader.typical[0] < tuning.EXACT_IN_PLACES * leader.rms[0]:
            return bool(leader.unlike[0] < tuning.EXACT_IN_PLACES_UNLIKE) or self._is_mostly_exact
        scores = first.scores
        limits = np.full(len(scores), tuning.CLOSE_SHARE * usual)
        if len(first.single_residuals[0]) < tuning.MANY_VALUES:
            limits *= tuning.CLOSE_TOLL ** np.maximum(scores.sizes - 1, 0)
        follows = (scores.uncorrelated < tuning.CLOSE_UNCORRELATED) | self._is_nearly_right()
        return bool(((scores.rms < limits) & follows).any())

    def _is_nearly_right(self) -> bool:
        """As declared."""
        return bool((self.stages[0].scores.of_size(0).rms < tuning.NEARLY_RIGHT * self._usual_error).any())

    @cached_property
    def _usual_error(self) -> float:
        """Of a single change. Where a long search is costly, the many that do nothing do not count."""
        singles = self.stages[0].scores.of_size(1)
        if self.problem.pass_cost > tuning.WINDOWS_FROM:
            singles = self.stages[0].distinct(singles)
        return float(np.median(singles.rms))

    def is_on_the_right_track(self) -> bool:
        """A leader can also be close by chance: where the outputs have collapsed, so do those of many wrong sets."""
        is_exact = self.stages[0].leader().typical[0] <= tuning.AS_GOOD_AS_EXACT * self._near
        return bool(is_exact) or self._is_mostly_exact or self._is_nearly_right()

    @cached_property
    def _is_mostly_exact(self) -> bool:
        """As declared. That rules out nearly every change, since nearly all of them touch every value."""
        if not self.declared.has_shapes:
            return False
        seen, errors = (
            np.concatenate([tensor.ravel() for tensor in tensors.values()])
            for tensors in (self.problem.observed, self.declared.errors)
        )
        _, distinct = np.unique(np.abs(seen), return_index=True)  # padding and saturated values are right anyway
        is_exact = errors[distinct] <= tuning.ONSET_UNITS * self.problem.precision.unit * np.abs(seen[distinct])
        return bool(is_exact.mean() > tuning.MOSTLY)

    def is_far_ahead(self, leader: Hypothesis) -> bool:
        own, declared = (self.stages[0].scores.of(as_rows([each])).rms for each in (leader, ()))
        return bool((own < tuning.FITTED_BESIDE * declared).any())

    def comes_near(self, hypothesis: Hypothesis) -> bool:
        return bool((self.stages[0].scores.of(as_rows([hypothesis])).largest <= self._near).any())

    def worth_adding(self, parent: Hypothesis) -> Array:
        """As rarities for `Space.extensions`. Where `parent` is exact, a change must not move those values."""
        first, worth = self.stages[0], np.full(self.space.size + 1, np.inf)
        is_exact = first.scores.of(as_rows([parent])).largest <= tuning.AS_GOOD_AS_EXACT * self._near
        if len(self.stages) > 1 and is_exact.any() and first.screen.cost > tuning.REDUNDANT_FROM:
            worth[[each for each in first.moving(tuning.PLAINLY_MOVED * self._near) if each < len(worth)]] = -np.inf
        return worth[1:]

    def likeliest_first(self, hypothesis: Hypothesis) -> tuple[float, Hypothesis]:
        return self.space.rarity(hypothesis), hypothesis
