"""The one fitter of many free numbers."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from conformance.reference.layer import Array

_LARGEST = 1e6  # stands in for a residual that is not finite
_STALLED = 1e-3  # of the sum of squares: a step that gains less ends the fit


class _CloseEnoughError(Exception):
    """Ends a fit early."""


def least_squares(residual: Callable[[Array], Array], start: Array, enough: float, most_steps: int) -> Array:
    """Return the point with the smallest residual that a fit from `start` meets. It ends once that is `enough`."""
    from scipy import optimize  # slow to import, and most diagnoses fit nothing

    best, smallest = start, np.inf

    def watched(point: Array) -> Array:
        nonlocal best, smallest
        left = np.clip(np.nan_to_num(residual(point), nan=_LARGEST), -_LARGEST, _LARGEST)
        if (size := float(left @ left)) < smallest:
            best, smallest = point.copy(), size
            if np.abs(left).max() <= enough:
                raise _CloseEnoughError
        return np.asarray(left)

    with suppress(_CloseEnoughError):
        optimize.least_squares(watched, start, max_nfev=most_steps, ftol=_STALLED, gtol=None)
    return best
