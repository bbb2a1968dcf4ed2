"""What a trial leaves of the observed values, as one vector that the effects of an arithmetic can be held against."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from conformance.attribution.trial import Trial
from conformance.reference.devices.arithmetic import DeviceArithmetic
from conformance.reference.layer import Array, Tensors

_PRINTED_NOISE = 0.75  # of half a last digit: its root mean square is 0.58, and a sample of it varies
_FOLLOWS = 0.5  # a correlation with the outputs themselves, which noise does not have
_COINCIDING = 2e-3  # of an element's error: luck leaves as little in about one of a thousand


class Residual:
    """A trial's error as one vector, each element in units of its own size. Those not finite are left out."""

    def __init__(self, trial: Trial, kept: Mapping[str, Array] | None = None) -> None:
        """`kept` says which elements of each output count."""
        self.trial, self.problem = trial, trial.problem
        self._effects: dict[DeviceArithmetic, Array] = {}  # the latest few
        self._finite = {name: np.isfinite(tensor) for name, tensor in trial.outputs.items()}
        if kept is not None:
            self._finite = {name: finite & kept[name] for name, finite in self._finite.items()}
        self._sizes = {name: np.where(size > 0, size, 1.0) for name, size in trial.tolerances.sizes.items()}
        self.observed, self.exact = self.flat(self.problem.observed), self.flat(trial.outputs)
        self.error = self.observed - self.exact

    def flat(self, tensors: Tensors) -> Array:
        """Return the elements that count as one vector, each in units of its size."""
        return np.concatenate([(tensors[name] / self._sizes[name])[finite] for name, finite in self._finite.items()])

    def effect(self, device: DeviceArithmetic) -> Array:
        """Return how far the device moves each value. It costs a pass."""
        effect = self._effects.pop(device, None)
        if effect is None:
            effect = self.flat(self._outputs_on(device)) - self.exact
        self._effects = dict(list(self._effects.items())[-2:]) | {device: effect}
        return effect

    def left(self, device: DeviceArithmetic) -> Array:
        """Return the error that is left on the device."""
        return np.asarray(self.error - self.effect(device))

    def _outputs_on(self, device: DeviceArithmetic) -> Tensors:
        return self.trial.outputs_on(device)

    @cached_property
    def telling(self) -> NDArray[np.bool_]:
        """The elements whose error is far enough above the noise to be reproduced to several digits."""
        return np.asarray(np.abs(self.error) > self.noise / _COINCIDING)

    def coinciding(self, left: Array) -> NDArray[np.bool_]:
        """Return which of the `telling` elements have their error so reproduced."""
        return np.asarray(self.telling & (np.abs(left) < _COINCIDING * np.abs(self.error)))

    @cached_property
    def noise(self) -> float:
        """The size of what printing leaves, and the declared precision."""
        halves = {name: self.problem.resolution.get(name, 0.0) + 0 * finite for name, finite in self._finite.items()}
        return _PRINTED_NOISE * size_of(self.flat(halves)) + self.problem.precision.unit

    def share(self, left: Array) -> float:
        """Return the share of the error that `left` is, apart from its noise."""
        return float(np.sqrt(max(size_of(left) ** 2 - self.noise**2, 0.0)) / size_of(self.error))


def size_of(values: Array) -> float:
    """Return the root mean square, infinite for NaN, and never quite zero."""
    size = float(np.sqrt(np.mean(values**2))) if values.size else 0.0
    return np.inf if np.isnan(size) else max(size, 1e-300)


def peak_of(values: Array) -> float:
    return float(np.abs(values).max(initial=0.0))


def correlation(first: Array, second: Array) -> float:
    return float(np.mean(first * second) / size_of(first) / size_of(second))


def follows_the_outputs(error: Array, exact: Array, luck: float = 0.0) -> bool:
    """Return whether the error is like the outputs, their signs or a constant, by a correlation above `luck`."""
    patterns = (exact, np.sign(exact), np.ones_like(exact))
    return not all(abs(correlation(error, pattern)) < max(_FOLLOWS, luck) for pattern in patterns)


def without(values: Array, *patterns: Array) -> Array:
    """Return what no combination of the patterns accounts for."""
    basis = np.column_stack(patterns)
    return np.asarray(values - basis @ np.linalg.lstsq(basis, values, rcond=None)[0])
