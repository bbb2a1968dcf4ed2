"""Fits a constant again on all the observed values. The search fitted it on some, and in exact arithmetic."""

import numpy as np

from conformance.attribution.rounding.residual import Residual, size_of
from conformance.attribution.trial import Trial
from conformance.causes.change import Changes
from conformance.reference.devices.arithmetic import NO_DEVICE, DeviceArithmetic
from conformance.reference.layer import Array

_NUDGE = 1e-3


class FittedConstant:
    """The fitted constant among a trial's changes, if any. Without the right device, it absorbs some of that."""

    def __init__(self, trial: Trial) -> None:
        self._trial = trial
        self._nudged = trial.with_changes(self._moved(_NUDGE)) if any(c.fitted for c in trial.changes) else None

    def refitted(self, residual: Residual, device: DeviceArithmetic) -> tuple[Array, Changes]:
        """Return the error that is left on the device after one Gauss-Newton step, and the changes after that step."""
        left = residual.left(device)
        if self._nudged is not None:
            slope = (residual.flat(self._nudged.outputs) - residual.exact) / _NUDGE
            move = float(slope @ left / size_of(slope) ** 2 / len(slope)) if slope.any() else np.inf
            if abs(move) < 1:
                return left - move * slope, self._moved(move)
        return left, self._trial.changes

    def _moved(self, move: float) -> Changes:
        return tuple(
            change.with_constant(change.constant.value + move) if change.fitted and change.constant else change
            for change in self._trial.changes
        )


def with_its_best_constant(trial: Trial) -> Trial:
    """Return the trial with a constant that fits all the values better, if there is one."""
    if not any(change.fitted for change in trial.changes):
        return trial
    better = trial.with_changes(FittedConstant(trial).refitted(Residual(trial), NO_DEVICE)[1])
    return better if better.error < trial.error and better.fits() else trial
