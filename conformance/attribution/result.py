"""A diagnosis together with the changes behind it, and the sizes and places that every verdict states."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from conformance.attribution import tuning
from conformance.attribution.describing.locate import first_divergence, profile
from conformance.attribution.trial import Trial
from conformance.attribution.verdicts import Diagnosis, Divergence, Verdict
from conformance.causes import Change
from conformance.causes.cause import Cause
from conformance.reference.comparison import Limits, largest_error


@dataclass(frozen=True)
class Attribution:
    diagnosis: Diagnosis
    changes: tuple[Change, ...] = ()  # behind `diagnosis.causes`
    alternatives: tuple[tuple[Change, ...], ...] = ()
    advice: str = ""  # the note that says what would tell the alternatives apart
    leader: tuple[Change, ...] = ()  # where nothing fits, the setting that comes nearest
    is_final: bool = False  # though no cause is named, the difference is understood, so no search goes on
    is_outside: bool = False  # the difference is known to arise outside the recurrent nodes


def named_as(found: Attribution, sets: Sequence[tuple[Change, ...]], error_after: float | None) -> Attribution:
    """`found` with these explanations, the likeliest first, in place of its own."""
    several = tuple(sets) if len(sets) > 1 else ()
    diagnosis = replace(
        found.diagnosis,
        verdict="ambiguous" if several else "explained",
        causes=causes_of(sets[0]),
        alternatives=tuple(map(causes_of, several)),
        error_after=error_after,
        notes=tuple(note for note in found.diagnosis.notes if several or note != found.advice),
    )
    return Attribution(diagnosis, sets[0], several, found.advice if several else "")


def causes_of(changes: Sequence[Change]) -> tuple[Cause, ...]:
    return tuple(cause for change in changes for cause in change.causes())


def plain(declared: Trial, verdict: Verdict, *notes: str, precision: str | None = None) -> Attribution:
    """A verdict that names no cause."""
    return Attribution(replace(described(declared, verdict), notes=notes, precision=precision))


def described(declared: Trial, verdict: Verdict, fit: Trial | None = None) -> Diagnosis:
    problem = declared.problem
    tolerance = (fit or declared).tolerance_used() if (fit or declared).has_shapes else None
    if verdict == "match":
        return Diagnosis(verdict, error=declared.error, tolerance=tolerance)
    if problem.pass_cost < tuning.DETAIL_LIMIT and not fit:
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
    return Diagnosis(
        verdict,
        first_divergence=place_of_error(declared, limits),
        error=error,
        error_after=fit.error if fit else None,
        tolerance=tolerance,
        profile=profile(problem.observed, declared.outputs, fit.outputs if fit else None),
    )


def place_of_error(declared: Trial, limits: Limits) -> Divergence | None:
    """In terms of the model as it is. Only where its rounding grows past the limits first do single steps say more."""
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
