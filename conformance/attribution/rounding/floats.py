"""Narrower floating-point types: float32 for float64, TF32, float16 and bfloat16."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from conformance.attribution.rounding.residual import correlation, follows_the_outputs, peak_of, size_of, without
from conformance.attribution.trial import Trial
from conformance.reference.arithmetic import Arithmetic, Rounded, round_to_bits
from conformance.reference.comparison import Expected, compare
from conformance.reference.layer import Array, Tensors
from conformance.reference.program import evaluate
from conformance.reference.tolerance import PRECISIONS, Precision, magnitude

_COARSER = {"float32": "float32", "float16": "TF32 or float16", "bfloat16": "bfloat16"}
# Rounding touches nearly every value: these quantiles of the error reach at least these shares of its largest.
_SPREAD = {0.9: 0.04, 0.5: 0.004}
_OWN_ROUNDING = 0.3  # of a unit: the typical error of storing an output
_LUCK = 3  # standard deviations of a correlation
_DECOYS = (1.1, 1.27, 1.44, 1.61, 1.78, 1.93)  # factors, each of which moves the grid of the floats
_FURTHER_DECOYS = tuple(1.031 + 0.0313 * step for step in range(30))
_CLEAR_OF_LUCK = 8  # standard deviations, which even six decoys establish
_ALIKE, _SOMEWHAT_ALIKE = 0.5, 0.15  # correlations
_SIZE_IF_ALIKE, _SIZE_IF_CUT, _SIZE_OF_NOISE, _SIZE_IF_STORED = (0.1, 4), (0.5, 2), (0.2, 2.5), (0.2, 6)
_PEAKIER = 2.5  # times the ratio of largest to median that rounding has
_CUT_ALIKE = 0.9
_ENOUGH_SMALL_VALUES = 5  # each lies on the coarse steps by luck one time in four at most


def coarser_floats(trial: Trial) -> str | None:
    """Return the name of the type that accounts for the trial's error, if one does."""
    for name, words in _COARSER.items():
        precision = PRECISIONS[name]
        if precision.bits < trial.problem.precision.bits and trial.fits(precision) and _looks_like(trial, precision):
            return words
    return None


@dataclass(frozen=True)
class _Decoy(Arithmetic):
    """Rounds as much as the real type does, but to other values."""

    bits: int
    factor: float
    truncate: bool = False

    def operand(self, value: Array) -> Array:
        return round_to_bits(value * self.factor, self.bits, self.truncate) / self.factor


@dataclass(frozen=True)
class _Shrunk(Arithmetic):
    share: float

    def operand(self, value: Array) -> Array:
        return value * (1 - self.share)


def _looks_like(trial: Trial, precision: Precision) -> bool:
    """Return whether the trial's error has the size and pattern of rounding to this type."""
    observed, exact = _flat(trial.problem.observed), _flat(trial.outputs)
    computed = (exact != 0) & np.isfinite(exact)  # padding and dead units are exact in any arithmetic
    in_zeros = peak_of(observed[exact == 0])
    observed, exact = observed[computed], exact[computed]
    error = observed - exact
    if len(error) < 2 or in_zeros > 2 * peak_of(error):
        return False
    if precision.name == "float32":
        return True  # far below any fault
    is_stored_so = np.array_equal(observed, round_to_bits(observed, precision.bits))
    if is_stored_so and _only_rounded_at_the_end(trial, precision):
        return True
    if any(np.quantile(np.abs(error), at) < share * peak_of(error) for at, share in _SPREAD.items()):
        return False

    def effect(arithmetic: Arithmetic) -> Array:
        return np.asarray(_flat(trial.problem.evaluate(trial.conventions, arithmetic))[computed] - exact)

    # Whatever else a kernel rounds, it rounds or cuts the weights and inputs, and that error is predictable.
    if _is_from_cutting(error, effect, precision):
        return True
    rounded = effect(Rounded(precision.bits))
    expected = np.hypot(rounded, _OWN_ROUNDING * precision.unit * exact)
    is_noise = _is_noise(error, exact, expected)
    if (
        is_stored_so
        and not _is_fixed_point(observed, precision)
        and is_noise
        and _has_size(error, expected, _SIZE_IF_STORED)
    ):
        return True
    likeness = correlation(error, rounded)
    is_alike = likeness > _ALIKE and _has_size(error, expected, _SIZE_IF_ALIKE)
    # Weights quantised to 8 bits give noise of bfloat16's size, so only float16 is known by less.
    is_like_noise = precision.name == "float16" and is_noise and _has_size(error, expected, _SIZE_OF_NOISE)
    if not is_alike and not (is_like_noise and likeness > _SOMEWHAT_ALIKE):
        return False
    return _is_beyond_luck(
        likeness, lambda factor: correlation(error, effect(_Decoy(precision.bits, factor))), len(error)
    )


def _is_from_cutting(error: Array, effect: Callable[[Arithmetic], Array], precision: Precision) -> bool:
    """Return whether the error is that of operands that are cut to this type, and not rounded."""
    cut = effect(Rounded(precision.bits, truncate=True))
    if not (correlation(error, cut) > _CUT_ALIKE and _has_size(error, cut, _SIZE_IF_CUT)):
        return False
    shrunk = effect(_Shrunk(precision.unit))  # most of cutting is shrinking, which a wrong scale does too

    def likeness_to(cutting: Array) -> float:
        return correlation(without(error, shrunk), without(cutting, shrunk))

    likeness = likeness_to(cut)
    return likeness > _ALIKE and _is_beyond_luck(
        likeness, lambda factor: likeness_to(effect(_Decoy(precision.bits, factor, truncate=True))), len(error)
    )


def _is_beyond_luck(likeness: float, of_decoy: Callable[[float], float], values: int) -> bool:
    """Return whether a likeness is far above those of the decoys.

    A few decoys can all fall short by chance, so a close call gets many.
    """
    decoys: list[float] = []
    for factors, enough in ((_DECOYS, _CLEAR_OF_LUCK), (_FURTHER_DECOYS, _LUCK)):
        decoys += map(of_decoy, factors)
        deviations = likeness / max(size_of(np.array(decoys)), 1 / np.sqrt(values))
        if not _LUCK < deviations <= enough:
            break
    return bool(deviations > _LUCK)


def _is_fixed_point(observed: Array, precision: Precision) -> bool:
    """Return whether the values lie on a fixed-point grid.

    Such numbers fit a float too, but their small values have no finer steps than their large ones.
    """
    step = 2.0 ** (np.ceil(np.log2(peak_of(observed) or 1.0)) - precision.bits)
    small = observed[np.abs(observed) < peak_of(observed) / 4]
    return len(small) >= _ENOUGH_SMALL_VALUES and not (small % step).any()


def _has_size(error: Array, expected: Array, bounds: tuple[float, float]) -> bool:
    return bounds[0] < size_of(error) / size_of(expected) < bounds[1]


def _is_noise(error: Array, exact: Array, expected: Array) -> bool:
    """Return whether the error follows neither the output nor a unit."""
    if follows_the_outputs(error, exact, _LUCK / np.sqrt(len(error))):
        return False
    return _peakiness(error) < _PEAKIER * _peakiness(expected)


def _only_rounded_at_the_end(trial: Trial, precision: Precision) -> bool:
    problem = trial.problem
    free_running = evaluate(problem.program, trial.conventions)
    exact = {name: free_running[name] for name in problem.observed}
    limits = {
        name: precision.unit * np.abs(np.nan_to_num(seen)) + problem.precision.rounding(magnitude(exact[name]))
        for name, seen in problem.observed.items()
    }
    return compare(problem.observed, Expected(exact, limits)).passes


def _flat(tensors: Tensors) -> Array:
    return np.concatenate([tensor.ravel() for tensor in tensors.values()])


def _peakiness(values: Array) -> float:
    return peak_of(values) / (float(np.median(np.abs(values))) or 1e-300)
