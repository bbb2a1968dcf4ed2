"""The evidence when nothing fits: what the search has learned all the same."""

from dataclasses import replace

import numpy as np

from conformance.attribution import doubts, tuning
from conformance.attribution.describing.anatomy import anatomy
from conformance.attribution.evidence import Evidence
from conformance.attribution.measured import difference
from conformance.attribution.search.hypotheses import MOST_FAULTS, Hypothesis
from conformance.attribution.search.smallest_fits import Search
from conformance.attribution.trial import Trial
from conformance.attribution.weighing import support
from conformance.causes import Change
from conformance.wording import listed


def no_fit(search: Search) -> Evidence:
    problem, declared = search.problem, search.declared
    if declared.could_be_rounding():
        return difference(declared).doubting(doubts.amplified_rounding(problem.observed_states is not None))
    if problem.values < tuning.LEAST_VALUES:
        return difference(declared).doubting(doubts.ONE_VALUE)

    notes = [*anatomy(declared), _what_was_tried(search)]
    if not problem.labels and (lead := _lead(search)):  # the size of an error in a label means nothing
        notes.append(_as_lead(search.trial(lead), declared))
    if problem.observed_states is None:
        notes.append(doubts.SAVE_MORE)
    return replace(difference(declared).noting(*notes), leader=_helpful_leader(search))


def _what_was_tried(search: Search) -> str:
    sizes = search.stages[0].scores.sizes
    sets = int((sizes > 1).sum())
    if search.has_tried_every_single and sets:
        return f"No single change reproduces the outputs, nor do the {sets} likeliest sets of up to {MOST_FAULTS}."
    if search.has_tried_every_single:
        return "No single change reproduces the outputs."
    return f"None of the {int((sizes > 0).sum())} likeliest sets of up to {MOST_FAULTS} changes reproduces the outputs."


def _helpful_leader(search: Search) -> tuple[Change, ...]:
    """The best single change, if it does better than none."""
    leaders = search.standings.leaders(1, np.inf)
    if not leaders:
        return ()
    return tuple(search.space[min(leaders, key=lambda each: total_error(search.trial(each)))])


def _lead(search: Search) -> Hypothesis:
    """The leader, without those of its changes that only absorb some of what is left."""
    lead = search.standings.leader()
    if not lead or not _removes_most(search, lead, ()):
        return ()
    for number in lead:
        rest = tuple(each for each in lead if each != number)
        if rest and not _removes_most(search, lead, rest):
            lead = rest
    return lead if _removes_most(search, lead, ()) else ()


def _removes_most(search: Search, hypothesis: Hypothesis, without: Hypothesis) -> bool:
    trial, rival = search.trial(hypothesis), search.trial(without)
    if not total_error(trial) < tuning.LEAD * total_error(rival):
        return False
    return search.problem.values >= tuning.MANY_VALUES or (
        support.surprise_over(trial, rival) >= support.needed(search.space.size)
    )


def total_error(trial: Trial) -> float:
    """The root of the sum of squares."""
    return float(np.linalg.norm(np.concatenate([errors.ravel() for errors in trial.errors.values()])))


def _as_lead(trial: Trial, declared: Trial) -> str:
    def placed(change: Change) -> str:
        nodes = listed([f'"{node}"' for node in change.nodes])
        return f"At {nodes} ({change.name}): {change.causes()[0].summary}"

    removed = min(1 - total_error(trial) / total_error(declared), 0.99)
    return (
        f"Partial match, not the cause: {removed:.0%} of the error, all but {trial.error:.1e}, would go with this. "
        + " ".join(map(placed, trial.changes))
    )
