"""Ways to round numbers to few bits. Each gives back float64 values that lie on its grid."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np

from conformance.reference.arithmetic import round_to_bits
from conformance.reference.layer import Array

Axes = tuple[int, ...] | None
RoundingMode = Literal["nearest", "toward zero", "down"]
Scaling = Literal["symmetric", "full-range", "half-step", "power-of-two", "affine", "min-max"]

_TO_INTEGER: dict[RoundingMode, Callable[[Array], Array]] = {
    "nearest": np.rint,
    "toward zero": np.trunc,
    "down": np.floor,
}


class Grid(Protocol):
    """A set of numbers that values are rounded to."""

    def __call__(self, values: Array, axes: Axes = None) -> Array:
        """Return the rounded values. If the grid has a scale, those along `axes` share one; with None, all do."""


def _rounded_how(direction: RoundingMode) -> str:
    if direction == "nearest":
        return ""
    return f", rounded {direction}"


@dataclass(frozen=True)
class FixedPoint:
    """Multiples of 1 / `per_unit`. With `bits`, those that a signed integer of that width holds."""

    per_unit: int
    bits: int | None = None
    direction: RoundingMode = "nearest"

    def __call__(self, values: Array, axes: Axes = None) -> Array:
        codes = _TO_INTEGER[self.direction](values * self.per_unit)
        if self.bits is not None:
            codes = np.clip(codes, -(2 ** (self.bits - 1)), 2 ** (self.bits - 1) - 1)
        return np.asarray(codes / self.per_unit)

    def __str__(self) -> str:
        words = f"multiples of 1/{self.per_unit}"
        if self.bits is not None:
            words = f"{self.bits}-bit {words}"
        return words + _rounded_how(self.direction)


@dataclass(frozen=True)
class Scaled:
    """Integers of `bits` bits, times a scale that is chosen from the values.

    For 8 bits, the largest magnitude becomes 127 (symmetric), 128 (full-range) or 127.5 (half-step, as in torch), or
    fits under a power of two. `affine` spreads 255 steps over the range with zero on the grid, as ONNX's
    DynamicQuantizeLinear does; `min-max` has the two ends on it.
    """

    bits: int = 8
    scaling: Scaling = "symmetric"
    direction: RoundingMode = "nearest"
    nudge: float = 0.0  # the relative error of dividing by the scale, which tips close calls

    def __call__(self, values: Array, axes: Axes = None) -> Array:
        if not values.size:
            return values
        half = 2 ** (self.bits - 1)
        low, high = values.min(axis=axes, keepdims=True), values.max(axis=axes, keepdims=True)
        to_integer, values = _TO_INTEGER[self.direction], values * (1 + self.nudge)
        if self.scaling == "min-max":
            step = _nonzero((high - low) / (2 * half - 1))
            return np.asarray(low + step * to_integer((values - low) / step))
        if self.scaling == "affine":
            low, high = np.minimum(low, 0), np.maximum(high, 0)
            step = _nonzero((high - low) / (2 * half - 1))
            zero = np.rint(-low / step)
            return np.asarray(step * np.clip(to_integer(values / step), -zero, 2 * half - 1 - zero))
        largest = _nonzero(np.maximum(-low, high))
        if self.scaling == "power-of-two":
            step = 2.0 ** np.ceil(np.log2(largest)) / half
        else:
            step = largest / (half - {"symmetric": 1, "half-step": 0.5, "full-range": 0}[self.scaling])
        return np.asarray(step * np.clip(to_integer(values / step), -half, half - 1))

    def __str__(self) -> str:
        return f"{self.bits}-bit {self.scaling} integers{_rounded_how(self.direction)}"


def _nonzero(scale: Array) -> Array:
    return np.where(scale > 0, scale, 1.0)


@dataclass(frozen=True)
class Floating:
    """A floating-point type with `bits` significant bits."""

    bits: int
    name: str
    truncate: bool = False

    def __call__(self, values: Array, axes: Axes = None) -> Array:
        return round_to_bits(values, self.bits, self.truncate)

    def __str__(self) -> str:
        return self.name + _rounded_how("toward zero" if self.truncate else "nearest")
