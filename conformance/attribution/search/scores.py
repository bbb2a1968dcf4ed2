"""How near each hypothesis comes on one screen, and which are worth building on."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from conformance.attribution import tuning
from conformance.attribution.effort import current_effort
from conformance.attribution.search.hypotheses import as_rows, keys_of
from conformance.attribution.tuning import WORST
from conformance.reference.layer import Array


class Screen(ABC):
    """A cheap way to hold many hypotheses against some of the observed values. It may pass a wrong one."""

    cost: float  # for a usual hypothesis
    setup: float = 0.0  # for a batch, however small

    def costs(self, rows: Array) -> Array:
        return np.full(len(rows), self.cost)

    def setup_for(self, rows: Array) -> float:
        return self.setup

    def cost_of_batch(self, rows: Array) -> float:
        return self.setup_for(rows) + float(self.costs(rows).sum())

    def cannot_judge(self, rows: Array) -> Array:
        """For each hypothesis, whether a bad score leaves it possible."""
        return np.zeros(len(rows), dtype=bool)

    @abstractmethod
    def compare(self, rows: Array) -> tuple[Array, Array]:
        """Computed minus observed (NaN if unknown), and observed: [hypothesis, value], over the output's size."""


@dataclass(frozen=True)
class Scores:
    rows: Array
    rms: Array
    typical: Array  # the geometric mean, which rewards being exactly right in places
    unlike: Array  # 1 - cosine, which does not reward merely shrinking the outputs
    uncorrelated: Array  # 1 - correlation, which does not reward merely having the right mean
    largest: Array

    def __add__(self, other: "Scores") -> "Scores":
        return Scores(*(np.concatenate(pair) for pair in zip(vars(self).values(), vars(other).values(), strict=True)))

    def __len__(self) -> int:
        return len(self.rows)

    def where(self, chosen: Array | slice) -> "Scores":
        return Scores(*(column[chosen] for column in vars(self).values()))

    def of(self, rows: Array) -> "Scores":
        """Those of `rows` that have been scored."""
        return self.where(np.isin(keys_of(self.rows), keys_of(rows)))

    @property
    def sizes(self) -> Array:
        return np.asarray(np.count_nonzero(self.rows, axis=1))

    def of_size(self, size: int) -> "Scores":
        return self.where(self.sizes == size)

    def peers(self) -> "Scores":
        """Those that are about as good as the best, the best first."""
        order = np.argsort(self.rms, kind="stable")
        return self.where(order[self.rms[order] <= tuning.PEERS * self.rms.min(initial=np.inf)])


NO_SCORES = Scores(as_rows([]), *np.zeros((5, 0)))


class Stage:
    """One screen, with what it has scored and what it may still spend."""

    def __init__(self, screen: Screen, budget: float, noise: float) -> None:
        self.screen, self.budget, self._noise = screen, budget, noise
        self.scores = NO_SCORES
        self.single_residuals: dict[int, Array] = {}  # by the change's number, with 0 for none
        self._keys: set[int] = set()
        self._pool, self._pooled = NO_SCORES, 0

    @property
    def is_spent(self) -> bool:
        return self.budget < self.screen.cost

    def score(self, rows: Array, is_free: bool = False) -> Scores:
        """Score the rows that are new, in order, as far as the budget goes or, if they are free, all of them."""
        keys = keys_of(rows)
        first = np.sort(np.unique(keys, return_index=True)[1])
        rows = rows[first[[key not in self._keys for key in keys[first].tolist()]]]
        spent = np.cumsum(self.screen.costs(rows))
        if not is_free:
            rows, spent = rows[spent <= self.budget], spent[spent <= self.budget]
        fresh = NO_SCORES
        batch_numbers = spent // max(tuning.BATCH_COST, self.screen.setup)
        for number in np.unique(batch_numbers):
            if len(self._keys) and current_effort().is_over():
                break
            batch = rows[batch_numbers == number]
            residuals, seen = self.screen.compare(batch)
            fresh += Scores(batch, *self._summary(residuals, seen))
            for at in np.flatnonzero(batch[:, -2] == 0).tolist():
                sample = residuals[at, :: 1 + residuals.shape[1] // tuning.MOST_VALUES]
                self.single_residuals[int(batch[at, -1])] = np.clip(np.nan_to_num(sample), -WORST, WORST)
            self._keys.update(keys_of(batch).tolist())
            if not is_free:
                self.budget -= self.screen.cost_of_batch(batch)
        self.scores += fresh
        return fresh

    def _summary(self, residuals: Array, seen: Array) -> Array:
        unknown = np.isnan(residuals)
        residuals, seen = np.clip(residuals, -WORST, WORST), np.broadcast_to(seen, residuals.shape)
        if unknown.any():
            residuals, seen = np.where(unknown, 0.0, residuals), np.where(unknown, 0.0, seen)
        missing = unknown.sum(axis=1)
        count = np.maximum(residuals.shape[1] - missing, 1)
        squares, cross, power = (
            np.einsum("ij,ij->i", *pair) for pair in ((residuals, residuals), (residuals, seen), (seen, seen))
        )
        sizes = np.abs(residuals)
        logs = np.log((sizes + self._noise).astype(np.float32)).sum(axis=1) - missing * np.log(self._noise)
        offset, level = residuals.sum(axis=1), seen.sum(axis=1)
        centred = squares - offset**2 / count, cross - offset * level / count, power - level**2 / count
        measures = [np.sqrt(squares / count), np.exp(logs / count), _unlike(squares, cross, power), _unlike(*centred)]
        measures.append(sizes.max(axis=1, initial=0.0))
        return np.asarray(np.where(missing < residuals.shape[1], measures, WORST))

    def moving(self, least: float) -> list[int]:
        """The changes that by themselves move some value this far."""
        declared = self.single_residuals[0]
        return [number for number, own in self.single_residuals.items() if np.abs(own - declared).max() > least]

    def distinct(self, scores: Scores) -> Scores:
        """Without those that score just as a smaller or an earlier one does."""
        by_size = np.argsort(scores.sizes, kind="stable")
        rms, largest = (
            np.round(np.log(each[by_size] + self._noise), tuning.SAME_SCORE_DIGITS)
            for each in (scores.rms, scores.largest)
        )
        return scores.where(by_size[np.unique(rms + 1j * largest, return_index=True)[1]])

    def contenders(self) -> Scores:
        """The distinct hypotheses that rank well by some measure, among those of their size."""
        if self._pooled == len(self.scores):
            return self._pool
        pool = self.distinct(self._pool + self.scores.where(slice(self._pooled, None)))
        kept, sizes = np.zeros(len(pool), dtype=bool), pool.sizes
        for size in np.unique(sizes):
            (peers,) = np.nonzero(sizes == size)
            for measure in (pool.rms, pool.typical, pool.unlike, pool.uncorrelated):
                kept[peers[np.argsort(measure[peers])[: tuning.POOL]]] = True
        self._pool, self._pooled = pool.where(kept | (sizes <= 1)), len(self.scores)
        return self._pool

    def leader(self) -> Scores:
        """The best of any size."""
        scores = self.scores
        return scores.where(np.argmin((scores.rms + self._noise) * tuning.LEADER_TOLL**scores.sizes, keepdims=True))


def _unlike(squares: Array, cross: Array, power: Array) -> Array:
    """1 - the cosine between `seen` and `seen + residuals`, from their three inner products."""
    lengths = np.maximum(power * (power + 2 * cross + squares), np.finfo(float).tiny)
    return np.asarray(1 - (power + cross) / np.sqrt(lengths))
