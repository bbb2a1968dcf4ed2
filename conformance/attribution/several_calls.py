"""One explanation for several calls of the same model. A live implementation can be asked to settle a doubt."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

from conformance.attribution.evidence import Evidence
from conformance.attribution.explain import explain
from conformance.attribution.problem import Problem
from conformance.attribution.search.fits import offered_edits
from conformance.attribution.trial import Trial
from conformance.causes import Change, changes_across


class Calls(NamedTuple):
    """Several calls of one model, and which of them are wrong."""

    problems: Mapping[str, Problem]  # by the prefix of each call's outputs
    failing: Sequence[str]


Ask = Callable[[], Calls | None]  # the same features with data that show more; None if they show no fault


def explain_calls(calls: Calls, budget: float, ask: Ask | None = None) -> Evidence:
    """Return the evidence on all the calls together. If it leaves a doubt, `ask` is tried for larger data."""
    found, held_to = _common_explanation(calls, budget)
    is_unsure = len(found.explanations) > 1 or found.is_excused or _has_only_empty_rows(calls)
    larger = ask() if is_unsure and ask is not None else None
    if larger is None:
        return found
    return _settled(found, _common_explanation(larger, budget)[0], held_to) or found


def _has_only_empty_rows(calls: Calls) -> bool:
    """Return whether all outputs are zero and some row is empty. Such zeros fit almost anything."""
    problems = calls.problems.values()
    if any(tensor.any() for problem in problems for tensor in problem.observed.values()):
        return False
    return any(not call.feed.row_lengths.all() for problem in problems for call in problem.calls)


def _common_explanation(calls: Calls, budget: float) -> tuple[Evidence, list[Problem]]:
    """Return the explanation that the calls share, and the calls that it has been held to."""
    problems, results = calls.problems, []
    for prefix in calls.failing:
        found = explain(problems[prefix], budget)
        if not found.explanations:
            return _located(found, prefix), list(problems.values())
        others = [problem for other, problem in problems.items() if other != prefix]
        if narrowed := _narrowed(found, others):
            return _located(narrowed, prefix), list(problems.values())
        results.append(found)
    # A fault can depend on the sizes, but then each call that is wrong has to show the same one.
    first, *rest = ({change.name for change in found.changes} for found in results)
    if all(names == first for names in rest):
        return _located(results[0], calls.failing[0]), [problems[prefix] for prefix in calls.failing]
    names = "; ".join(" with ".join(change.name for change in found.changes) for found in results)
    note = f"Each call has an explanation of its own ({names}), but none fits them all."
    return replace(results[0], explanations=(), notes=(note,)), list(problems.values())


def fits_too(changes: Sequence[Change], problem: Problem) -> bool:
    """Return whether changes that were found on other data fit these too.

    One that could not affect these is left out; the rest have to fit.
    """
    offered = changes_across(problem.calls, [change.name for change in changes])
    if any(change.effect for change in changes):
        offered += offered_edits(Trial(problem), tuple(changes))
    choices = []
    for change in changes:
        if change.carries_over:
            choices.append([change])
        elif alike := [offer for offer in offered if (offer.name, offer.nodes) == (change.name, change.nodes)]:
            choices.append(alike)
    return any(Trial(problem, chosen).fits() for chosen in product(*choices))


def _narrowed(found: Evidence, others: Sequence[Problem]) -> Evidence | None:
    """Return the evidence without the alternatives that other calls rule out, or None if they rule out all."""
    fitting = [changes for changes in found.explanations if all(fits_too(changes, other) for other in others)]
    return found.explained_by(fitting, found.error_after) if fitting else None


def _settled(found: Evidence, of_larger: Evidence, problems: list[Problem]) -> Evidence | None:
    """Return what the larger data show, as far as the calls themselves bear it out."""
    narrowed = _narrowed(of_larger, problems) if of_larger.changes else None
    if not narrowed:
        return None

    def fits_all(changes: Sequence[Change]) -> bool:
        return all(fits_too(changes, problem) for problem in problems)

    # The larger data may show faults that these calls cannot. They are not their causes.
    changes, is_ambiguous = narrowed.changes, len(narrowed.explanations) > 1

    def is_needed(change: Change) -> bool:
        return not fits_all([other for other in changes if other is not change])

    needed = tuple(filter(is_needed, changes))
    if not needed or (needed != changes and (is_ambiguous or not fits_all(needed))):
        return None
    note = "This case alone could not show the cause, so the runtime was also run on a larger input."
    noted = replace(found, doubts=(), notes=(note,), advice="")
    explanations = narrowed.explanations if is_ambiguous else [needed]
    return noted.explained_by(explanations, found.error_after or narrowed.error_after)


def _located(found: Evidence, prefix: str) -> Evidence:
    if found.place is None:
        return found
    return replace(found, place=replace(found.place, output=prefix + found.place.output))
