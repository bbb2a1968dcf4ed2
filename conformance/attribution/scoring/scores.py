"""How near each hypothesis comes to the observed values, by one scorer."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from conformance.attribution.limits import current_limits
from conformance.attribution.scoring.hypotheses import as_rows, keys_of
from conformance.reference.layer import Array
from conformance.reference.work import count

WORST = 1e3  # a residual that is larger, or not finite, counts as this, lest one value drown the rest
_WORK_OF_A_ROW, _WORK_OF_A_VALUE = 10, 0.02  # for choosing a hypothesis and keeping its scores
_BATCH_WORK, _BATCH_SETUPS = 3e5, 4  # a batch takes the larger of these; it bounds how late a limit is noticed
_CONTENDERS = 1500  # the best of each size by each measure, which go on being ranked
_SAME_DIGITS = 5  # of two logarithms: hypotheses that agree so far compute the same, but for rounding


class Scorer(ABC):
    """Holds many hypotheses against some of the observed values. It may pass a wrong one, but drops no true one."""

    cost: float  # the work for a usual hypothesis
    setup: float = 0.0  # for a batch, however small
    most_rows: int = 2**14  # in a batch, for memory's sake

    def costs(self, rows: Array) -> Array:
        """Return the work for each of these hypotheses."""
        return np.full(len(rows), self.cost)

    def cannot_judge(self, rows: Array) -> Array:
        """Return for each hypothesis whether a bad score leaves it possible."""
        return np.zeros(len(rows), dtype=bool)

    @abstractmethod
    def compare(self, rows: Array) -> tuple[Array, Array]:
        """Return computed minus observed (NaN if unknown), and observed, as [hypothesis, value] over their size."""


@dataclass(frozen=True)
class Scores:
    """Several measures of each hypothesis's error, since two faults together can mislead any one."""

    rows: Array
    rms: Array
    typical: Array  # the geometric mean, which rewards being exactly right in places
    unlike: Array  # 1 - cosine, which does not reward merely shrinking the outputs
    uncorrelated: Array  # 1 - correlation, which does not reward merely having the right mean
    largest: Array
    spread: Array  # of the computed values, over that of the observed ones

    def __add__(self, other: "Scores") -> "Scores":
        return Scores(*(np.concatenate(pair) for pair in zip(vars(self).values(), vars(other).values(), strict=True)))

    def __len__(self) -> int:
        return len(self.rows)

    def where(self, chosen: Array | slice) -> "Scores":
        return Scores(*(column[chosen] for column in vars(self).values()))

    @property
    def sizes(self) -> Array:
        return np.asarray(np.count_nonzero(self.rows, axis=1))

    def of_size(self, size: int) -> "Scores":
        return self.where(self.sizes == size)


NO_SCORES = Scores(as_rows([]), *np.zeros((6, 0)))


class Scoreboard:
    """Remembers what one scorer has scored. Errors below `noise` say nothing."""

    def __init__(self, scorer: Scorer, noise: float) -> None:
        self.scorer, self._noise = scorer, noise
        self.singles = NO_SCORES  # and the hypothesis with no change
        self.sets_scored = 0
        self._measures: dict[int, list[float]] = {}  # by the key of a row
        self._contenders, self._fresh = NO_SCORES, NO_SCORES

    def is_scored(self, rows: Array) -> Array:
        return np.array([key in self._measures for key in keys_of(rows).tolist()], dtype=bool)

    def score(self, rows: Array) -> Scores:
        """Return the scores of the distinct rows, in order, as far as the limits let new ones be computed."""
        rows = rows[np.sort(np.unique(keys_of(rows), return_index=True)[1])]
        waiting, scorer = rows[~self.is_scored(rows)], self.scorer
        while len(waiting):
            affordable = np.cumsum(scorer.costs(waiting)) <= max(_BATCH_WORK, _BATCH_SETUPS * scorer.setup)
            batch, waiting = np.split(waiting, [min(max(1, affordable.sum()), scorer.most_rows)])
            self._score(batch)
            if len(waiting) and current_limits().is_over():
                rows = rows[self.is_scored(rows)]
                break
        measures = np.array([self._measures[key] for key in keys_of(rows).tolist()]).reshape(-1, 6)
        return Scores(rows, *measures.T)

    def residuals(self, rows: Array) -> Array:
        """Return the residuals of rows that are of no further interest."""
        parts = np.array_split(rows, -(-len(rows) // self.scorer.most_rows))
        residuals = np.concatenate([self.scorer.compare(part)[0] for part in parts])
        return np.asarray(np.clip(np.nan_to_num(residuals), -WORST, WORST))

    def _score(self, rows: Array) -> None:
        residuals, seen = self.scorer.compare(rows)
        count(_WORK_OF_A_ROW * len(rows) + _WORK_OF_A_VALUE * residuals.size)
        measures = _measures(residuals, seen, self._noise)
        self._measures.update(zip(keys_of(rows).tolist(), measures.T.tolist(), strict=True))
        scores = Scores(rows, *measures)
        self._fresh += scores
        self.singles += scores.where(scores.sizes <= 1)
        self.sets_scored += int((scores.sizes > 1).sum())

    def distinct(self, scores: Scores) -> Scores:
        """Return them without those that score just as a smaller or an earlier one does."""
        by_size = np.argsort(scores.sizes, kind="stable")
        rms, largest = (
            np.round(np.log(measure[by_size] + self._noise), _SAME_DIGITS) for measure in (scores.rms, scores.largest)
        )
        return scores.where(by_size[np.unique(rms + 1j * largest, return_index=True)[1]])

    def contenders(self) -> Scores:
        """Return the distinct hypotheses that rank well by some measure, among those of their size."""
        if len(self._fresh):
            pool = self.distinct(self._contenders + self._fresh)
            sizes = pool.sizes
            is_kept = sizes <= 1
            for size in np.unique(sizes[~is_kept]):
                (peers,) = np.nonzero(sizes == size)
                for measure in (pool.rms, pool.typical, pool.unlike, pool.uncorrelated):
                    is_kept[peers[np.argsort(measure[peers])[:_CONTENDERS]]] = True
            self._contenders, self._fresh = pool.where(is_kept), NO_SCORES
        return self._contenders


def _measures(residuals: Array, seen: Array, noise: float) -> Array:
    """Return the columns of `Scores` after its rows."""
    unknown = np.isnan(residuals)
    residuals, seen = np.clip(residuals, -WORST, WORST), np.broadcast_to(seen, residuals.shape)
    if unknown.any():
        residuals, seen = np.where(unknown, 0.0, residuals), np.where(unknown, 0.0, seen)
    missing = unknown.sum(axis=1)
    known = np.maximum(residuals.shape[1] - missing, 1)
    squares = np.einsum("ij,ij->i", residuals, residuals)
    cross = np.einsum("ij,ij->i", residuals, seen)
    power = np.einsum("ij,ij->i", seen, seen)
    sizes = np.abs(residuals)
    logs = np.log((sizes + noise).astype(np.float32)).sum(axis=1) - missing * np.log(noise)
    offset, level = residuals.sum(axis=1), seen.sum(axis=1)
    centred = squares - offset**2 / known, cross - offset * level / known, power - level**2 / known
    measures = [np.sqrt(squares / known), np.exp(logs / known), _unlike(squares, cross, power), _unlike(*centred)]
    variance = np.maximum(centred[0] + 2 * centred[1] + centred[2], 0.0)
    measures += [sizes.max(axis=1, initial=0.0), np.sqrt(variance / np.maximum(centred[2], noise**2))]
    return np.asarray(np.where(missing < residuals.shape[1], measures, WORST))


def _unlike(squares: Array, cross: Array, power: Array) -> Array:
    """Return 1 - the cosine between `seen` and `seen + residuals`, from their three inner products."""
    lengths = np.maximum(power * (power + 2 * cross + squares), np.finfo(float).tiny)
    return np.asarray(1 - (power + cross) / np.sqrt(lengths))
