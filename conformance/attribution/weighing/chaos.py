"""A fault that makes a stable model chaotic. No reference can follow it to the end, but its first steps name it."""

from dataclasses import replace
from itertools import combinations

import numpy as np

from conformance.attribution import tuning
from conformance.attribution.evidence import Evidence
from conformance.attribution.measured import difference
from conformance.attribution.search.hypotheses import Hypothesis, as_hypothesis
from conformance.attribution.search.smallest_fits import Search
from conformance.attribution.trial import Trial
from conformance.attribution.weighing.same_function import distinct_functions


def single_before_chaos(search: Search) -> Evidence | None:
    """For when no single change fits, though one is exact in many places."""
    return _named(search, _most_often_exact(search, 1))


def set_before_chaos(search: Search) -> Evidence | None:
    """The same for the sets so far. A window may lie beyond the chaos, so a pair that is far ahead is tried too."""
    candidates = [each for each in search.standings.near_misses() if len(each) > 1][: tuning.FITS_CHECKED]
    scores = search.stages[0].scores
    pairs = scores.of_size(2).peers()
    if len(pairs) and pairs.rms[0] < tuning.LEAD * scores.where(scores.sizes < 2).rms.min():
        candidates += map(as_hypothesis, pairs.rows[: tuning.FITS_CHECKED])
    return _named(search, list(dict.fromkeys(candidates + _most_often_exact(search, 2))))


def _most_often_exact(search: Search, size: int) -> list[Hypothesis]:
    scores = search.stages[0].scores
    own, smaller = scores.of_size(size), scores.where(scores.sizes < size).typical.min(initial=np.inf)
    is_costly = search.problem.pass_cost > tuning.DETAIL_LIMIT  # a window then shows the first steps alone
    to_beat = smaller * (tuning.LEAD if is_costly else tuning.IMPROVEMENT)
    own = own.where(own.typical < min(to_beat, tuning.PEERS * own.typical.min(initial=np.inf)))
    return [as_hypothesis(row) for row in own.rows[np.argsort(own.typical)[: tuning.FITS_CHECKED]]]


def _named(search: Search, candidates: list[Hypothesis]) -> Evidence | None:
    problem, declared = search.problem, search.declared
    if problem.observed_states is not None or problem.noise is not None or not declared.has_shapes:
        return None
    if problem.values < tuning.MENDED_BEFORE_CHAOS:
        return None
    holding = [each for each in sorted(candidates, key=search.space.rarity) if _holds_until_chaos(search, each)]
    trials = [search.trial(each) for each in holding if len(each) == min(map(len, holding))]
    if not trials:
        return None
    trials, _ = distinct_functions(problem, trials)
    note = (
        f"Read that way the model is chaotic. {len(_mended(trials[0], declared))} of {problem.values} values are "
        "reproduced within rounding; the rest amplify it too much to check, and could hide a further fault."
    )
    found = replace(difference(declared), profile=None).noting(note)
    return found.explained_by([trial.changes for trial in trials], None)


def _holds_until_chaos(search: Search, hypothesis: Hypothesis) -> bool:
    """Each of its changes has to mend values that the others do not."""
    trial = search.trial(hypothesis)
    if not trial.has_shapes or not search.space.is_whole(hypothesis):
        return False
    for rest in dict.fromkeys([(), *combinations(hypothesis, len(hypothesis) - 1)]):
        if len(np.unique(_mended(trial, search.trial(rest)))) < tuning.MENDED_BEFORE_CHAOS:
            return False
    return trial.could_be_rounding()


def _mended(trial: Trial, without: Trial) -> list[float]:
    """The observed values that are far off `without` a change, and within the plainest rounding with it."""
    limits = trial.tolerances.least(trial.problem.precision, trial.slack)
    values = []
    for name, seen in trial.problem.observed.items():
        is_far_off = without.errors[name] > tuning.DECISIVE * limits[name]
        values += seen[is_far_off & (trial.errors[name] <= limits[name])].tolist()
    return values
