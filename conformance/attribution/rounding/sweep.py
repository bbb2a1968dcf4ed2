"""Proposes devices that differ from a given one in one part, and that leave less of an error."""

from collections.abc import Iterator

from conformance.attribution.refitting import FittedConstant
from conformance.attribution.rounding import known_devices
from conformance.attribution.rounding.devices import CAP_OF_THE_UNUSUAL, MOST_CAP
from conformance.attribution.rounding.first_steps import first_steps_of
from conformance.attribution.rounding.residual import Residual, size_of
from conformance.attribution.trial import Trial, distance
from conformance.causes.change import Changes
from conformance.reference.devices.arithmetic import NO_DEVICE, DeviceArithmetic, WithOtherLayers

_HELPS = 0.92  # of what is left without it, that a part may leave
_TOO_SMALL, _TOO_LARGE = 0.15, 4  # the effect of a family's first device, over what is left to account for
_TIMES_THE_COARSEST = 8  # an error that is larger than this times the effect of a coarse device is not looked into
_SHOWS_EARLY = 0.02  # of all that is left: with less in the first steps, a part may begin to matter only later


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
    constant = FittedConstant(trial)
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
