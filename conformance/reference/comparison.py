"""The one judge of closeness. Callers differ in how they come by their limits, and in nothing else."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from conformance.reference.layer import Array, Tensors

Limits = Mapping[str, Array | float]  # for each output: one number, or one for each element


@dataclass(frozen=True, eq=False)
class Expected:
    """The right outputs, and how far from them an answer may be."""

    values: Tensors  # float64; each of them has to be observed
    limits: Limits
    dtypes: Mapping[str, str] = field(default_factory=dict)  # none for printed numbers, or those that were cast


class Malformed(NamedTuple):
    """An output whose values cannot be judged."""

    output: str
    what: str


class Comparison(NamedTuple):
    """Which outputs are wrong, and by how much."""

    wrong: list[str]
    error: float  # of the element that comes closest to its limit, or passes it furthest
    tolerance: float  # that element's limit
    malformed: Malformed | None  # the first output that is missing, or has the wrong dtype

    @property
    def passes(self) -> bool:
        return not self.wrong and self.malformed is None


def compare(observed: Tensors, expected: Expected) -> Comparison:
    """Hold the observed outputs against the expected ones.

    Presence comes first, then dtype, shape and values. NaN and infinity have to be just where they are expected.
    """
    wrong, malformed = [], None
    worst = (-1.0, 0.0, 0.0)
    for name, wanted in expected.values.items():
        limit = expected.limits[name]
        flaw = _flaw(name, observed.get(name), expected.dtypes.get(name))
        malformed = malformed or flaw
        if flaw or np.shape(observed[name]) != np.shape(wanted):
            error, tolerance = float("inf"), float(np.max(limit, initial=0.0))
        else:
            error, tolerance = _nearest_to_limit(errors(observed[name], wanted), limit)
        if error == np.inf or not error <= tolerance:
            wrong.append(name)
        worst = max(worst, (error / max(tolerance, 1e-300), error, tolerance))
    return Comparison(wrong, worst[1], worst[2], malformed)


def _flaw(name: str, seen: Array | None, dtype: str | None) -> Malformed | None:
    """Return why an output cannot be judged, if it is missing or of another type."""
    if seen is None:
        return Malformed(name, "the output is missing")
    if dtype is None:
        return None
    if not isinstance(seen, np.ndarray | np.generic):
        return Malformed(name, f"it is a {type(seen).__name__}, not an array")
    if seen.dtype.name != dtype:
        return Malformed(name, f"the dtype is {seen.dtype.name}, not {dtype}")
    return None


def _nearest_to_limit(error: Array, limit: Array | float) -> tuple[float, float]:
    if np.ndim(limit) == 0 or not error.size:
        return float(error.max(initial=0.0)), float(np.max(limit, initial=0.0))
    limits = np.broadcast_to(limit, error.shape)
    with np.errstate(all="ignore"):
        at = np.argmax(error / np.maximum(limits, 1e-300))
    return float(error.flat[at]), float(limits.flat[at])


def wrong_elements(seen: Array, wanted: Array, limit: Array | float) -> Array:
    """Return a mask of the elements for which `compare` fails an output."""
    error = errors(seen, wanted)
    return np.asarray(~(error <= limit) | np.isinf(error))


def errors(observed: Array, expected: Array) -> Array:
    """Return the absolute differences.

    NaN agrees only with NaN, and an infinity only with itself; any other pair with one of them gives infinity.
    """
    seen = np.asarray(observed, dtype=np.float64)
    with np.errstate(invalid="ignore", over="ignore"):
        difference = np.asarray(np.abs(seen - expected))
    undefined = np.isnan(difference)
    if not undefined.any():
        return difference
    alike = (seen == expected) | (np.isnan(seen) & np.isnan(expected))
    return np.where(undefined, np.where(alike, 0.0, np.inf), difference)


def largest_error(observed: Array, expected: Array) -> float:
    """Return the largest of `errors`, or infinity if the shapes differ."""
    if observed.shape != expected.shape:
        return float("inf")
    return float(errors(observed, expected).max(initial=0.0))
