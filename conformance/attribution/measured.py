"""The sizes and places of an error, as evidence."""

import numpy as np

from conformance.attribution.describing.locate import first_divergence, profile
from conformance.attribution.evidence import Evidence
from conformance.attribution.trial import Trial
from conformance.attribution.verdicts import Divergence
from conformance.reference.comparison import Limits, largest_error


def agreement(declared: Trial) -> Evidence:
    """Return the evidence of a trial that fits."""
    return Evidence(agrees=True, error=declared.error, tolerance=declared.tolerance_used())


def difference(declared: Trial, fit: Trial | None = None) -> Evidence:
    """Return how large the error of the model as declared is, and where it starts. `fit` is what explains it."""
    problem = declared.problem
    tolerance = (fit or declared).tolerance_used() if (fit or declared).has_shapes else None
    if not problem.is_costly and not fit:
        limits = declared.tolerances.measured(problem.precision, declared.slack)
    else:
        limits = declared.tolerances.least(problem.precision, declared.slack)
    if fit:  # what the explanation leaves is rounding; an error well above that is the fault's
        limits = {
            name: np.maximum(np.minimum(limit, declared.error / 2), 2 * fit.errors[name].max(initial=0))
            for name, limit in limits.items()
        }
    error = max(
        (largest_error(seen, problem.plain_outputs[name]) for name, seen in problem.observed.items()), default=0.0
    )
    return Evidence(
        explanations=(fit.changes,) if fit else (),
        place=place_of_error(declared, limits),
        error=error,
        error_after=fit.error if fit else None,
        tolerance=tolerance,
        profile=profile(problem.observed, declared.outputs, fit.outputs if fit else None),
    )


def place_of_error(declared: Trial, limits: Limits) -> Divergence | None:
    """Return where the error of the model as it is starts.

    Single steps say more only where its rounding grows past the limits first.
    """
    problem = declared.problem
    plain = first_divergence(problem.observed, problem.plain_outputs, limits, problem.call)
    if problem.observed_states is None:
        return plain
    stepwise = first_divergence(problem.observed, declared.outputs, limits, problem.call)
    if plain is None or stepwise is None:
        return plain or stepwise
    if (plain.output, plain.step, plain.direction) == (stepwise.output, stepwise.step, stepwise.direction):
        return plain
    return stepwise
