"""From hypotheses that fit to a verdict. A cause is named only if it could not have fitted by luck."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from conformance.attribution import tuning
from conformance.attribution.deciding import evidence
from conformance.attribution.describing.blind_spots import blind_spots
from conformance.attribution.result import Attribution, causes_of, described, plain
from conformance.attribution.rounding.noise import rms
from conformance.attribution.search.constants import with_sizes_left_open
from conformance.attribution.search.hypotheses import MOST_FAULTS, Hypothesis, as_hypothesis, as_rows
from conformance.attribution.search.smallest_fits import Search
from conformance.attribution.trial import Trial
from conformance.causes.change import COMMON
from conformance.reference.tolerance import PRECISIONS

_MOST_LISTED = 5
_BASIC_KINDS = ("gate-order", "reset-gate", "update-gate")


def matched(declared: Trial, search: Callable[[], Search]) -> Attribution:
    """The verdict where the outputs fit as declared. Most need no search, so it is made only on demand."""
    if _could_fit_better(declared) and (fits := _sharper_fits(search(), ())):
        return _of_fits(search(), fits)
    kinds = _hidden_kinds(search(), ()) if _shows_little(declared) else []
    return plain(declared, "match", *blind_spots(declared.problem.calls, kinds))


def named(search: Search, fits: list[Hypothesis], precision: str | None = None) -> Attribution:
    """`fits` are equally small, the likeliest first. With `precision`, they fit under that arithmetic."""
    best = min(fits, key=lambda fit: search.trial(fit).error)
    if precision is None and len(best) < MOST_FAULTS and _could_fit_better(search.trial(best)):
        fits = _sharper_fits(search, best) or fits
    return _of_fits(search, fits, precision)


def _decisive(trial: Trial) -> float:
    is_coarse = trial.problem.noise is not None or trial.problem.precision.bits <= PRECISIONS["float16"].bits
    return tuning.DECISIVE_IF_COARSE if is_coarse else tuning.DECISIVE


def _could_fit_better(trial: Trial) -> bool:
    """Where a search is costly, it is worth measuring first how much of the error is amplified rounding."""
    if trial.error < _decisive(trial) * trial.floor:
        return False
    problem = trial.problem
    if problem.pass_cost < tuning.WINDOWS_FROM:
        return True
    if problem.pass_cost > tuning.DETAIL_LIMIT and problem.observed_states is not None:
        return True  # the probe costs less than the measuring would
    gain = max(float(np.max(each)) for each in trial.tolerances.gains.values())
    return trial.error >= _decisive(trial) * problem.precision.unit * gain


def _sharper_fits(search: Search, parent: Hypothesis) -> list[Hypothesis]:
    """With small weights a real fault can hide within the tolerance. It shows as a far better fit."""
    screen, best = search.stages[0].screen, search.trial(parent)
    if screen.cost > tuning.DETAIL_LIMIT:
        return []
    decisive = _decisive(best)
    own = np.nanmax(np.abs(screen.compare(as_rows([parent]))[0]))
    scores, better = search.near(parent), []
    for hypothesis in map(as_hypothesis, scores.rows[scores.largest < own / decisive][: tuning.MOST_SHARPER]):
        trial = search.trial(hypothesis)
        is_sharper = trial.error < best.error / decisive and trial.fits()
        if is_sharper and evidence.surprise_over(trial, best) > 2 * evidence.needed(search.space.size):
            better.append(hypothesis)
    return better


def _of_fits(search: Search, fits: list[Hypothesis], precision: str | None = None) -> Attribution:
    problem, fits = search.problem, _without_near_misses(search, fits)
    trials, advice = evidence.distinct_functions(problem, [search.trial(fit) for fit in fits])
    if not any(_is_supported(search, fit) for fit in fits[: tuning.FITS_CHECKED]):
        names = "; ".join(" with ".join(change.name for change in each.changes) for each in trials[:_MOST_LISTED])
        return plain(
            search.declared,
            "inconclusive",
            f"There are too few values, or too few digits, to rule out luck. These would fit: {names}.",
            "Save all of Y at full precision, for several steps and rows.",
        )
    notes = [f"The error that remains is what {precision} arithmetic gives."] if precision else []
    deciding = ""
    if advice:
        deciding = f"To tell the alternatives apart takes {', or '.join(advice).rstrip(',')}."
        notes.append(deciding)
    sets = [each.changes for each in trials]
    if problem.pass_cost < tuning.DETAIL_LIMIT:
        sets = [with_sizes_left_open(each) for each in trials]
    alternatives = tuple(sets) if len(sets) > 1 else ()
    kinds = _hidden_kinds(search, fits[0]) if _shows_little(search.declared) else []
    diagnosis = replace(
        described(search.declared, "ambiguous" if alternatives else "explained", trials[0]),
        causes=causes_of(sets[0]),
        alternatives=tuple(map(causes_of, alternatives)),
        precision=precision,
        notes=(*notes, *blind_spots(problem.calls, kinds)),
    )
    return Attribution(diagnosis, sets[0], alternatives, deciding)


def _without_near_misses(search: Search, fits: list[Hypothesis]) -> list[Hypothesis]:
    """A fit that is far worse than another, over enough values, is a near miss."""
    if search.problem.noise is not None:  # no fit comes far below the noise, but many values still tell them apart
        best = min(map(search.trial, fits), key=lambda trial: rms(trial.errors.values()))
        return [fit for fit in fits if evidence.surprise_over(best, search.trial(fit)) < evidence.needed(len(fits))]
    best = min(map(search.trial, fits), key=lambda trial: trial.error)
    kept = [
        fit
        for fit in fits
        if search.trial(fit).error < tuning.NEAR_MISS * best.error
        or evidence.surprise_over(best, search.trial(fit)) < evidence.needed(search.space.size)
    ]
    # One that these few values cannot rule out is still less likely than one that fits much better.
    return sorted(kept, key=lambda fit: search.trial(fit).error > tuning.NEAR_MISS * max(best.error, best.floor))


def _is_supported(search: Search, fit: Hypothesis) -> bool:
    """The whole has to have evidence, and so has each of several changes on top of the others."""
    if len(fit) > 1 and not all(_is_needed(search, fit, number) for number in fit):
        return False
    trial = search.trial(fit)
    if evidence.fits_by_construction(trial):
        return False
    is_fitted = any(change.fitted for change in trial.changes)
    return evidence.surprise_over(trial, search.declared, is_fitted) >= evidence.needed(search.space.size, len(fit))


def _is_needed(search: Search, fit: Hypothesis, number: int) -> bool:
    rest, is_fitted = tuple(each for each in fit if each != number), search.space.changes[number].fitted
    needed = evidence.needed(search.space.size)
    # The first screen usually has evidence enough, at a fraction of the cost.
    if search.problem.pass_cost > tuning.DETAIL_LIMIT:
        own, without = np.nan_to_num(np.abs(search.stages[0].screen.compare(as_rows([fit, rest]))[0]))
        floor = max(float(own.max()), search.problem.precision.unit)
        if evidence.surprise(without, floor, without, is_fitted) >= needed:
            return True
    return evidence.surprise_over(search.trial(fit), search.trial(rest), is_fitted) >= needed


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
