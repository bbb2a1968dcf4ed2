"""The steps at which outputs start to go wrong, for causes that could strike at any step."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from conformance.causes.registry import Situation
from conformance.reference.comparison import errors
from conformance.reference.layer import Array
from conformance.reference.placements import by_step_and_row

# Of the largest error, from which a step counts as wrong. Noise, or a second fault, may cover the first ones.
_SHARES = (1e-3, 0.02, 0.1, 0.3)
_MOST_PLACEMENTS = 2


def wrong_from_steps(situation: Situation) -> list[int]:
    """Return guesses at how many steps the last layer computes before the first wrong one."""
    found = set()
    for name in situation.wrong:
        seen, declared = situation.observed[name], situation.declared[name]
        if seen.shape == declared.shape:
            for by_step in _by_step(errors(seen, declared), situation):
                found |= {int(np.argmax(by_step >= share * by_step.max())) for share in _SHARES}
    return sorted(found - {0})


def _by_step(error: Array, situation: Situation) -> Iterator[Array]:
    """Yield the largest error of each step in the order of computation, for each way that the output may hold them."""
    _, layer, feed = situation.calls[-1]
    for placement in islice(by_step_and_row(error.shape, feed.steps, feed.batch), _MOST_PLACEMENTS):
        placed = error.ravel()[placement]
        sides = np.array_split(placed, min(layer.directions, placed.shape[2]), axis=2)
        for direction, side in enumerate(sides):
            by_step = side.max(axis=(1, 2))
            yield by_step[::-1] if layer.runs_backward(direction) else by_step
