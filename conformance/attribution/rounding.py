"""Whether an error is what a coarser arithmetic gives. Being small enough is not sufficient."""

import numpy as np

from conformance.attribution.trial import Trial
from conformance.reference.arithmetic import Rounded, round_to_bits
from conformance.reference.layer import Array, Tensors
from conformance.reference.program import evaluate
from conformance.reference.tolerance import PRECISIONS, Precision, magnitude

_COARSER = {"float32": "float32", "float16": "TF32 or float16", "bfloat16": "bfloat16"}


def coarser_arithmetic(trial: Trial) -> str | None:
    """The name of the arithmetic that accounts for the trial's error, if one does."""
    for name, words in _COARSER.items():
        precision = PRECISIONS[name]
        if precision.bits < trial.problem.precision.bits and trial.fits(precision) and _looks_like(trial, precision):
            return words
    return None


def _looks_like(trial: Trial, precision: Precision) -> bool:
    problem = trial.problem
    observed, exact = _flat(problem.observed), _flat(trial.outputs)
    computed = exact != 0  # padding and dead units are exact in any arithmetic
    in_zeros = np.abs(observed[~computed]).max(initial=0.0)
    observed, exact = observed[computed], exact[computed]
    error = observed - exact
    if len(error) < 2 or in_zeros > 2 * np.abs(error).max():
        return False
    if precision.name == "float32":
        return True  # far below any fault
    stored_coarsely = np.array_equal(observed, round_to_bits(observed, precision.bits))
    if stored_coarsely and _only_rounded_at_the_end(trial, precision):
        return True
    # Rounding touches nearly every value. A fault in one row or unit leaves the others at the finer precision.
    if (
        np.quantile(np.abs(error), 0.9) < 0.04 * np.abs(error).max()
        or np.median(np.abs(error)) < 0.004 * np.abs(error).max()
    ):
        return False
    # Whatever else a kernel rounds, it rounds or cuts the weights and inputs, and that error is predictable.
    rounded, cut = (
        _flat(problem.evaluate(trial.conventions, Rounded(precision.bits, truncate)))[computed] - exact
        for truncate in (False, True)
    )
    expected, chance = np.hypot(rounded, 0.3 * precision.unit * exact), 3 / np.sqrt(len(error))
    if _correlation(error, cut) > 0.9 and 0.5 < _size(error) / _size(cut) < 2:
        return True
    if _correlation(error, rounded) > max(0.5, chance) and 0.1 < _size(error) / _size(expected) < 4:
        return True
    if not stored_coarsely and precision.name == "bfloat16":
        return False  # weights quantised to 8 bits give noise of the same size
    if not stored_coarsely and max(_correlation(error, rounded), _correlation(error, cut)) < max(
        0.15, min(chance, 0.9)
    ):
        return False
    # The rest has to look like noise: of the right size, and following neither the output nor a unit.
    if not 0.2 < _size(error) / _size(expected) < (6 if stored_coarsely else 2.5) or (
        len(error) < 8 and not stored_coarsely
    ):
        return False
    follows = max(abs(_correlation(error, pattern)) for pattern in (exact, np.sign(exact), np.ones_like(exact)))
    return bool(follows < max(0.5, chance) and _peak(error) < 2.5 * _peak(expected))


def _only_rounded_at_the_end(trial: Trial, precision: Precision) -> bool:
    problem = trial.problem
    unguided = evaluate(problem.program, trial.conventions)
    observed, exact = _flat(problem.observed), _flat({name: unguided[name] for name in problem.observed})
    limit = precision.unit * np.abs(observed) + problem.precision.rounding(magnitude(exact))
    return bool((np.abs(observed - exact) <= limit).all())


def _flat(tensors: Tensors) -> Array:
    return np.concatenate([tensor.ravel() for tensor in tensors.values()])


def _size(values: Array) -> float:
    return float(np.sqrt(np.mean(values**2))) or 1e-300


def _peak(values: Array) -> float:
    return float(np.abs(values).max() / (np.median(np.abs(values)) or 1e-300))


def _correlation(first: Array, second: Array) -> float:
    return float(np.mean(first * second) / _size(first) / _size(second))
