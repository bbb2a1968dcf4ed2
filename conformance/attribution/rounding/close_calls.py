"""Simulated draws of what a device's last bits do.

A value that lies between two steps of a grid, or two entries of a table, goes either way by its last bits. Float64
cannot tell which way it went on the device, so each close call is tipped both ways.
"""

from dataclasses import dataclass, replace

import numpy as np

from conformance.attribution.rounding.noise import Noise
from conformance.attribution.trial import Trial
from conformance.reference.devices.arithmetic import DeviceArithmetic
from conformance.reference.devices.curves import Curve
from conformance.reference.devices.grids import Axes, Grid, Scaled
from conformance.reference.layer import Array

_NUDGES = (16, -16, 32, -32, 64, -64)  # in units of the declared precision: what rounding does to a gate's sum
_OF_A_WEIGHT = 1 / 8  # of that, for a number that is only divided by its scale


@dataclass(frozen=True)
class _NudgedCurve:
    curve: Curve
    by: float

    def __call__(self, x: Array) -> Array:
        return self.curve(x + self.by)


@dataclass(frozen=True)
class _NudgedGrid:
    grid: Grid
    by: float

    def __call__(self, values: Array, axes: Axes = None) -> Array:
        if isinstance(self.grid, Scaled):  # its scale would follow the values
            return replace(self.grid, nudge=self.by)(values, axes)
        return self.grid(values * (1 + self.by), axes)


def close_calls(exact: Trial, device: DeviceArithmetic, on_device: Trial) -> Noise | None:
    """Return how far a port with this arithmetic may lie from `on_device`, or None if no further than rounding goes.

    `exact` is the trial of the same changes in exact arithmetic.
    """
    problem, draws = on_device.problem, []
    for units in _NUDGES:
        outputs = exact.outputs_on(_nudged(device, units * problem.precision.unit))
        draws.append({name: np.nan_to_num(outputs[name] - plain) for name, plain in on_device.outputs.items()})
    limits = on_device.tolerances.least(problem.precision)
    if all((np.abs(draw[name]) <= limit).all() for draw in draws for name, limit in limits.items()):
        return None
    return Noise(draws, is_exhaustive=not device.rounds_activations)


def _nudged(device: DeviceArithmetic, by: float) -> DeviceArithmetic:
    parts: dict[str, object] = {}
    for name in device.parts:
        if name in ("sigmoid", "tanh"):
            parts[name] = _NudgedCurve(getattr(device, name), by)
        else:
            parts[name] = _NudgedGrid(getattr(device, name), by * _OF_A_WEIGHT if name in ("weights", "biases") else by)
    return replace(device, **parts)  # type: ignore[arg-type]
