"""States a fitted forget constant no more exactly than the data show it."""

import numpy as np

from conformance.attribution.trial import Trial
from conformance.causes.change import Change, Changes
from conformance.causes.layer.weight_faults import forget_constant
from conformance.reference.comparison import largest_error

_NUDGE = 0.2  # of a constant, to see what it moves
_TIE = 1.1  # times the error, within which the nudged constant fits as well
_MARGIN = 3  # the fit's own residual, and up to twice that for the truth's
_EXACT = 5e-4  # of a constant: a doubt below its three stated digits


def with_sizes_left_open(trial: Trial) -> Changes:
    """Return the trial's changes, each saying how exactly the data give its forget constant."""
    return tuple(_sized(trial, change) for change in trial.changes)


def _sized(trial: Trial, change: Change) -> Change:
    if change.constant is None or change.constant.change_at is not forget_constant:
        return change
    value = change.constant.value
    nudged = change.but(settings=forget_constant((1 + _NUDGE) * value).settings)
    larger = trial.with_changes([nudged if other is change else other for other in trial.changes])
    if larger.error <= _TIE * trial.error + trial.floor / 4:
        words = "A constant is added to the forget gate. The gate is then saturated or clipped, so these data"
        return change.but(
            label="forget+unknown" if value > 0 else "forget-unknown",
            summary=f"{words} do not show its size: {value:.3g} is one value that fits.",
            remedy="Look for a constant on the forget gate in your code. Remove it, or add it to the model's bias.",
        )
    doubt = _NUDGE * abs(value) * _room(trial, larger)
    if doubt < _EXACT * abs(value):
        return change
    return change.but(summary=f"{change.summary} These data give its size to within {doubt:.2g}.")


def _room(fit: Trial, moved: Trial) -> float:
    """Return how far the truth may lie from `fit`, in steps the size of the one to `moved`."""
    rooms = []
    for name, errors in fit.errors.items():
        if step := largest_error(moved.outputs[name], fit.outputs[name]):
            residual = max(float(errors.max()), fit.problem.precision.unit * fit.scales[name] / 2)
            rooms.append(_MARGIN * residual / step)
    return min(rooms, default=np.inf)
