"""Outputs that were rounded to a few decimals before they were saved in a binary file."""

from math import log

import numpy as np

from conformance.reference.layer import Array

_MOST_DECIMALS = 6
_ODDS = 1e9  # against so many values lying on the decimals by luck
_SAMPLE = 4096
_LEAST_DISTINCT = 2


def last_digit(array: Array) -> Array | None:
    """Return half of the last decimal for each element, as for printed numbers, or None if they were not rounded."""
    if array.dtype not in (np.float32, np.float64):
        return None
    finite = array[np.isfinite(array)]
    for decimals in range(1, _MOST_DECIMALS + 1):
        sample = finite[:: max(1, len(finite) // _SAMPLE)]
        if _are_rounded(sample, decimals) and _are_rounded(finite, decimals):
            return np.full(array.shape, 0.5 * 10.0**-decimals) if _is_no_luck(sample, decimals) else None
    return None


def _gaps(values: Array) -> Array:
    """Return the gaps between neighbouring floats. Numbers are often rounded as float32 and saved as float64."""
    with np.errstate(over="ignore"):
        single = values.astype(np.float32)
    return np.abs(np.spacing(single if np.array_equal(single, values) else values)).astype(np.float64)


def _are_rounded(values: Array, decimals: int) -> bool:
    wide = values.astype(np.float64)
    with np.errstate(over="ignore", invalid="ignore"):
        return bool((np.abs(wide - np.round(wide, decimals)) <= _gaps(values)).all())


def _is_no_luck(values: Array, decimals: int) -> bool:
    """Return whether too many values lie on these decimals for that to be chance.

    Whole numbers, halves and quarters say nothing: saturated units and masks give them.
    """
    telling = np.unique(np.abs(values[values % 0.25 != 0]))
    chances = np.minimum(2 * _gaps(telling) * 10.0**decimals, 1.0)
    return len(telling) >= _LEAST_DISTINCT and float(-np.log(chances).sum()) > log(_ODDS)
