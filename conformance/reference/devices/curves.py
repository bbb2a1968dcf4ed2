"""Stand-ins for tanh. A sigmoid is one too, since sigmoid(x) = (1 + tanh(x / 2)) / 2."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Protocol

import numpy as np

from conformance.reference.layer import Array

Lookup = Literal["nearest", "below", "toward zero", "interpolated"]
_LARGEST_EXPONENT = 80  # float32 overflows soon after


class Curve(Protocol):
    """A function that stands in for tanh."""

    def __call__(self, x: Array) -> Array:
        """Nearly tanh(x)."""


# A curve is called at every step on few values, where `np.clip` and `polyval` spend most of their time on checks.
def _within(x: Array, limit: float) -> Array:
    return np.asarray(np.minimum(np.maximum(x, -limit), limit))


def _polynomial(x: Array, coefficients: tuple[float, ...]) -> Array:
    total = coefficients[-1] * x + coefficients[-2]
    for coefficient in reversed(coefficients[:-2]):
        total = total * x + coefficient
    return total


@dataclass(frozen=True)
class Rational:
    """x P(x²) / Q(x²). Coefficients start from the constant term."""

    numerator: tuple[float, ...]
    denominator: tuple[float, ...]
    reach: float | None = None  # where the kernel stops using it, if not where it comes closest to 1
    jumps: bool = False  # to 1 beyond `reach`, rather than staying as it is

    def __call__(self, x: Array) -> Array:
        if self.reach is None:
            return _within(self._unclamped(_within(x, self._end)), 1)
        values = self._unclamped(_within(x, self.reach))
        if self.jumps:
            return np.where(np.abs(x) > self.reach, np.sign(x), values)
        return values

    @cached_property
    def _end(self) -> float:
        """Where the function comes closest to 1. Further out, some turn back toward zero and some grow past 1."""
        reach = np.linspace(0, 10, 1001)
        return float(reach[np.minimum(self._unclamped(reach), 1).argmax()])

    def _unclamped(self, x: Array) -> Array:
        square = x * x
        return np.asarray(x * _polynomial(square, self.numerator) / _polynomial(square, self.denominator))

    def __str__(self) -> str:
        return f"a rational function of degree {2 * len(self.numerator) - 1}/{2 * len(self.denominator) - 2}"


@dataclass(frozen=True)
class Table:
    """Entries `step` apart, one of them at `offset`, from -`reach` to `reach`."""

    step: float
    reach: float
    lookup: Lookup = "nearest"
    offset: float = 0.0

    def __call__(self, x: Array) -> Array:
        position = (_within(x, self.reach) - self.offset) / self.step
        if self.lookup == "nearest":
            return self._entry(np.rint(position))
        if self.lookup == "toward zero":
            return self._entry(np.trunc(position))
        below = np.floor(position)
        if self.lookup == "below":
            return self._entry(below)
        share = position - below
        return np.asarray((1 - share) * self._entry(below) + share * self._entry(below + 1))

    def _entry(self, index: Array) -> Array:
        return np.asarray(np.tanh(self.offset + index * self.step))

    def __str__(self) -> str:
        if self.lookup == "interpolated":
            return "an interpolated table"
        return "a table"


@dataclass(frozen=True)
class Piecewise:
    """Straight pieces for |x|, each as its start, slope and intercept. They need not meet."""

    pieces: tuple[tuple[float, float, float], ...]

    def __call__(self, x: Array) -> Array:
        starts, slopes, intercepts = np.array(self.pieces).T
        piece = np.searchsorted(starts, np.abs(x), side="right") - 1
        return np.asarray(np.sign(x) * (slopes[piece] * np.abs(x) + intercepts[piece]))

    def __str__(self) -> str:
        return "a piecewise linear function"


@dataclass(frozen=True)
class FromExponential:
    """Through exp(x) as (1 + x / n) ** n for n = `power`, or with none as the bits of a float, which are linear."""

    power: int | None = None
    shift: float = 0.0  # of the exponent, which spreads the error of the linear bits evenly

    def __call__(self, x: Array) -> Array:
        exponent = _within(-2 * x, _LARGEST_EXPONENT)
        if self.power is not None:
            exponential = np.maximum(1 + exponent / self.power, 0) ** self.power
        else:
            bits = exponent / np.log(2) - self.shift
            exponential = np.exp2(np.floor(bits)) * (1 + bits % 1)
        return np.asarray(2 / (1 + exponential) - 1)

    def __str__(self) -> str:
        return "a fast exponential"


@dataclass(frozen=True)
class Bent:
    """tanh, moved by `offsets` at the `knots` of |x| and by straight lines between them: a curve fitted to data."""

    knots: tuple[float, ...]
    offsets: tuple[float, ...]

    def __call__(self, x: Array) -> Array:
        return np.asarray(np.tanh(x) + np.sign(x) * np.interp(np.abs(x), self.knots, self.offsets))

    def __str__(self) -> str:
        return "a curve fitted to the data"
