"""Which device's arithmetic an error points to. Whether the outputs then fit on that device is a `Trial`'s to say.

A device has to reproduce the error, not merely be of its size. Only quantised activations and tables cannot be
reproduced for long, as one value that rounds the other way changes all later ones. They are put forward if the rest of
the device is certain.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from conformance.attribution.rounding import candidates
from conformance.attribution.rounding.opening import Opening
from conformance.attribution.rounding.residual import Residual, correlation, peak_of, size_of
from conformance.attribution.rounding.sweep import EXACT_SHARE, Sweep
from conformance.attribution.weighing import support
from conformance.reference.devices.arithmetic import Device
from conformance.reference.devices.curves import Table
from conformance.reference.devices.grids import FixedPoint, Scaled
from conformance.reference.layer import Array

# The root mean square of an error, over the outputs' size. Past the first no arithmetic is an excuse, and past the
# second only one of the usual few, which has to give the outputs exactly.
CAP, _CAP_OF_THE_UNUSUAL = 0.25, 0.1
MOST_LEFT = 0.12  # of the error, once it is reproduced
_MOST_LEFT_AT_ONE_PLACE = 0.3  # of the largest error
_TIMES_THE_COARSEST = 8  # an error that is larger than this times the effect of a coarse device is not looked into
_UNTOUCHED = 1e-3  # an element whose error is below this share of what rounding would give it, in proportion
_MOST_UNTOUCHED = 0.3  # of the elements: rounding touches nearly all, and a fault in some rows or steps does not
_COARSE = Device(
    weights=Scaled(7),
    other_layers="later",
    hidden=Scaled(7),
    sigmoid=candidates.COARSEST_CURVE,
    tanh=candidates.COARSEST_CURVE,
)
_NOISY = Scaled(7, "affine")  # the coarsest that activations are given
_PEAK_MARGIN = 3.0  # over the noise of printing
_DECOYS = range(21, 57, 3)  # steps of a grid, in one typical weight
_CERTAIN = 6  # times the correlation that decoys reach
_LEAST_COINCIDING = 0.1  # of the elements with the larger errors
_FOLLOWS = 0.5  # a correlation with the outputs themselves, which noise does not have


@dataclass(frozen=True, eq=False)
class Account:
    device: Device
    left: Array
    is_complete: bool  # if not, the device is the best that was found, and something else is wrong too
    is_exact: bool = False
    noisy: Device | None = None  # where activations are rounded in some unknown way, a device that is as coarse


def accountant_for(residual: Residual, opening: Opening | None = None) -> "Accountant | None":
    """None if the error is too large for any device, which one pass shows."""
    error = residual.error
    if not size_of(error) <= CAP or not residual.problem.calls:
        return None
    coarse = np.abs(residual.effect(_COARSE))
    ratio = size_of(error) / size_of(coarse)
    moved = coarse > _UNTOUCHED * size_of(coarse)
    if ratio > _TIMES_THE_COARSEST or not moved.any():
        return None
    untouched = np.abs(error[moved]) + residual.noise < _UNTOUCHED * ratio * coarse[moved]
    return Accountant(residual, opening, is_widespread=bool(untouched.mean() < _MOST_UNTOUCHED))


class Accountant:
    """Looks further each time that it is asked, so that the costly candidates can wait for the search."""

    def __init__(self, residual: Residual, opening: Opening | None, is_widespread: bool) -> None:
        """An error that is not widespread comes from no grid or table, though it may from the tail of a curve."""
        self._is_widespread = is_widespread
        self.residual, self.opening, self._sweep = residual, opening, Sweep(residual, opening)
        self._spent, self._is_large = 0.0, size_of(residual.error) > _CAP_OF_THE_UNUSUAL
        self._sweep.through(candidates.QUICK)

    @property
    def cheapest_pass(self) -> float:
        return (self._sweep.opening or self.residual).pass_cost

    def consider(self, device: Device) -> None:
        """One that helped with another explanation."""
        self._sweep.afresh(lambda _: iter([[device]]))

    def thoroughly(self, budget: float) -> Account:
        sweep = self._sweep
        if budget <= self._spent or self._is_large:
            return self.so_far()
        self._spent = budget
        sweep.allow(budget)
        if not self._is_widespread:
            sweep.until_settled(candidates.FORMULAS)
            return self.so_far()
        sweep.afresh(candidates.usual_tables)
        sweep.through(candidates.LIKELY)
        sweep.afresh(candidates.cut_weights)
        sweep.until_settled(candidates.GRIDS_AND_FORMULAS)
        before = sweep.device
        for stages in candidates.TABLES:
            sweep.until_settled(stages)
        if sweep.device != before:
            sweep.through(candidates.GRIDS_AND_FORMULAS)
        return self.so_far()

    def leaving_noise(self, budget: float) -> Iterator[Account]:
        """Yield the devices that are certain, though they reproduce only a part of the error."""
        sweep, residual = self._sweep, self.residual
        if self._is_large:
            return
        if sweep.best_table:
            device, left = sweep.best_table
            if residual.coinciding(left).sum() > max(_CERTAIN, _LEAST_COINCIDING / 2 * residual.telling.sum()):
                yield Account(device, left, is_complete=True)
        if sweep.device == Device() or not self._is_certain(sweep.device, sweep.left):
            return
        if self.thoroughly(budget).is_exact:
            yield self.so_far()
        elif not self._follows_the_outputs(sweep.left) and self._is_certain(sweep.device, sweep.left):
            noisy = replace(sweep.device, inputs=_NOISY, hidden=None, states=_NOISY)
            yield Account(sweep.device, sweep.left, is_complete=True, noisy=noisy)

    def so_far(self) -> Account:
        device, left = self._sweep.device, self._sweep.left
        is_complete = device != Device() and self._reproduces(left)
        return Account(device, left, is_complete, is_exact=is_complete and self.residual.share(left) < EXACT_SHARE)

    def _reproduces(self, left: Array) -> bool:
        residual = self.residual
        floor = _PEAK_MARGIN * residual.noise
        if (
            residual.share(left) > MOST_LEFT
            or peak_of(left) > _MOST_LEFT_AT_ONE_PLACE * peak_of(residual.error) + floor
        ):
            return False
        surprise = support.surprise(np.abs(residual.error), size_of(left), residual.observed)
        return surprise >= support.needed(self._sweep.tried, changes=2)

    def _follows_the_outputs(self, left: Array) -> bool:
        exact = self.residual.exact
        patterns = (exact, np.sign(exact), np.ones_like(left))
        return not all(abs(correlation(left, pattern)) < _FOLLOWS for pattern in patterns)

    def _is_certain(self, device: Device, left: Array) -> bool:
        residual = self.residual
        coinciding = residual.coinciding(left) & (np.abs(residual.error) > np.median(np.abs(residual.error)))
        if device.rounds_activations and coinciding.sum() > _LEAST_COINCIDING * len(left) / 2 > _CERTAIN:
            return True
        if device.weights is None:
            return False
        # Errors are far from independent, so what luck can do is measured: with grids that are a little off.
        own = residual.effect(replace(device, inputs=None, hidden=None, states=None, sigmoid=None, tanh=None))
        wanted = residual.error
        if not isinstance(device.sigmoid, Table) and not isinstance(device.tanh, Table):
            wanted = wanted - residual.effect(Device(sigmoid=device.sigmoid, tanh=device.tanh))
        typical = size_of(residual.problem.calls[0].layer.R)
        decoys = [Device(weights=FixedPoint(int(min(each / typical, 2**30)) + each)) for each in _DECOYS]
        luck = size_of(np.array([correlation(wanted, residual.effect(decoy)) for decoy in decoys]))
        return correlation(wanted, own) > _CERTAIN * luck
