"""From hypotheses that fit to explanations. Those that could have fitted by luck are left out."""

from collections.abc import Callable
from dataclasses import replace
from itertools import combinations

import numpy as np

from conformance.attribution import doubts, tuning
from conformance.attribution.describing.anatomy import anatomy
from conformance.attribution.describing.blind_spots import blind_spots
from conformance.attribution.effort import current_effort
from conformance.attribution.evidence import Evidence
from conformance.attribution.measured import agreement, difference
from conformance.attribution.rounding.noise import rms
from conformance.attribution.search.constants import with_sizes_left_open
from conformance.attribution.search.hypotheses import MOST_FAULTS, Hypothesis, as_hypothesis, as_rows
from conformance.attribution.search.smallest_fits import Search
from conformance.attribution.trial import Trial
from conformance.attribution.weighing import support
from conformance.attribution.weighing.same_function import distinct_functions
from conformance.causes.change import COMMON

_MOST_LISTED = 5
_NO_CLEAR_FIT = (
    "Some known mistakes would bring the error within the tolerance, but none does so clearly enough to be named. "
    "Larger inputs or more digits may show more."
)
_BASIC_KINDS = ("gate-order", "reset-gate", "update-gate")


def matched(declared: Trial, search: Callable[[], Search]) -> Evidence:
    """Return the evidence where the outputs fit as declared. Most need no search, so it is made only on demand."""
    if _could_fit_better(declared):
        with current_effort().unbounded():  # a pass must not depend on `--seconds`
            fits = _sharper_fits(search(), ())
        if fits and (sharper := _of_fits(search(), fits)).explanations:
            return sharper
    kinds = _hidden_kinds(search(), ()) if _shows_little(declared) else []
    return agreement(declared).noting(*blind_spots(declared.problem.calls, kinds))


def named(search: Search, fits: list[Hypothesis], precision: str | None = None) -> Evidence:
    """`fits` are equally small, the likeliest first. With `precision`, they fit under that arithmetic."""
    best = min(fits, key=lambda fit: search.trial(fit).error)
    if precision is None and len(best) < MOST_FAULTS and _could_fit_better(search.trial(best)):
        fits = _sharper_fits(search, best) or fits
    return _of_fits(search, fits, precision)


def _could_fit_better(trial: Trial) -> bool:
    """Where a search is costly, it is worth measuring first how much of the error is amplified rounding."""
    if trial.error < support.decisive_factor(trial) * trial.floor:
        return False
    problem = trial.problem
    if problem.pass_cost < tuning.WINDOWS_FROM:
        return True
    if problem.pass_cost > tuning.DETAIL_LIMIT and problem.observed_states is not None:
        return True  # the probe costs less than the measuring would
    gain = max(float(np.max(each)) for each in trial.tolerances.gains.values())
    return trial.error >= support.decisive_factor(trial) * problem.precision.unit * gain


def _sharper_fits(search: Search, parent: Hypothesis) -> list[Hypothesis]:
    """With small weights a real fault can hide within the tolerance. It shows as a far better fit."""
    screen, best = search.stages[0].screen, search.trial(parent)
    decisive = support.decisive_factor(best)
    own = np.nanmax(np.abs(screen.compare(as_rows([parent]))[0]))
    scores, better = search.near(parent), []
    for hypothesis in map(as_hypothesis, scores.rows[scores.largest < own / decisive][: tuning.MOST_SHARPER]):
        trial = search.trial(hypothesis)
        is_sharper = trial.error < best.error / decisive and trial.fits()
        if is_sharper and support.surprise_over(trial, best) > 2 * support.needed(search.space.size):
            better.append(hypothesis)
    return better


def _of_fits(search: Search, fits: list[Hypothesis], precision: str | None = None) -> Evidence:
    problem, fits = search.problem, _without_near_misses(search, fits)
    trials, advice = distinct_functions(problem, [search.trial(fit) for fit in fits])
    if not any(_is_supported(search, fit, precision is not None) for fit in fits[: tuning.FITS_CHECKED]):
        return _unsupported(search.declared, trials)

    notes = [f"The error that remains is what {precision} arithmetic gives."] if precision else []
    kinds = _hidden_kinds(search, fits[0]) if _shows_little(search.declared) else []
    return replace(
        difference(search.declared, trials[0]),
        explanations=tuple(map(with_sizes_left_open, trials)),
        arithmetic=precision,
        notes=(*notes, *blind_spots(problem.calls, kinds)),
        advice=f"To tell the alternatives apart takes {', or '.join(advice).rstrip(',')}." if advice else "",
    )


def _unsupported(declared: Trial, fits: list[Trial]) -> Evidence:
    """Return the evidence where some changes fit, but none clearly enough to be named."""
    if declared.problem.values < tuning.MANY_VALUES:
        names = "; ".join(" with ".join(change.name for change in fit.changes) for fit in fits[:_MOST_LISTED])
        return difference(declared).doubting(doubts.too_few_values(names))
    return difference(declared).noting(*anatomy(declared), _NO_CLEAR_FIT)


def _without_near_misses(search: Search, fits: list[Hypothesis]) -> list[Hypothesis]:
    """A fit that is far worse than another, over enough values, is a near miss."""
    if search.problem.noise is not None:  # no fit comes far below the noise, but many values still tell them apart
        best = min(map(search.trial, fits), key=lambda trial: rms(trial.errors.values()))
        return [fit for fit in fits if support.surprise_over(best, search.trial(fit)) < support.needed(len(fits))]
    best = min(map(search.trial, fits), key=lambda trial: trial.error)
    kept = [
        fit
        for fit in fits
        if search.trial(fit).error < tuning.NEAR_MISS * best.error
        or support.surprise_over(best, search.trial(fit)) < support.needed(search.space.size)
    ]
    # One that these few values cannot rule out is still less likely than one that fits much better.
    return sorted(kept, key=lambda fit: search.trial(fit).error > tuning.NEAR_MISS * max(best.error, best.floor))


def _is_supported(search: Search, fit: Hypothesis, is_coarse: bool) -> bool:
    """Return whether the whole is established, and each of several changes on top of the others."""
    rests = dict.fromkeys([(), *combinations(fit, len(fit) - 1)])
    trial, choices = search.trial(fit), search.space.size
    return all(support.is_established(trial, search.trial(rest), choices, is_coarse) for rest in rests)


def _shows_little(declared: Trial) -> bool:
    return declared.problem.values < tuning.MANY_VALUES and declared.problem.pass_cost < tuning.DETAIL_LIMIT


def _hidden_kinds(search: Search, fit: Hypothesis) -> list[str]:
    """The basic kinds of fault that these outputs would not show."""
    kinds: list[str] = []
    rows = search.space.extensions(fit, np.where(search.space.of_kinds(_BASIC_KINDS), COMMON, -np.inf))
    search.stages[0].score(rows)
    scores = search.stages[0].scores.of(rows)
    for hypothesis in map(as_hypothesis, scores.rows[scores.largest < search.problem.precision.cap]):
        (change,) = search.space[tuple(set(hypothesis) - set(fit))]
        if change.kind not in kinds and search.trial(hypothesis).fits():
            kinds.append(change.kind)
    return kinds
