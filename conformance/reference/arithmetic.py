"""Stand-ins for finite precision, applied at each place where a real kernel rounds."""

import math
from dataclasses import dataclass

import numpy as np

from conformance.reference.layer import Array, Feed, Layer


class Arithmetic:
    """Plain float64. A subclass rounds or disturbs the values that pass through its methods."""

    def layer(self, layer: Layer) -> Layer:
        """Return the layer with its weights as they are stored, and its functions as they are computed."""
        return layer

    def feed(self, feed: Feed) -> Feed:
        return feed

    def recurrent(self, value: Array) -> Array:
        """Return the hidden state, [..., batch, unit], as it enters the product with R."""
        return value

    def state(self, value: Array) -> Array:
        """Return the hidden state as a step leaves it."""
        return self.result(value)

    def operand(self, value: Array) -> Array:
        """Return a value as it enters a matrix product."""
        return value

    def result(self, value: Array) -> Array:
        """Return a product, a bias or a state as it is kept."""
        return value

    def activation(self, value: Array) -> Array:
        return self.result(value)


EXACT = Arithmetic()


class Jitter(Arithmetic):
    """Relative noise of size `unit`. When `steady`, it is the same at every step, as an approximation's error is."""

    def __init__(self, unit: float, seed: int, steady: bool) -> None:
        self._steady = steady
        self._random = np.random.RandomState(seed)
        self._pool = self._random.uniform(-unit, unit, 4099)

    def _noise(self, shape: tuple[int, ...]) -> Array:
        start = 0 if self._steady else self._random.randint(len(self._pool))
        size = math.prod(shape)
        if start + size <= len(self._pool):
            return self._pool[start : start + size].reshape(shape)
        return np.resize(np.roll(self._pool, -start), shape)

    def operand(self, value: Array) -> Array:
        return np.asarray(value * (1 + self._noise(value.shape)))

    result = operand

    def activation(self, value: Array) -> Array:
        # Kernels build tanh and sigmoid from exp, so their error does not shrink with their value.
        size = np.clip(np.abs(value), 0.25, np.finfo(np.float64).max)  # finite, so that an infinity stays one
        return np.asarray(value + size * self._noise(value.shape))


@dataclass(frozen=True)
class Rounded(Arithmetic):
    """The factors of every product, rounded or cut to `bits` significant bits."""

    bits: int
    truncate: bool = False

    def operand(self, value: Array) -> Array:
        return round_to_bits(value, self.bits, self.truncate)


def round_to_bits(value: Array, bits: int, truncate: bool = False) -> Array:
    """Return the values rounded, or cut, to so many significant bits."""
    fraction, exponent = np.frexp(value)
    return np.asarray(np.ldexp((np.trunc if truncate else np.rint)(np.ldexp(fraction, bits)), exponent - bits))
