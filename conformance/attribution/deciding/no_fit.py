"""The verdict when nothing fits, with what the search has learned all the same."""

from dataclasses import replace

import numpy as np

from conformance.attribution import tuning
from conformance.attribution.deciding import evidence
from conformance.attribution.describing.anatomy import anatomy
from conformance.attribution.result import Attribution, plain
from conformance.attribution.search.hypotheses import MOST_FAULTS, Hypothesis
from conformance.attribution.search.smallest_fits import Search
from conformance.attribution.trial import Trial
from conformance.causes import Change
from conformance.wording import listed

_SAVE_MORE = "Save all of Y from the recurrent layer: each step can then be checked on its own."


def no_fit(search: Search) -> Attribution:
    problem, declared = search.problem, search.declared
    if declared.could_be_rounding():
        chaos = "This model amplifies rounding so much that a right answer could differ by as much."
        advice = _SAVE_MORE if problem.observed_states is None else "Use a finer precision."
        return plain(declared, "inconclusive", chaos, advice)
    if problem.values < tuning.LEAST_VALUES:
        return plain(declared, "inconclusive", "One value is too few to name a cause.", _SAVE_MORE)
    notes = [*anatomy(declared), _what_was_tried(search)]
    if lead := _lead(search):
        notes.append(_as_lead(search.trial(lead), declared))
    if problem.observed_states is None:
        notes.append(_SAVE_MORE)
    return replace(plain(declared, "unexplained", *notes), leader=_helpful_leader(search))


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
        evidence.surprise_over(trial, rival) >= evidence.needed(search.space.size)
    )


def total_error(trial: Trial) -> float:
    """The root of the sum of squares."""
    return float(np.linalg.norm(np.concatenate([errors.ravel() for errors in trial.errors.values()])))


def _as_lead(trial: Trial, declared: Trial) -> str:
    def placed(change: Change) -> str:
        nodes = listed([f'"{node}"' for node in change.nodes])
        return f"Supposed at {nodes} ({change.name}): {change.causes()[0].summary}"

    removed = min(1 - total_error(trial) / total_error(declared), 0.99)
    return (
        f"A lead, not the cause: what follows removes {removed:.0%} of the error, but leaves up to {trial.error:.1e}. "
        + " ".join(map(placed, trial.changes))
    )
