"""An edit and settings at once. Each edit needs a search of its own, so only one that clearly helps gets it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from conformance.attribution import tuning
from conformance.attribution.attribute import attribute
from conformance.attribution.edits import offered_edits
from conformance.attribution.effort import current_effort
from conformance.attribution.evidence import Evidence
from conformance.attribution.problem import Problem
from conformance.attribution.search.screening import screening_for
from conformance.attribution.trial import Trial
from conformance.attribution.weighing import support
from conformance.causes import Change
from conformance.errors import ConformanceError


def edit_with_settings(declared: Trial, found: Evidence, closest: Trial | None, budget: float) -> Evidence | None:
    """`found` is the search's evidence, and `closest` the best edit by itself."""
    problem, edits = declared.problem, offered_edits(declared.problem, declared)
    for edit in _helping(declared, edits, closest, found.leader):
        further = attribute(problem.edited([edit]), tuning.EDITED_SHARE * budget)
        if not further.explanations or further.arithmetic:
            continue
        # Another edit may do as well beside these settings, and each has to be needed.
        without, twins = Trial(problem, further.changes), {}
        for trial in _each_beside(declared, edits, further.changes):
            if trial.fits() and support.is_established(trial, without, len(edits)):
                twins[trial.changes[0].name] = trial.changes[0]
        if twins:
            sets = [(twin, *each) for each in further.explanations for twin in twins.values()]
            return replace(found, notes=further.notes, advice=further.advice).explained_by(sets, further.error_after)
    return None


def _helping(
    declared: Trial, edits: Sequence[Change], closest: Trial | None, leader: Sequence[Change]
) -> Iterator[Change]:
    """The best edit by itself, and the best beside the leading settings."""
    if closest is not None and _helps(closest, declared):
        yield closest.changes[0]
    if leader and not current_effort().is_over():
        best = min(_each_beside(declared, edits, leader), key=lambda trial: trial.distance, default=None)
        if best is not None and _helps(best, Trial(declared.problem, leader)):
            yield best.changes[0]


def _helps(trial: Trial, without: Trial) -> bool:
    edit = trial.changes[0]
    if trial.distance < tuning.CLEARLY_HELPFUL_EDIT * without.distance:
        return True
    if edit.fitted or not trial.distance < tuning.HELPFUL_EDIT * without.distance:
        return False
    return current_effort().thorough or _cost_of_singles(without.problem.edited([edit])) <= tuning.MOST_ON_A_HINT


def _cost_of_singles(problem: Problem) -> float:
    """An edit can take the cheap screens away, as when the layer's Y no longer shows its states."""
    screening = screening_for(Trial(problem))
    return screening.space.size * screening.screens[0].cost


def _each_beside(declared: Trial, edits: Sequence[Change], settings: Sequence[Change]) -> Iterator[Trial]:
    for edit in edits:
        try:
            trial = Trial(declared.problem, [edit, *settings])
        except (ConformanceError, ValueError):
            continue  # it gave a shape that the rest of the program cannot take
        if trial.has_shapes:
            yield trial
