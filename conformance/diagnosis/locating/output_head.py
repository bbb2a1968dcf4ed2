"""Recognising a difference that is made after the recurrent nodes, such as a head with other weights or no bias."""

from collections.abc import Iterator
from itertools import permutations

import numpy as np

from conformance.attribution.problem import Problem
from conformance.attribution.trial import Trial
from conformance.reference.forward import run
from conformance.reference.layer import Array

_SPARE = 6  # values beyond the fitted ones, lest any output fit
_MOST_VALUES = 2**22


def arises_afterwards(problem: Problem) -> str | None:
    """Return how the wrong outputs follow from the recurrent nodes' right ones, if a linear map gives them all."""
    declared = Trial(problem)
    if not declared.has_shapes or not problem.calls or not np.isfinite(declared.error):
        return None
    limits, ways = declared.tolerances.least(problem.precision, declared.slack), []
    for name, seen in problem.observed.items():
        if (declared.errors[name] <= limits[name]).all():
            continue
        # The fit has to be as good as rounding, and far better than the model's own.
        limit = min(float(np.max(limits[name])), float(declared.errors[name].max()) / 100)
        tried = _linear_maps(problem, seen, declared.outputs[name])
        way = next((words for words, left in tried if left <= limit), None)
        if not way:
            return None
        ways.append(f"{name} is {way}")
    return "; ".join(ways) or None


def _linear_maps(problem: Problem, seen: Array, declared: Array) -> Iterator[tuple[str, float]]:
    """Yield each linear map in words, with the error that it leaves."""
    if seen.ndim < 2 or not 0 < seen.size <= _MOST_VALUES:
        return
    rows, declared_rows = seen.reshape(-1, seen.shape[-1]), declared.reshape(-1, seen.shape[-1])
    if len(rows) > _SPARE and np.ptp(rows, axis=0).all():
        yield (
            "off by a constant in each column, as when a bias is missing",
            float(np.ptp(rows - declared_rows, axis=0).max()) / 2,
        )
        left = max(_left_by_fit(declared_rows[:, [at]], rows[:, [at]]) for at in range(min(rows.shape[1], 1024)))
        yield "scaled and shifted, column by column", left
    node, layer, feed = problem.calls[-1]
    for axes in permutations(range(seen.ndim), 2):
        if (seen.shape[axes[0]], seen.shape[axes[1]]) == (feed.steps, feed.batch):
            Y = run(layer, feed)["Y"].swapaxes(1, 2).reshape(feed.steps * feed.batch, -1)
            left = _left_by_fit(Y, np.moveaxis(seen, axes, (0, 1)).reshape(len(Y), -1))
            yield f'another linear function of the Y of "{node}"', left


def _left_by_fit(features: Array, wanted: Array) -> float:
    # Repeated rows, such as padded ones, are no further evidence.
    if features.size > _MOST_VALUES or len(np.unique(wanted, axis=0)) <= features.shape[1] + _SPARE:
        return np.inf
    design = np.column_stack([features, np.ones(len(features))])
    weights = np.linalg.lstsq(design, wanted, rcond=1e-6)[0]
    return float(np.abs(design @ weights - wanted).max())
