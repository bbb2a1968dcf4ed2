"""Pairs of changes whose effects, added up, come nearest to what was observed.

Two mild faults act almost independently. They may cancel so that neither looks good alone, but their sum does. Every
pair is estimated from the residuals of the single changes, so none costs a pass.
"""

import numpy as np

from conformance.attribution import tuning
from conformance.attribution.search.hypotheses import Space, as_rows
from conformance.attribution.search.scores import Stage
from conformance.reference.layer import Array


class Superposition:
    def __init__(self, space: Space, stage: Stage) -> None:
        self._space, self._residuals = space, stage.single_residuals
        distinct = stage.distinct(stage.scores.where(stage.scores.sizes <= 1))
        numbers = distinct.rows[(distinct.sizes == 1) & (distinct.largest < tuning.WORST), -1]
        self._numbers = numbers[np.argsort(-space.priors[numbers], kind="stable")][: tuning.MOST_SUPERPOSED]

    def _alone(self, numbers: Array) -> Array:
        return np.array([self._residuals[number] for number in numbers.tolist()])

    def pairs(self) -> Array:
        """The best first."""
        numbers = self._numbers
        if len(numbers) < 2:
            return as_rows([])
        alone = self._alone(numbers)
        effects = alone - self._residuals[0]
        # The squared length of one change's residual plus the other's effect.
        squares = (alone**2).sum(axis=1)[:, None] + 2 * alone @ effects.T + (effects**2).sum(axis=1)
        np.fill_diagonal(squares, np.inf)
        # The best single change is most changes' best partner, and is built on anyway.
        squares[:, np.bincount(squares.argmin(axis=1)).argmax()] = np.inf
        partners = np.argsort(squares, axis=1)[:, : tuning.SUPERPOSED_PARTNERS]
        estimates = np.take_along_axis(squares, partners, axis=1)
        best = np.argsort(estimates, axis=None, kind="stable")[: tuning.SUPERPOSED_PAIRS]
        return self._as_rows(numbers[best // partners.shape[1]], numbers[partners.ravel()[best]])

    def with_constants(self) -> Array:
        """Pairs of which one has a constant, the best first. Any mix of the effects of its scored values may serve."""
        by_constant: dict[tuple[object, ...], list[int]] = {}
        plain = []
        for number in self._numbers.tolist():
            change = self._space.changes[number]
            if change.constant is not None:
                by_constant.setdefault((change.constant.name, change.nodes, change.direction), []).append(number)
            if not change.fitted:
                plain.append(number)
        if not plain or not by_constant:
            return as_rows([])
        alone, lefts, starts = self._alone(np.array(plain)).T, [], []
        for numbers in by_constant.values():
            fitted = [number for number in numbers if self._space.changes[number].fitted]
            if not fitted:
                continue
            effects = self._alone(np.array(numbers)) - self._residuals[0]
            mildest = effects[np.argsort(np.linalg.norm(effects, axis=1))[: tuning.SUPERPOSED_VALUES]].T
            lefts.append(np.linalg.norm(alone - mildest @ np.linalg.lstsq(mildest, alone, rcond=None)[0], axis=0))
            starts.append(fitted[0])
        best = np.argsort(lefts, axis=None, kind="stable")[: tuning.SUPERPOSED_STARTS]
        return self._as_rows(np.array(starts, int)[best // len(plain)], np.array(plain)[best % len(plain)])

    def _as_rows(self, firsts: Array, seconds: Array) -> Array:
        pairs = zip(firsts.tolist(), seconds.tolist(), strict=True)
        return as_rows(tuple(sorted(pair)) for pair in pairs if self._space.are_compatible(*pair))
