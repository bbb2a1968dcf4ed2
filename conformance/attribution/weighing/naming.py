"""Turns a fit into evidence: its smallest sets, without those that could have fitted by luck."""

from dataclasses import replace
from itertools import combinations

import numpy as np

from conformance.attribution import doubts
from conformance.attribution.describing.blind_spots import blind_spots
from conformance.attribution.describing.error_pattern import error_pattern
from conformance.attribution.describing.forget_size import with_sizes_left_open
from conformance.attribution.evidence import Evidence
from conformance.attribution.limits import current_limits
from conformance.attribution.measured import agreement, difference
from conformance.attribution.refitting import with_its_best_constant
from conformance.attribution.rounding import devices
from conformance.attribution.rounding.noise import rms
from conformance.attribution.search.beam import Beams
from conformance.attribution.search.edits import ready
from conformance.attribution.search.fits import Fit, Rivals, offered_edits
from conformance.attribution.trial import Trial, trial_if_possible
from conformance.attribution.weighing import support
from conformance.attribution.weighing.chaos import mended
from conformance.attribution.weighing.same_function import distinct_functions
from conformance.causes.change import COMMON, Changes, edits_among, is_whole, settings_among
from conformance.reference.devices.arithmetic import NO_DEVICE
from conformance.reference.tolerance import PRECISIONS
from conformance.reference.work import counted

_MOST_LISTED = 5
_FITS_CHECKED = 4  # for evidence; the further ones fit the same values
_EDITS = 50  # about so many are offered, for the odds of one fitting by luck
_TENSOR_EDITS = 2000
_NEAR_MISS = 4  # times the best fit's error, from which another may be told from it
_MOST_SHARPER = 20  # further changes that get a trial, beside a fit that could be better
_CHEAP = 400  # the work for one hypothesis, below which trying them all costs less than asking whether to
_BASIC_KINDS = ("gate-order", "reset-gate", "update-gate")
_NO_CLEAR_FIT = (
    "Some known mistakes would bring the error within the tolerance, but none does so clearly enough to be named. "
    "Larger inputs or more digits may show more."
)
_FEW_RIVALS = "The model is large, so only the likeliest other causes were ruled out. --thorough tries more."


def weighed(declared: Trial, fit: Fit, beams: Beams, budget: float) -> Evidence | None:
    """Return the evidence that a fit gives, or None if it settles nothing and the search should go on."""
    is_plain = fit.is_exact and not any(map(edits_among, fit.sets))
    if not is_plain and not _could_be_named(fit):
        return None
    rivals = Rivals(fit, beams)
    trials = rivals.smallest()
    if not trials:
        return None
    # The device may only have undone a change that has now proved needless.
    has_shrunk = fit.device != NO_DEVICE and len(trials[0].changes) < len(fit.sets[0])
    if has_shrunk and not devices.is_established(fit.device, Trial(declared.problem, trials[0].changes)):
        return None
    if sharper := _sharper(fit, min(trials, key=lambda trial: trial.error), beams, budget):
        exact = replace(fit, floats=None, is_chaotic=False)
        if found := _named(declared, exact, sharper, beams):
            return found
    if not trials[0].changes:
        return _as_agreement(declared, fit, beams)
    if found := _named(declared, fit, trials, beams):
        return found if rivals.were_all_tried else found.noting(_FEW_RIVALS)
    return _unsupported(declared, trials) if is_plain else None


def _could_be_named(fit: Fit) -> bool:
    """Return whether some set does enough, before the work of looking for its rivals."""
    without = Trial(fit.problem)
    if fit.is_chaotic or fit.holds_for(without):
        return True
    return any(_is_needed(fit, Trial(fit.problem, changes), without, _EDITS) for changes in fit.sets)


def _as_agreement(declared: Trial, fit: Fit, beams: Beams) -> Evidence:
    if fit.is_exact:
        return agreement(declared).noting(*_blind_spots(fit, (), beams))
    if fit.floats is None:
        return devices.as_agreement(declared, fit.device, fit.problem)
    note = f"The error is what {fit.floats} arithmetic gives, and no known mistake fits better."
    return replace(difference(declared), agrees=True, arithmetic=fit.floats).noting(note)


def _sharper(fit: Fit, best: Trial, beams: Beams, budget: float) -> list[Trial]:
    """Return the sets with one more change that fit far better. A small fault can hide in the tolerance."""
    if not fit.is_rough and not _could_fit_better(best):
        return []
    edits, settings, search_limits = edits_among(best.changes), settings_among(best.changes), current_limits()
    beam, decisive = beams.of(fit.problem, edits), support.decisive_factor(best)
    with search_limits.whatever_the_time(
        search_limits.allowance(fit.problem.pass_cost)
    ):  # a pass must not depend on `--seconds`
        if not fit.problem.calls:
            return _sharper_by_an_edit(best, budget)
        proposed = beam.far_better(settings, decisive, budget, with_constants=fit.is_rough)
    sharper = []
    for changes in filter(is_whole, proposed[:_MOST_SHARPER]):
        trial = Trial(fit.problem, (*edits, *changes))
        is_sharper = trial.error < best.error / decisive and trial.fits()
        if is_sharper and support.log_evidence_over(trial, best) > 2 * support.evidence_threshold(len(beam.singles)):
            sharper.append(trial)
    return sharper


def _sharper_by_an_edit(best: Trial, budget: float) -> list[Trial]:
    """The same for a program that has no settings."""
    end, threshold = counted() + budget, 2 * support.evidence_threshold(_TENSOR_EDITS)
    for edit in offered_edits(best, with_tensors=True):
        if counted() >= end or current_limits().is_over():
            break
        change = ready(best.asked, best.changes, edit)
        trial = change and trial_if_possible(best.asked, (*best.changes, change))
        is_sharper = trial and trial.error < best.error / support.decisive_factor(best) and trial.fits()
        if trial and is_sharper and support.log_evidence_over(trial, best) > threshold:
            return [trial]
    return []


def _could_fit_better(trial: Trial) -> bool:
    problem, decisive = trial.problem, support.decisive_factor(trial)
    if trial.error < decisive * trial.floor:
        return False
    if (problem.calls and problem.batched_cost < _CHEAP) or (problem.is_costly and problem.observed_states is not None):
        return True
    gain = max(float(np.max(gains)) for gains in trial.tolerances.gains.values())
    return trial.error >= decisive * problem.precision.unit * gain


def _named(declared: Trial, fit: Fit, trials: list[Trial], beams: Beams) -> Evidence | None:
    """Return the evidence of equally small sets, or None if they could all have fitted by luck."""
    choices = len(beams.of(fit.problem).singles) if any(settings_among(t.changes) for t in trials) else _EDITS
    if any(change.resort for trial in trials for change in trial.changes):
        choices = max(choices, _TENSOR_EDITS)
    if not fit.is_chaotic:
        trials = _without_near_misses(trials, choices)
        if not any(_is_supported(fit, trial, choices) for trial in trials[:_FITS_CHECKED]):
            return None
    trials, advice = distinct_functions(fit.problem, trials)
    if fit.problem.precision.bits < PRECISIONS["float32"].bits:  # a few such values give a constant to few digits
        trials = [with_its_best_constant(trial) for trial in trials]
    best, arithmetic = trials[0], fit.floats
    if fit.is_chaotic:
        found = replace(difference(declared), profile=None).noting(
            f"With this mistake the model is chaotic: it amplifies rounding. {len(mended(best, declared))} of "
            f"{fit.problem.values} values are reproduced; the rest cannot be checked, and could hide a further "
            "fault."
        )
    elif fit.device != NO_DEVICE:  # the error and its place are those of the model as declared
        exact, arithmetic = Trial(declared.problem, best.changes), str(fit.device)
        found = difference(declared, exact).noting(f"The {exact.error:.1e} that remains is the effect of {arithmetic}.")
    else:
        found = difference(declared, best)
    if fit.floats:
        found = found.noting(f"The error that remains is what {fit.floats} arithmetic gives.")
    return replace(
        found.noting(*_blind_spots(fit, best.changes, beams)),
        explanations=tuple(trial.changes if fit.is_chaotic else with_sizes_left_open(trial) for trial in trials),
        arithmetic=arithmetic,
        advice=f"To tell these causes apart, try {', or '.join(advice).rstrip(',')}." if advice else "",
    )


def _unsupported(declared: Trial, fits: list[Trial]) -> Evidence:
    """Return the evidence where some changes fit, but none clearly enough to be named."""
    if declared.problem.values < support.MANY_VALUES:
        fits = distinct_functions(declared.problem, fits)[0][:_MOST_LISTED]
        names = "; ".join(" with ".join(change.name for change in fit.changes) for fit in fits)
        return difference(declared).doubting(doubts.too_few_values(names))
    return difference(declared).noting(*error_pattern(declared), _NO_CLEAR_FIT)


def _without_near_misses(trials: list[Trial], choices: int) -> list[Trial]:
    """Leave out the fits that are far worse than another, over enough values."""
    if trials[0].problem.noise is not None:  # no fit comes far below the noise, but many values still tell them apart
        best = min(trials, key=lambda trial: rms(trial.errors.values()))
        return [t for t in trials if support.log_evidence_over(best, t) < support.evidence_threshold(len(trials))]
    best = min(trials, key=lambda trial: trial.error)
    kept = [
        trial
        for trial in trials
        if trial.error < _NEAR_MISS * best.error
        or support.log_evidence_over(best, trial) < support.evidence_threshold(choices)
    ]
    # One that these few values cannot rule out is still less likely than one that fits much better.
    return sorted(kept, key=lambda trial: trial.error > _NEAR_MISS * max(best.error, best.floor))


def _is_supported(fit: Fit, trial: Trial, choices: int) -> bool:
    """Return whether the whole is established, and each of several changes on top of the others."""
    rests = dict.fromkeys([(), *combinations(trial.changes, len(trial.changes) - 1)])
    return all(_is_needed(fit, trial, Trial(fit.problem, rest), choices) for rest in rests)


def _is_needed(fit: Fit, trial: Trial, without: Trial, choices: int) -> bool:
    if all(change.allowed and change.effect for change in trial.changes):  # such outputs are right, however few
        return True
    rivals = [without]
    if trial.problem.observed_states is None and without.problem.observed_states is not None:
        rivals.append(Trial(fit.problem.free_running, without.changes))  # or an edit gets the credit for running freely
    return all(support.is_established(trial, rival, choices, is_coarse=fit.floats is not None) for rival in rivals)


def _blind_spots(fit: Fit, changes: Changes, beams: Beams) -> list[str]:
    """Return a note on what the data cannot test. Where they are few, that may be a basic kind of fault."""
    problem, kinds = fit.problem, []
    if problem.values < support.MANY_VALUES and not problem.is_costly and not edits_among(changes):
        beam = beams.of(problem)
        basic = np.flatnonzero(beam.space.of_kinds(_BASIC_KINDS))
        common = basic[[beam.space.changes[number].rarity <= COMMON for number in basic]]
        for further in beam.near(beam.space.extensions(beam.space.hypothesis_of(changes), common)):
            kind = next(change.kind for change in further if change.name not in [named.name for named in changes])
            if kind not in kinds and Trial(problem, further).fits():
                kinds.append(kind)
    return blind_spots(problem.calls, kinds)
