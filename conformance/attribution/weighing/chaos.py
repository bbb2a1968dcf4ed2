"""A fault that makes a stable model chaotic. No reference can follow it to the end, but its first steps name it."""

from itertools import combinations

import numpy as np

from conformance.attribution.rounding.noise import rms
from conformance.attribution.trial import Trial
from conformance.attribution.weighing.support import DECISIVE
from conformance.reference.arithmetic import Jitter
from conformance.reference.comparison import errors
from conformance.reference.layer import Array

_LEAST_MENDED = 32  # distinct values, each at odds of DECISIVE or more: no search tries enough to match that
_AS_FAR = 2  # times


def holds_until_chaos(trial: Trial, declared: Trial) -> bool:
    """Return whether each change mends many values that the others do not, and rounding could account for the rest."""
    problem, changes = declared.problem, trial.changes
    if problem.observed_states is not None or problem.noise is not None:
        return False
    if not changes or not trial.has_shapes or not declared.has_shapes:
        return False
    for rest in dict.fromkeys([(), *combinations(changes, len(changes) - 1)]):
        if len(np.unique(mended(trial, Trial(problem, rest) if rest else declared))) < _LEAST_MENDED:
            return False
    return trial.could_be_rounding()


def is_chaotic(trial: Trial) -> bool:
    """Return whether rounding alone sends the trial's outputs about as far from themselves as the observed ones are."""
    if not trial.has_shapes:
        return False
    rounded = trial.problem.evaluate(trial.conventions, Jitter(trial.problem.precision.unit, seed=0, steady=False))
    strayed = rms(errors(rounded[name], exact) for name, exact in trial.outputs.items())
    return rms(trial.errors.values()) < _AS_FAR * strayed


def mended(trial: Trial, without: Trial) -> Array:
    """Return the observed values that are far off `without` a change, and within the plainest rounding with it."""
    limits = trial.tolerances.least(trial.problem.precision, trial.slack)
    values = [
        seen[(without.errors[name] > DECISIVE * limits[name]) & (trial.errors[name] <= limits[name])]
        for name, seen in trial.problem.observed.items()
    ]
    return np.concatenate(values)
