"""Guessing where each step and row of a layer lies in an output. Whoever uses a guess has to check it."""

from collections.abc import Iterator
from itertools import permutations
from math import prod

import numpy as np

from conformance.reference.layer import Array


def by_step_and_row(shape: tuple[int, ...], steps: int, rows: int) -> Iterator[Array]:
    """Yield guesses at where each step and row lies in an output, as flat indices [step, row, value]."""
    size = prod(shape)
    if not size or size % (steps * rows):
        return
    numbers = np.arange(size).reshape(shape).squeeze()
    wanted = [length for length in (steps, rows) if length > 1]
    for axes in permutations(range(numbers.ndim), len(wanted)):
        if [numbers.shape[axis] for axis in axes] == wanted:
            yield np.moveaxis(numbers, axes, range(len(axes))).reshape(steps, rows, -1)
    # Axes may have been merged, as when frames are joined into a signal.
    yield numbers.reshape(steps, rows, -1)
    if len(wanted) > 1:
        yield numbers.reshape(rows, steps, -1).swapaxes(0, 1)


def by_row(shape: tuple[int, ...], steps: int, rows: int) -> Iterator[Array]:
    """Yield guesses at where each row lies in an output with or without a time axis, as indices [1, row, value]."""
    yield from by_step_and_row(shape, 1, rows)
    if steps > 1:
        for numbers in by_step_and_row(shape, steps, rows):
            yield numbers.swapaxes(0, 1).reshape(1, rows, -1)
