"""Proposes devices that differ from a given one in one part, and that leave less of an error."""

from collections.abc import Iterator

import numpy as np

from conformance.attribution.rounding import known_devices
from conformance.attribution.rounding.devices import CAP_OF_THE_UNUSUAL, MOST_CAP
from conformance.attribution.rounding.first_steps import first_steps_of
from conformance.attribution.rounding.residual import Residual, size_of
from conformance.attribution.trial import Trial, distance
from conformance.causes.change import Changes
from conformance.reference.devices.arithmetic import NO_DEVICE, DeviceArithmetic, WithOtherLayers
from conformance.reference.layer import Array

_HELPS = 0.92  # of what is left without it, that a part may leave
_TOO_SMALL, _TOO_LARGE = 0.15, 4  # the effect of a family's first device, over what is left to account for
_TIMES_THE_COARSEST = 8  # an error that is larger than this times the effect of a coarse device is not looked into
_SHOWS_EARLY = 0.02  # of all that is left: with less in the first steps, a part may begin to matter only later
_NUDGE = 1e-3


class _FittedConstant:
    """A constant that was fitted without the right device has absorbed some of it, so it moves with each device."""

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


def better_devices(trial: Trial, base: DeviceArithmetic) -> Iterator[list[tuple[Changes, DeviceArithmetic]]]:
    """Yield after each pass of the reference: the trial's changes and the device that it tried, if that helps.

    `trial` is in exact arithmetic. Devices are tried on the first steps alone, where those show the error.
    """
    if not trial.has_shapes or not trial.problem.calls:
        return
    whole = Residual(trial)
    size = size_of(whole.error)
    if not size <= MOST_CAP and (trial.changes or size == float("inf")):
        return
    early, whole_left = first_steps_of(trial), size_of(whole.left(base))
    if early is None or size_of(early.left(base)) < _SHOWS_EARLY * whole_left:
        early = whole
    if base == NO_DEVICE and size_of(early.error) > _TIMES_THE_COARSEST * size_of(early.effect(known_devices.COARSE)):
        size = float("inf")
    constant = _FittedConstant(trial)
    has_other_layers, tried = isinstance(trial.problem.program, WithOtherLayers), {base}

    for family in known_devices.families(base, only_the_usual=size > CAP_OF_THE_UNUSUAL):
        for device in family:
            if device in tried or (device.other_layers != "exact" and not has_other_layers):
                continue
            tried.add(device)
            needs_all_steps = any(one.inputs and one.inputs_per == "sequence" for one in (device, base))
            residual = whole if needs_all_steps else early
            before, _ = constant.refitted(residual, base)
            left, changes = constant.refitted(residual, device)
            limit = 1.0 if len(device.parts) < len(base.parts) else _HELPS  # a simpler one has only to do as well
            yield (
                [(changes, device)]
                if distance(left, residual.noise) <= limit * distance(before, residual.noise)
                else []
            )
            if device is family[0] and not _TOO_SMALL < size_of(left - before) / size_of(before) < _TOO_LARGE:
                break
