"""The one path from what was observed to the evidence on it. It knows no case, golden file or command."""

from dataclasses import replace

import numpy as np

from conformance.attribution import doubts
from conformance.attribution.confirming import Confirmation, confirmable, unexplained
from conformance.attribution.evidence import Evidence
from conformance.attribution.limits import SearchLimits, current_limits, within
from conformance.attribution.measured import difference, place_of_error
from conformance.attribution.padding_values import without_unwritten_steps
from conformance.attribution.problem import Problem
from conformance.attribution.search.beam import Beams
from conformance.attribution.search.fits import Fit, offered_edits
from conformance.attribution.search.search import Search
from conformance.attribution.trial import Trial
from conformance.attribution.weighing.naming import weighed
from conformance.attribution.weighing.no_fit import no_fit
from conformance.causes import changes_across
from conformance.causes.change import edits_among
from conformance.causes.layer.sequence import UNWRITTEN

_FILLED_PADDING_SHARE = 0.02  # padding that holds one constant is hardly ever the work of a convention


def explain(problem: Problem, budget: float = 1.0) -> Evidence:
    """Compare, and if that fails, look for the cause: among those known from other data, and then by a search.

    Outputs that agree are searched too if a single change might fit far better, as a small fault can hide in the
    tolerance. `budget` is the share of the usual work that the search may take. With 0, it tries only the
    likeliest few changes.
    """
    with within(current_limits()) as search_limits:
        return _explained(problem, budget, search_limits)


def _explained(problem: Problem, budget: float, search_limits: SearchLimits) -> Evidence:
    declared = Trial(problem)
    work = budget * search_limits.usual_work(problem.pass_cost, problem.batched_cost)
    if not problem.values:
        return difference(declared).doubting(doubts.NO_VALUES)
    if declared.fits():
        return _as_it_fits(declared, work)
    if problem.observed_states is not None and (free := Trial(problem.free_running)).fits_plainly():
        return _as_it_fits(free, work)  # a cell can sum up the rounding of the states that it is given
    if work:
        _announce(declared)
    known_causes = search_limits.known_causes
    confirmation = Confirmation(declared, known_causes.causes if confirmable(problem) else ())
    if confirmed := confirmation.confirmed():
        return confirmed
    if not known_causes.may_search and not known_causes.has_shown_rounding:
        return unexplained(declared)
    found = _looked_into(declared, work if known_causes.may_search else 0)
    if not found.is_reproduced and not found.is_excused:
        found = confirmation.with_one_more(work) or found
    known_causes.remember(found.explanations)
    return found


def _as_it_fits(declared: Trial, work: float) -> Evidence:
    found = weighed(declared, Fit(declared.problem, [()]), Beams(is_brief=not work), work)
    assert found is not None
    return found


def _announce(declared: Trial) -> None:
    search_limits, problem = current_limits(), declared.problem
    if search_limits.listener is None:
        return
    if place := place_of_error(declared, declared.tolerances.least(problem.precision, declared.slack)):
        search_limits.listener(place)
        search_limits.listener = None


def _searched(declared: Trial, work: float) -> Evidence:
    search_limits = current_limits()
    with search_limits.searching(declared.problem.pass_cost) as allowance:
        search = Search(declared, min(work, allowance))
        for fit in search.fits():
            if found := weighed(declared, fit, search.beams, search.budget):
                search_limits.has_found_a_cause()
                return found
    return no_fit(search)


def _searched_with_any_padding(declared: Trial, work: float) -> Evidence:
    """Search, and if the padded steps of Y follow no rule, search again without them."""
    cleared = without_unwritten_steps(declared.problem)
    if cleared is None:
        return _searched(declared, work)
    problem, unwritten = cleared
    found = _searched(declared, work if unwritten is UNWRITTEN else work * _FILLED_PADDING_SHARE)
    if found.is_reproduced or found.is_excused:
        return found
    without_padding = Trial(problem)
    rest = _as_it_fits(without_padding, work) if without_padding.fits() else _searched(without_padding, work)
    if not rest.is_exact and not rest.explanations:
        return found
    unwritten = unwritten.but(nodes=(problem.calls[0].node,))
    explanations = [(*changes, unwritten) for changes in rest.explanations or [()]]
    found = replace(found, notes=rest.notes, advice=rest.advice)
    return found.explained_by(explanations, rest.error_after if rest.changes else rest.error)


def _looked_into(declared: Trial, work: float) -> Evidence:
    """Search, unless the outputs are such as no setting could give, or nearly any would. Edits are still tried."""
    problem = declared.problem
    if allowed := _empty_rows_end_at_zero(declared):
        return allowed
    if _has_stray_non_finite(declared):
        note = "No known mistake gives NaN or infinity there."
    elif problem.values > 1 and not any(tensor.any() for tensor in problem.observed.values()):
        note = "Every value of the outputs is zero."
    else:
        return _searched_with_any_padding(declared, work)
    found = _searched(declared, work if any(edit.combines for edit in offered_edits(declared)) else 0)
    return found if edits_among(found.changes) else difference(declared).noting(note)


def _empty_rows_end_at_zero(declared: Trial) -> Evidence | None:
    """Return the evidence that all rows are empty and end at zero, which is allowed however few values there are."""
    calls = declared.problem.calls
    if not calls or any(call.feed.row_lengths.any() for call in calls):
        return None
    for change in changes_across(calls):
        if change.allowed and change.kind == "padding" and (trial := declared.with_changes([change])).fits():
            return difference(declared, trial)
    return None


def _has_stray_non_finite(declared: Trial) -> bool:
    """Return whether NaN or infinity is observed where the reference has none, and nothing could have moved one."""
    problem = declared.problem
    for name, seen in problem.observed.items():
        computed = declared.outputs[name]
        if np.isfinite(computed).all() and not np.isfinite(seen).all():
            return True
        is_moved = computed.shape == seen.shape and (np.isinf(seen) & np.isfinite(computed)).any()
        if is_moved and not np.isnan(computed).any() and all(np.isfinite(call.feed.X).all() for call in problem.calls):
            return True  # the graph's own infinities are a mask
    return False
