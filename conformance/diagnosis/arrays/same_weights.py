"""Whether two layers hold the same numbers at all, however they are arranged."""

from itertools import product

import numpy as np

from conformance.reference.layer import Array, Layer

_ROUNDINGS = 4  # one on each side of a value, and of the largest, which both are divided by


def share_numbers(first: Layer, second: Layer, unit: float, printed: float) -> bool:
    """Whether W, R or both hold the other's numbers, but for their order, their signs, a factor and rounding.

    `unit` is the relative rounding of a weight, and `printed` the absolute one.
    """
    for (one, size), (other, other_size) in product(_magnitudes(first), _magnitudes(second)):
        if not size or not other_size:
            return True  # a layer that was not loaded
        limit = _ROUNDINGS * (printed / other_size + unit * (other + unit))
        if one.shape == other.shape and (np.abs(one - other) <= limit).all():
            return True
    return False


def _magnitudes(layer: Layer) -> list[tuple[Array, float]]:
    """Return the sorted sizes, as shares of the largest, and that largest: for each W and R, and for all together."""
    together = np.concatenate([tensor.ravel() for tensor in (layer.W, layer.R, layer.B) if tensor is not None])
    found = []
    for numbers in (*layer.W, *layer.R, np.concatenate([layer.W, layer.R], axis=2), together):
        sizes = np.sort(np.abs(numbers), axis=None)
        largest = float(sizes.max(initial=0.0))
        found.append((sizes / (largest or 1.0), largest))
    return found
