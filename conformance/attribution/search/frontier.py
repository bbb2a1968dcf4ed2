"""Says which sets of settings to score next: those likeliest to be right, given the scores so far.

A new set is a scored one, its parent, plus one change. Its worth is the chance that the parent is part of the truth,
times the prior of the change, for what it costs. So a rare change is tried on the few leaders, and a common one on
many.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from conformance.attribution.scoring.hypotheses import MOST_FAULTS, Hypothesis, Space, as_rows, keys_of
from conformance.attribution.scoring.scores import Scoreboard, Scores
from conformance.reference.layer import Array
from conformance.reference.work import count

_SHARE_BY_SIZE = (0.0, 1.0, 0.6, 0.1, 0.1)  # of the votes by rank, for parents with so many changes
_SHARE_BY_VALUE = 0.25  # for each measure that also votes by its value, so that a clear leader gets much
_SHARPNESS = 12  # in that vote, halving the error makes a parent 2**12 times as likely
_BLIND_SHARE = 0.4  # for the prior alone: two faults can scramble the outputs so that neither looks good by itself
_SHARE_OF_THE_FAVOURITE = 0.25  # for the set that did best in a trial, and as much for its children by their priors
_FURTHER_CHANGE = 1 / 8  # of a prior: about so many kinds could affect a layer
_TEMPER = 0.75  # the priors are guesses, so they count for a little less than they say
_IDLE_SHARE = 0.05  # of its prior, for a change that by itself does nothing, or just what a likelier one does
_STAND_IN_SHARE, _MOST_RECONSIDERED = 0.3, 12  # the chance that a leader's change only stands in for the true one
_WORK_OF_A_PARENT = 1.5


class Frontier:
    """Remembers by how many changes each parent has been extended, the worthiest change first."""

    def __init__(self, space: Space, boards: Sequence[Scoreboard]) -> None:
        self._space, self._boards = space, boards
        first = boards[0]
        worths = space.priors**_TEMPER
        worths[np.setdiff1d(first.singles.rows[:, -1], first.distinct(first.singles).rows[:, -1])] *= _IDLE_SHARE
        worths = worths[space.listed] * self._cheapness(space.listed[:, None])
        by_worth = np.argsort(-worths, kind="stable")
        self._changes, self._worths = space.listed[by_worth], worths[by_worth]
        self._extended: Counter[int] = Counter()  # by how many of those changes, for the key of each parent

    def next_rows(self, work: float, favourite: Hypothesis) -> Array | None:
        """Return the worthiest new sets that this much work will score, or None once every one has been offered."""
        scorer = self._boards[0].scorer
        parents, chances = self._parents(favourite)
        count(_WORK_OF_A_PARENT * len(parents))
        chances, keys = chances * self._cheapness(parents), keys_of(parents)
        done = np.array([self._extended[key] for key in keys.tolist()], dtype=int)
        more = np.maximum(self._reach(chances, done, work / scorer.cost) - done, 0)
        if not more.any():
            return None

        of_parent = np.repeat(np.arange(len(parents)), more)
        of_change = np.arange(more.sum()) - np.repeat(np.cumsum(more) - more - done, more)
        order = np.argsort(-chances[of_parent] * self._worths[of_change], kind="stable")
        rows, numbers = parents[of_parent[order]], self._changes[of_change[order]]
        taken = 1 + int((np.cumsum(scorer.costs(np.column_stack([numbers, rows]))) < work).sum())
        self._extended.update(keys[of_parent[order[:taken]]].tolist())
        return self._space.extended(rows[:taken], numbers[:taken])

    def _cheapness(self, rows: Array) -> Array:
        scorer = self._boards[0].scorer
        return np.asarray(scorer.cost / scorer.costs(rows))

    def _reach(self, chances: Array, done: Array, wanted: float) -> Array:
        """Return how many changes each parent gets, at the one threshold of worth that lets so many new sets in."""

        def reach(log_worth: float) -> Array:
            return np.asarray(np.searchsorted(-self._worths, -np.exp(log_worth) / chances, side="right"))

        low, high = -80.0, 5.0
        while high - low > 0.01:
            middle = (low + high) / 2
            low, high = (middle, high) if np.maximum(reach(middle) - done, 0).sum() >= wanted else (low, middle)
        return reach(low)

    def _parents(self, favourite: Hypothesis) -> tuple[Array, Array]:
        """Return the sets that may be extended, and the chance of each to be part of the truth."""
        rows, chances = [as_rows([(), favourite])], [np.array([1.0, _SHARE_OF_THE_FAVOURITE])]
        for board in self._boards:
            scores = board.contenders()
            if board is not self._boards[0]:  # those that were only passed on to it have shown nothing yet
                scores = scores.where(~self._boards[0].scorer.cannot_judge(scores.rows))
            if not len(scores):
                continue
            votes = self._votes(scores, favourite)
            rows.append(scores.rows)
            chances.append(votes)
            leaders = np.argsort(-votes, kind="stable")[:_MOST_RECONSIDERED]
            for left_out in np.eye(MOST_FAULTS, dtype=bool):
                rows.append(np.sort(scores.rows[leaders] * ~left_out, axis=1))
                chances.append(_STAND_IN_SHARE * votes[leaders] * (scores.rows[leaders][:, left_out][:, 0] > 0))
        joined = np.concatenate(rows)
        _, first, inverse = np.unique(keys_of(joined), return_index=True, return_inverse=True)
        has_room = joined[first, 0] == 0
        return joined[first][has_room], np.bincount(inverse, np.concatenate(chances))[has_room] + 1e-30

    def _votes(self, scores: Scores, favourite: Hypothesis) -> Array:
        """Return each one's votes: by its rank among those of its size, by its prior alone, and by its error."""
        priors = np.where(scores.rows, _FURTHER_CHANGE * self._space.priors[scores.rows], 1.0).prod(axis=1)
        sizes, votes = scores.sizes, np.zeros(len(scores))
        measures = (scores.unlike, scores.typical, scores.uncorrelated)
        for size in np.unique(sizes).tolist():
            (peers,) = np.nonzero(sizes == size)
            for measure in measures:
                ranked = peers[np.argsort(measure[peers], kind="stable")]
                votes[ranked] += _shared(_SHARE_BY_SIZE[size] / len(measures), priors[ranked] / priors[ranked].cumsum())
        votes += _shared(_BLIND_SHARE, np.where(sizes == 1, priors**2, 0.0))
        if favourite:
            extends_it = (sizes == len(favourite) + 1) & (np.isin(scores.rows, favourite).sum(axis=1) == len(favourite))
            votes += _shared(_SHARE_OF_THE_FAVOURITE, np.where(extends_it, priors**2, 0.0))
        for measure in (scores.rms, scores.typical):
            logs = np.log(priors) - _SHARPNESS * np.log(measure + 1e-30)
            votes += _shared(_SHARE_BY_VALUE, np.exp(logs - logs.max()))
        return votes


def _shared(total: float, weights: Array) -> Array:
    return np.asarray(total * weights / (weights.sum() or 1.0))
