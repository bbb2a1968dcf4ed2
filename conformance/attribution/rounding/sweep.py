"""Finding the device whose arithmetic comes closest to an error, one part after another."""

from collections.abc import Sequence

from conformance.attribution import tuning
from conformance.attribution.effort import current_effort
from conformance.attribution.rounding.candidates import Family, Stage
from conformance.attribution.rounding.opening import Opening
from conformance.attribution.rounding.residual import Residual, size_of
from conformance.reference.devices.arithmetic import Device, WithOtherLayers
from conformance.reference.devices.curves import Table
from conformance.reference.devices.grids import FixedPoint, Floating, Scaled
from conformance.reference.layer import Array

EXACT_SHARE = 0.02  # of the error: what float32 can change by tipping a few weights to their other neighbour
# A further part has to leave less than this share of what was left without it. The error of rounding to the nearest is
# like nothing else. That of a curve, or of rounding in one direction, is smooth, and partly fits many things.
_GAIN, _GAIN_IF_SMOOTH = 0.97, 0.75
_TOO_LARGE, _TOO_SMALL = 2.5, 0.25  # a family's effect, over what is left to account for
_DOUBT_IN_THE_OPENING = 2  # widens those two, as the first steps give only a rough size
_SHOWS_IN_THE_OPENING = 0.02  # of all that is left: with less there, a part may begin to matter only later
_ABOVE_NOISE = 64  # times the noise: an error that large is no rounding, however much it grows afterwards
_FEW_COINCIDING, _LUCKY = 3, 0.01  # a number and a share of the elements: luck reproduces fewer
_PROMISING, _MORE_IF_PROMISING = 0.5, 3  # once a device leaves this share, the sweep may take so many times its budget
_MOST_ROUNDS = 3


class Sweep:
    def __init__(self, residual: Residual, opening: Opening | None = None) -> None:
        """A device gets a whole pass only if it helps in the `opening`, where that saves work."""
        self.residual = residual
        self.opening: Opening | None = None
        is_shorter = opening is not None and tuning.WINDOW_SAVING * opening.pass_cost < residual.pass_cost
        if opening is not None and is_shorter and opening.steps >= tuning.WINDOW_STEPS:
            self.opening = opening
        self.device, self.left = Device(), residual.error
        self.tried = 0
        # Once its lookups tip, the right table may leave more than a wrong one, so it is kept apart.
        self.best_table: tuple[Device, Array] | None = None
        self._most_coinciding = 0
        self._work_before, self._budget = 0.0, float("inf")
        self._hopeless: set[Device] = set()  # first in a family, and of another size than the error
        self._has_other_layers = isinstance(residual.problem.program, WithOtherLayers)
        self._seen: set[Device] = set()

    def allow(self, budget: float) -> None:
        self._work_before, self._budget = self._work, budget

    @property
    def _work(self) -> float:
        return self.residual.work + (self.opening.work if self.opening else 0.0)

    @property
    def is_done(self) -> bool:
        share = self.residual.share(self.left)
        budget = self._budget
        if share < _PROMISING and len(self.left) >= tuning.MANY_VALUES:
            budget *= _MORE_IF_PROMISING
        return share < EXACT_SHARE or self._work - self._work_before >= budget or current_effort().is_over()

    def until_settled(self, stages: Sequence[Stage]) -> None:
        """A small part may show only once a larger one is known."""
        for _ in range(_MOST_ROUNDS):
            if not self.through(stages):
                break

    def afresh(self, stage: Stage) -> None:
        """Without what has been found: where errors grow chaotically, a wrong part can seem to help by luck."""
        for family in stage(Device()):
            self._try(family, Device(), self.residual.error)

    def through(self, stages: Sequence[Stage]) -> bool:
        """Whether anything was found."""
        start = self.device
        for stage in stages:
            base, base_left = self.device, self.left
            for family in stage(base):
                if self.is_done:
                    break
                self._try(family, base, base_left)
        return self.device != start

    def _try(self, family: Family, base: Device, base_left: Array) -> None:
        for number, device in enumerate(family):
            if self.is_done or device == self.device or (device in self._seen and number):
                continue
            if device in self._hopeless or (device.other_layers != "exact" and not self._has_other_layers):
                return
            self.tried += 1
            self._seen.add(device)
            has_the_size = self._attempt(device, base, base_left)
            if not number and not has_the_size:
                self._hopeless.add(device)
                return

    def _attempt(self, device: Device, base: Device, base_left: Array) -> bool:
        """Takes it if it is better. Returns whether its effect is about as large as what is left."""
        opening, doubt = self.opening, 1
        if opening is not None and self._fails_in(opening, device, base, base_left):
            left, base_left = (opening.error - opening.effect(each) for each in (device, base))
            doubt = _DOUBT_IN_THE_OPENING
        else:
            left = self.residual.error - self.residual.effect(device)
            self._note_table(device, left)
            has_gained = size_of(left) <= _gain_needed(base, device) * size_of(base_left)
            if has_gained and self._is_better(device, size_of(left)):
                self.device, self.left = device, left
        return _TOO_SMALL / doubt < size_of(left - base_left) / size_of(base_left) < _TOO_LARGE * doubt

    def _fails_in(self, opening: Opening, device: Device, base: Device, base_left: Array) -> bool:
        if any(each.inputs is not None and each.inputs_per == "sequence" for each in (device, base)):
            return False  # its scale comes from all steps
        left, before = opening.error - opening.effect(device), size_of(opening.error - opening.effect(base))
        if _has_stepped_table(device) and opening.coinciding(left).sum() > _FEW_COINCIDING + _LUCKY * len(left):
            return False
        unseen = min(_SHOWS_IN_THE_OPENING * size_of(base_left), _ABOVE_NOISE * opening.noise)
        if before < unseen or len(device.parts) < len(base.parts):
            return size_of(left) > max(2 * before, unseen)
        return size_of(left) > min(_GAIN, _gain_needed(base, device)) * before

    def _note_table(self, device: Device, left: Array) -> None:
        if not _has_stepped_table(device):
            return
        count = int(self.residual.coinciding(left).sum())
        if count > self._most_coinciding:
            self.best_table, self._most_coinciding = (device, left), count

    def _is_better(self, device: Device, left: float) -> bool:
        """A simpler device has only to do as well as the present one."""
        if len(device.parts) < len(self.device.parts):
            return left <= size_of(self.left)
        return left < _GAIN * size_of(self.left)


def _has_stepped_table(device: Device) -> bool:
    return any(isinstance(part, Table) and part.lookup != "interpolated" for part in device.parts.values())


def _gain_needed(base: Device, device: Device) -> float:
    added = [part for name, part in device.parts.items() if name not in base.parts]
    # Any part at all moves some values to another entry of a table that is only nearly right, and so seems to help.
    is_shaking = any(isinstance(part, Table) for part in base.parts.values()) and not any(
        isinstance(part, Table) for part in added
    )
    if any(map(_is_smooth, added)) or (added and is_shaking):
        return _GAIN_IF_SMOOTH
    return 1.0


def _is_smooth(part: object) -> bool:
    if isinstance(part, FixedPoint | Scaled):
        return part.direction != "nearest"
    if isinstance(part, Floating):
        return part.truncate
    return not (isinstance(part, Table) and part.lookup == "nearest")
