"""What a trial leaves of the observed values, as one vector that the effects of an arithmetic can be held against."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from conformance.attribution import tuning
from conformance.attribution.problem import Problem
from conformance.attribution.trial import Trial
from conformance.reference.devices.arithmetic import Device
from conformance.reference.layer import Array, Tensors

_PRINTED_NOISE = 0.75  # of half a last digit: its root mean square is 0.58, and a sample of it varies
_WITH_THE_FRONT = 5  # times the cost of a pass, where the layers before the first recurrent one run again
_COINCIDING = 2e-3  # of an element's error: luck leaves as little in about one of a thousand


class Residual:
    """Each element is in units of its own size. Those that are not finite are left out."""

    def __init__(self, trial: Trial, kept: Mapping[str, Array] | None = None, steps: int | None = None) -> None:
        """`kept` says which elements of each output count, and `steps` how many of each layer's they take."""
        self.trial, self.problem = trial, trial.problem
        self.pass_cost, self.work = _cost_of_a_pass(self.problem, steps), 0.0
        self._finite = {name: np.isfinite(tensor) for name, tensor in trial.outputs.items()}
        if kept is not None:
            self._finite = {name: finite & kept[name] for name, finite in self._finite.items()}
        self._sizes = {name: np.where(size > 0, size, 1.0) for name, size in trial.tolerances.sizes.items()}
        self.observed, self.exact = self.flat(self.problem.observed), self.flat(trial.outputs)
        self.error = self.observed - self.exact

    def flat(self, tensors: Tensors) -> Array:
        return np.concatenate([(tensors[name] / self._sizes[name])[finite] for name, finite in self._finite.items()])

    def effect(self, device: Device) -> Array:
        """How far it moves each output. It costs a pass."""
        return self.flat(self.outputs_on(device)) - self.exact

    def outputs_on(self, device: Device) -> Tensors:
        self.work += self.pass_cost * (_WITH_THE_FRONT if device.other_layers == "all" else 1)
        return self._evaluated(device)

    def _evaluated(self, device: Device) -> Tensors:
        return self.problem.evaluate(self.trial.conventions, device, device.program(self.problem.program))

    @cached_property
    def telling(self) -> NDArray[np.bool_]:
        """The elements whose error is far enough above the noise to be reproduced to several digits."""
        return np.asarray(np.abs(self.error) > self.noise / _COINCIDING)

    def coinciding(self, left: Array) -> NDArray[np.bool_]:
        """Those of them whose error is so reproduced."""
        return np.asarray(self.telling & (np.abs(left) < _COINCIDING * np.abs(self.error)))

    @cached_property
    def noise(self) -> float:
        """The size of what printing leaves, and the declared precision."""
        halves = {name: self.problem.resolution.get(name, 0.0) + 0 * finite for name, finite in self._finite.items()}
        return _PRINTED_NOISE * size_of(self.flat(halves)) + self.problem.precision.unit

    def is_within_tolerance(self) -> bool:
        trial = self.trial
        limits = trial.tolerances.least(self.problem.precision, trial.slack)
        return not any((trial.errors[name] > limits[name])[counted].any() for name, counted in self._finite.items())

    def share(self, left: Array) -> float:
        """Of the error, apart from the noise in both."""
        return float(np.sqrt(max(size_of(left) ** 2 - self.noise**2, 0.0)) / size_of(self.error))


def _cost_of_a_pass(problem: Problem, most_steps: int | None) -> float:
    cost = problem.outside_cost + tuning.LONE_VALUE_COST * problem.values
    for _, layer, feed in problem.calls:
        steps, weights = min(feed.steps, most_steps or feed.steps), layer.W.size + layer.R.size
        each_row = tuning.GATE_COST * layer.directions * layer.W.shape[1] + tuning.PRODUCT_COST * weights
        cost += layer.directions * (tuning.LONE_CALL_COST + tuning.DEVICE_STEP_COST * steps)
        cost += tuning.ROUNDING_COST * weights + steps * feed.batch * each_row
    return cost


def size_of(values: Array) -> float:
    """The root mean square, infinite for NaN, and never quite zero."""
    size = float(np.sqrt(np.mean(values**2))) if values.size else 0.0
    return np.inf if np.isnan(size) else max(size, 1e-300)


def peak_of(values: Array) -> float:
    return float(np.abs(values).max(initial=0.0))


def correlation(first: Array, second: Array) -> float:
    return float(np.mean(first * second) / size_of(first) / size_of(second))


def without(values: Array, *patterns: Array) -> Array:
    """What no combination of the patterns accounts for."""
    basis = np.column_stack(patterns)
    return np.asarray(values - basis @ np.linalg.lstsq(basis, values, rcond=None)[0])
