"""A sigmoid and a tanh that are in no list: their errors are fitted to the data, as functions of their inputs."""

from dataclasses import dataclass, replace

import numpy as np

from conformance.attribution.effort import current_effort
from conformance.attribution.rounding.opening import Opening
from conformance.attribution.rounding.residual import Residual, size_of, without
from conformance.reference.devices.arithmetic import Device
from conformance.reference.devices.curves import Bent, Curve
from conformance.reference.devices.grids import FixedPoint
from conformance.reference.layer import Array

LARGEST_BEND = 0.05  # from tanh. The hard sigmoid and the hard tanh are further, and are causes
_COARSE_KNOTS = (0, 0.25, 0.5, 0.75, 1, 1.25, 1.5, 2, 2.5, 3, 4, 6)
_FINE_KNOTS = (*np.arange(0, 2, 0.125).tolist(), *np.arange(2, 5, 0.25).tolist(), 5, 6, 8)
# A function that is wrong only beyond this, and by more than that, has a fault, such as a clamp.
_TAIL_FROM, _LARGEST_TAIL_BEND = 2, 0.01
_VALUES_PER_KNOT = 8  # fewer would fit whatever they are
_NUDGE = 1e-4
_RIDGE = 1e-3  # keeps knots that the data hardly reach at zero
_CLOSE_ENOUGH = 0.06  # of the error: finer knots are then not tried
_REFITS = 4
_PROMISING = 0.5  # of the error, left by the first, linear fit
_SHOWS_EARLY = 0.1  # of the error: with so much of it in the first steps, that fit is tried on them first
_BETTER_THAN_A_FAULT = 3  # times less than a wrong gain, slope or tail leaves, or other weights
_DECOY_STEPS = range(1000, 2000, 13)  # of a grid, in one typical weight
_ROLES = ("sigmoid", "tanh")


@dataclass(frozen=True)
class _Rescaled:
    gain: float = 1.0
    slope: float = 1.0

    def __call__(self, x: Array) -> Array:
        return np.asarray(self.gain * np.tanh(self.slope * x))


class _Responses:
    """How the outputs move, to first order, when a curve of `base` is nudged."""

    def __init__(self, residual: Residual, base: Device) -> None:
        self._residual, self._base, self._base_effect = residual, base, residual.effect(base)
        self.error = residual.error - self._base_effect

    def to(self, role: str, curve: Curve) -> Array:
        bent = replace(self._base, **{role: curve})  # type: ignore[arg-type]
        return np.asarray((self._residual.effect(bent) - self._base_effect) / _NUDGE)

    def to_other_weights(self, count: int) -> list[Array]:
        """The same for so many unrelated small changes of the weights."""
        typical = size_of(self._residual.problem.calls[0].layer.R)
        grids = [FixedPoint(int(min(steps / typical, 2**30)) + steps) for steps in _DECOY_STEPS[:count]]
        return [self._residual.effect(Device(weights=grid)) for grid in grids]

    def has_values_for(self, knots: tuple[float, ...]) -> bool:
        return len(np.unique(self.error)) >= _VALUES_PER_KNOT * len(_ROLES) * len(knots)

    def to_knots(self, knots: tuple[float, ...]) -> Array | None:
        """None if together they cannot account for much of the error."""
        nudges = _NUDGE * np.eye(len(knots))[1:]  # an odd function stays zero at zero
        responses = np.column_stack([self.to(role, Bent(knots, tuple(each))) for role in _ROLES for each in nudges])
        return responses if size_of(without(self.error, *responses.T)) <= _PROMISING * size_of(self.error) else None


def fitted_curves(residual: Residual, base: Device, opening: Opening | None) -> tuple[Device, Array] | None:
    """`base` with the curves that fit best, and what they leave. None if they are no approximation."""
    if opening is not None and size_of(opening.error) > _SHOWS_EARLY * size_of(residual.error):
        early = _Responses(opening, base)
        if early.has_values_for(_COARSE_KNOTS) and early.to_knots(_COARSE_KNOTS) is None:
            return None
    whole = _Responses(residual, base)
    error, response = whole.error, whole.to
    best = None
    for knots in (_COARSE_KNOTS, _FINE_KNOTS):
        if not whole.has_values_for(knots) or current_effort().is_over():
            break
        responses = whole.to_knots(knots)
        if responses is None:
            break
        device, left = _refined(residual, base, knots, responses, error)
        tails = responses[:, np.tile(np.array(knots[1:]) >= _TAIL_FROM, len(_ROLES))]
        faults = [
            [response(role, _Rescaled(gain=1 + _NUDGE)) for role in _ROLES],
            [response(role, _Rescaled(slope=1 + _NUDGE)) for role in _ROLES],
        ]
        bends = [np.abs(curve.offsets).max() for curve in (device.sigmoid, device.tanh) if isinstance(curve, Bent)]
        if max(bends, default=0.0) > _LARGEST_TAIL_BEND:
            faults.append(list(tails.T))
        to_beat = _BETTER_THAN_A_FAULT * size_of(left)
        if any(size_of(without(error, *each)) <= to_beat for each in faults):
            continue
        # With one input and one output, say, errors have so few shapes that as many of anything fit them.
        if size_of(without(error, *whole.to_other_weights(responses.shape[1]))) <= to_beat:
            continue
        best = device, left
        if size_of(left) < _CLOSE_ENOUGH * size_of(error):
            break
    return best


def _refined(
    residual: Residual, base: Device, knots: tuple[float, ...], responses: Array, error: Array
) -> tuple[Device, Array]:
    """Newton's method, with the first derivatives kept."""
    gram = responses.T @ responses
    ridge = _RIDGE**2 * np.trace(gram) * np.eye(len(gram))
    offsets, left = np.zeros(len(gram)), error
    best = base, error
    for _ in range(_REFITS):
        offsets = offsets + np.linalg.lstsq(gram + ridge, responses.T @ left - ridge @ offsets, rcond=None)[0]
        offsets = np.clip(offsets, -LARGEST_BEND, LARGEST_BEND)
        sigmoid, tanh = (Bent(knots, (0.0, *own.tolist())) if own.any() else None for own in np.split(offsets, 2))
        device = replace(base, sigmoid=sigmoid, tanh=tanh)
        left = residual.error - residual.effect(device)
        if not size_of(left) < size_of(best[1]):
            break
        best = device, left
    return best
