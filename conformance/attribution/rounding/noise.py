"""Rounding that a model is known to have, though not value by value: that of 8-bit numbers, or of a table."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from conformance.reference.layer import Array, Tensors

_PEAK_MARGIN = 2.0  # over the largest value of a few draws
_OWN_MARGIN = 30.0  # over the largest draw of one element, which can be small by chance
_SIZE_MARGIN = 1.4  # over their rms, where there are many values
_SLICE_MARGIN = 2.5  # for one step, row or unit, whose few errors go together
_SPREADS = 4.0  # of the draws' own rms, which varies much where one weight's error reaches every value alike
_AMONG_IN_SIZE, _AMONG_AT_THE_PEAK = 1.2, 1.5  # over the largest draw: a sound error is seldom past these
_FEW_VALUES = 3.0  # widens a margin by this over the root of the number of values
_LEAST_SHARE = 0.4  # of the draws' rms: the other side may have only the weights' part, or only the signals'
_VALUES_ALIKE = 8  # outputs share their weights, so about this many errors count as one


@dataclass(frozen=True, eq=False)
class Noise:
    """Draws of what the rounding does to the outputs. An error has to be like them in size and in spread."""

    draws: Sequence[Tensors]
    is_exhaustive: bool = False  # together they move every element that the rounding can
    is_assumed: bool = False  # the outputs do not show that there is such rounding, only that it would be large enough

    @cached_property
    def limits(self) -> dict[str, Array | float]:
        """The most that each element may be off by."""
        if not self.is_exhaustive:
            return dict(self.peaks)
        largest = {name: np.max([np.abs(draw[name]) for draw in self.draws], axis=0) for name in self.peaks}
        return {name: np.minimum(peak, _OWN_MARGIN * largest[name]) for name, peak in self.peaks.items()}

    @cached_property
    def peaks(self) -> dict[str, float]:
        """The most that one element may be off by."""
        peaks = {}
        for name, first in self.draws[0].items():
            largest = max(float(np.abs(draw[name]).max(initial=0.0)) for draw in self.draws)
            peaks[name] = _widened(_PEAK_MARGIN, first.size) * largest
        return peaks

    def accounts_for(self, errors: Tensors, allowed: dict[str, Array | float]) -> bool:
        """Return whether the errors are like the draws, in all and along every axis.

        `allowed` is what each output may be off by for other reasons.
        """
        for name, error in errors.items():
            left = np.maximum(error - allowed[name], 0.0)
            draws = np.stack([draw[name] for draw in self.draws])
            if not left.size:
                continue
            if _stands_out(left.reshape(1, -1), draws.reshape(len(draws), 1, -1), _SIZE_MARGIN):
                return False
            for axis, length in enumerate(left.shape):
                slices = np.moveaxis(draws, axis + 1, 1).reshape(len(draws), length, -1)
                if _stands_out(np.moveaxis(left, axis, 0).reshape(length, -1), slices, _SLICE_MARGIN):
                    return False
        return True

    def lies_among_the_draws(self, errors: Tensors, allowed: dict[str, Array | float]) -> bool:
        """Return whether the errors are hardly larger than the largest draw, which takes more than being like one."""
        for name, error in errors.items():
            left, draws = np.maximum(error - allowed[name], 0.0), [draw[name] for draw in self.draws]
            if rms([left]) > _AMONG_IN_SIZE * max(rms([draw]) for draw in draws):
                return False
            if left.max(initial=0.0) > _AMONG_AT_THE_PEAK * np.abs(draws).max(initial=0.0):
                return False
        return True

    def log_evidence(self, without: Tensors, remaining: Tensors) -> float:
        """Return the log of how much likelier the `remaining` errors are than those `without` a change, as noise."""
        total = 0.0
        for name, left in remaining.items():
            size = rms(draw[name] for draw in self.draws)
            if size or left.any():
                gain = np.sum(without[name] ** 2 - left**2) / (2 * max(_LEAST_SHARE * size, rms([left])) ** 2)
                total += float(gain) / min(_VALUES_ALIKE, left.size)
        return total

    def shortened(self, length: int) -> "Noise":
        """Return the draws for the first calls of a stream."""
        return replace(self, draws=[{name: tensor[:length] for name, tensor in draw.items()} for draw in self.draws])


def rms(tensors: Iterable[Array]) -> float:
    """Return the root mean square of all the values."""
    values = np.concatenate([np.zeros(0), *(np.ravel(tensor) for tensor in tensors)])
    return float(np.sqrt(np.mean(values**2))) if values.size else 0.0


def _stands_out(errors: Array, draws: Array, margin: float) -> bool:
    """Whether the rms of any slice is unlike the draws'. The axes are [slice, value] and [draw, slice, value]."""
    sizes = np.sqrt(np.mean(draws**2, axis=2))
    usual, spread = np.sqrt(np.mean(sizes**2, axis=0)), sizes.std(axis=0, ddof=1)
    usual, spread = np.maximum(usual, rms([usual])), np.maximum(spread, rms([spread]))
    limit = _widened(margin, errors.shape[1]) * usual + _SPREADS * spread
    return bool((np.sqrt(np.mean(errors**2, axis=1)) > limit).any())


def _widened(margin: float, values: int) -> float:
    return float(margin * (1 + _FEW_VALUES / np.sqrt(max(values, 1))))
