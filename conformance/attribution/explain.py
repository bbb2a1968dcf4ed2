"""The one path from what was observed to the evidence on it. It knows no case, golden file or command."""

from dataclasses import replace

from conformance.attribution import tuning
from conformance.attribution.attribute import attribute
from conformance.attribution.edit_with_settings import edit_with_settings
from conformance.attribution.edits import EditTrials
from conformance.attribution.effort import current_effort
from conformance.attribution.evidence import Evidence
from conformance.attribution.measured import place_of_error
from conformance.attribution.problem import Problem
from conformance.attribution.rounding.on_device import DeviceTrials
from conformance.attribution.suspects import Confirmation, confirmable, unexplained
from conformance.attribution.trial import Trial
from conformance.attribution.tuning import BUDGET
from conformance.attribution.weighing.range_twins import with_range_twins
from conformance.causes import Change
from conformance.causes.change import LIKELIEST


def explain(problem: Problem, budget: float = BUDGET) -> Evidence:
    """Compare, and if that fails, try every registered cause: the edits one by one, and the settings in sets."""
    declared = Trial(problem)
    if not problem.values or declared.fits():
        return attribute(problem, budget)
    if problem.observed_states is not None and Trial(problem.unguided).fits_plainly():
        return attribute(problem.unguided, budget)  # a cell can sum up the rounding of the states that guide it
    if budget:
        _announce(declared)
    experience = current_effort().experience
    suspects = Confirmation(declared, experience.suspects if confirmable(problem) else ())
    if confirmed := suspects.confirmed():
        return confirmed
    if not experience.may_search:
        return attribute(problem, 0.0) if experience.suspects_rounding else unexplained(declared)
    found = _searched(problem, declared, budget)
    if not found.is_reproduced and not found.is_excused:
        found = suspects.with_one_more(budget) or found
    experience.remember(found.explanations)
    return found


def _searched(problem: Problem, declared: Trial, budget: float, is_on_device: bool = False) -> Evidence:
    edits, devices = EditTrials(problem, declared), None

    def on_device(edited: Problem) -> Evidence:
        trial = Trial(edited)
        return attribute(edited, budget) if trial.fits() else _searched(edited, trial, budget, is_on_device=True)

    if budget and not is_on_device and problem.noise is None:  # with noise, the arithmetic is known
        devices = DeviceTrials(declared, budget, on_device, lambda: edits.closest)
        if usual := devices.the_usual_ones():
            return usual
    edits.try_affordable(tuning.EARLY_EDITS_SHARE * budget)

    def an_edit_fits() -> bool:
        if budget and not edits.fitting:
            edits.try_rest()
        return bool(edits.fitting)

    found = attribute(problem, budget * _search_share(edits), an_edit_fits, devices)
    if found.is_understood:
        return found
    if len(found.changes) == 1:
        edits.try_twins_of(found.changes)
    elif budget and not edits.fitting and not found.agrees:
        edits.try_rest()
    found = with_range_twins(problem, edits.weighed_against(found))
    if found.is_reproduced:
        return found
    for edit in edits.combining:
        helps = Trial(problem, [edit]).distance < declared.distance
        further = attribute(problem.edited([edit]), budget if helps else tuning.EDITED_SHARE * budget)
        if further.explanations:
            return _together(found, edit, further)
    if not budget or found.is_excused or current_effort().is_over():
        return found
    if together := edit_with_settings(declared, found, edits.closest, budget):
        return together
    return found.noting(*devices.leads()) if devices else found


def _announce(declared: Trial) -> None:
    effort, problem = current_effort(), declared.problem
    if effort.listener is None:
        return
    if place := place_of_error(declared, declared.tolerances.least(problem.precision, declared.slack)):
        effort.listener(place)
        effort.listener = None


def _search_share(edits: EditTrials) -> float:
    if not edits.fitting:
        return 1.0
    if any(trial.changes[0].rarity <= LIKELIEST for trial in edits.fitting):
        return 0.0
    return tuning.TWIN_SEARCH_SHARE


def _together(plain: Evidence, edit: Change, further: Evidence) -> Evidence:
    """The error and its place are those of the program as declared."""
    together = replace(further, place=plain.place, error=plain.error, tolerance=plain.tolerance, profile=plain.profile)
    return together.explained_by([(edit, *changes) for changes in further.explanations], further.error_after)
