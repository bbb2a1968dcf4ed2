"""A cause that fits only because the data never leave a range has a twin, which differs from it outside that range."""

from dataclasses import replace

from conformance.attribution.evidence import Evidence
from conformance.attribution.problem import Problem
from conformance.attribution.trial import Trial
from conformance.causes import Change
from conformance.causes.program.hard_tanh import IDENTITY, with_hard_tanh

_AS_GOOD = 2  # times the error that the named cause leaves


def with_range_twins(problem: Problem, found: Evidence) -> Evidence:
    twin = tuple(map(_clamped, found.changes))
    if twin == found.changes:
        return found
    trial = Trial(problem, twin)
    if not trial.fits() and trial.error > _AS_GOOD * (found.error_after or 0.0):
        return found
    sets = list(found.explanations)
    if not any([change.name for change in each] == [change.name for change in twin] for each in sets):
        sets.insert(1, twin)
    deciding = next(change.decided_by for change in twin if change not in found.changes)
    advice = f"To tell the identity from a hard tanh takes {deciding}."
    return replace(found, advice=f"{found.advice} {advice}".strip()).explained_by(sets, found.error_after)


def _clamped(change: Change) -> Change:
    roles = tuple(role for part, role, value in change.settings if part == "functions" and value == IDENTITY)
    if not roles or "gate" in roles or change.effect is not None:
        return change
    return with_hard_tanh(roles, change.nodes, change.direction)
