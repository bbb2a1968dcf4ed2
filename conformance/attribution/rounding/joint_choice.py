"""Choosing a single change and a usual device together.

Apart, each hides the other: a fitted constant absorbs much of the device's error, and that error decides which of
several similar changes leads.
"""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from conformance.attribution import tuning
from conformance.attribution.problem import Problem
from conformance.attribution.rounding import candidates
from conformance.attribution.rounding.residual import Residual, size_of, without
from conformance.attribution.search.hypotheses import conventions_for
from conformance.attribution.trial import Trial
from conformance.causes import Change
from conformance.reference.devices.arithmetic import Device
from conformance.reference.layer import Array

_CLEARLY_BETTER = 0.5  # of what the best change leaves by itself
_FITTING_STEPS = 3


def best_on_a_usual_device(problem: Problem, peers: Sequence[Change]) -> Change | None:
    """Of `peers`, the best first. None unless a device clearly helps."""
    residual = Residual(Trial(problem, peers[:1]))
    # Peers give nearly the same outputs, so a device has nearly the same effect on each.
    effects = {device: residual.effect(device) for device in chain.from_iterable(candidates.usual(Device()))}
    effects = {device: each for device, each in effects.items() if np.isfinite(each).all()}
    alone: list[float] = []
    together: dict[tuple[Change, Device], float] = {}
    for peer in peers:
        outputs = _outputs(residual, peer, Device())
        slope = _slope(residual, peer, Device(), outputs)
        if np.isfinite([outputs, slope]).all():
            error = residual.observed - outputs
            alone.append(size_of(without(error, slope)))
            together |= {(peer, device): size_of(without(error - each, slope)) for device, each in effects.items()}
    if not together or min(together.values()) > _CLEARLY_BETTER * min(alone):
        return None
    change, device = min(together, key=together.__getitem__)
    return _refitted(residual, change, device) if change.fitted and change.constant else change


def _refitted(residual: Residual, change: Change, device: Device) -> Change:
    for _ in range(_FITTING_STEPS):
        outputs = _outputs(residual, change, device)
        slope = _slope(residual, change, device, outputs)
        move = float(slope @ (residual.observed - outputs) / (slope @ slope + np.finfo(float).tiny))
        if not abs(move) < tuning.FITTING_REACH:
            break
        change = _moved(change, move)
    rivals = [*change.with_plain_constants(), change]
    return min(rivals, key=lambda each: size_of(residual.observed - _outputs(residual, each, device)))


def _outputs(residual: Residual, change: Change, device: Device) -> Array:
    return residual.flat(residual.problem.evaluate(conventions_for([change]), device))


def _slope(residual: Residual, change: Change, device: Device, outputs: Array) -> Array:
    """Of the outputs, along its fitted constant. Zero if it has none."""
    if not change.fitted or change.constant is None:
        return np.zeros_like(outputs)
    moved = _outputs(residual, _moved(change, tuning.FITTING_NUDGE), device)
    return np.asarray((moved - outputs) / tuning.FITTING_NUDGE)


def _moved(change: Change, move: float) -> Change:
    assert change.constant is not None
    return change.with_constant(change.constant.value + move)
