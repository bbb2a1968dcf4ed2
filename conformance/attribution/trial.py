"""Holds one set of changes against every observed element, with the reference. Nothing is named without this.

Where the program is one call and all of Y is observed, each step starts from the observed h. See `Problem`.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from conformance.attribution.problem import Problem
from conformance.attribution.rounding.noise import Noise
from conformance.causes import Change, conventions_for
from conformance.errors import ConformanceError
from conformance.reference.comparison import Expected, Limits, compare, errors
from conformance.reference.devices.arithmetic import NO_DEVICE, DeviceArithmetic
from conformance.reference.layer import Array, Tensors
from conformance.reference.tolerance import Precision, Tolerances, digit_effects, magnitude
from conformance.reference.work import count

_WORK_OF_A_TRIAL = 400  # beside its pass
_HUGE = 1e100  # its square is still finite
_STATE_DIGIT_MARGIN = 2  # the gain comes from noise that averages half its size


class Trial:
    """A problem's outputs with some changes made, held against the observed ones."""

    def __init__(self, problem: Problem, changes: Sequence[Change] = ()) -> None:
        count(_WORK_OF_A_TRIAL)
        self.asked, problem = problem, problem.edited(changes)  # without the edits among the changes, and with them
        self.problem, self.changes = problem, tuple(changes)
        self.conventions = conventions_for(changes)
        self.outputs = problem.evaluate(self.conventions)
        self.has_shapes = all(self.outputs[name].shape == seen.shape for name, seen in problem.observed.items())
        self._fits: dict[Precision, bool] = {}

    def with_changes(self, changes: Sequence[Change]) -> "Trial":
        """Return the trial of other changes on the same problem."""
        return Trial(self.asked, changes)

    def outputs_on(self, device: DeviceArithmetic) -> Tensors:
        """Return the outputs in a device's arithmetic."""
        if device == NO_DEVICE:
            return self.outputs
        return self.problem.evaluate(self.conventions, device, device.program(self.problem.program))

    @cached_property
    def errors(self) -> dict[str, Array]:
        return {
            name: errors(seen, self.outputs[name]) if seen.shape == self.outputs[name].shape else np.full(1, np.inf)
            for name, seen in self.problem.observed.items()
        }

    @cached_property
    def error(self) -> float:
        return max(float(error.max(initial=0.0)) for error in self.errors.values())

    @cached_property
    def distance(self) -> float:
        """The size of the error for ranking."""
        return self.distance_of(self.outputs) if self.has_shapes else np.inf

    def distance_of(self, outputs: Tensors) -> float:
        left = [errors(seen, outputs[name]).ravel() for name, seen in self.problem.observed.items()]
        return distance(np.concatenate(left), self.problem.precision.unit * max(self.problem.scales.values()))

    @cached_property
    def scales(self) -> dict[str, float]:
        return {name: magnitude(tensor) for name, tensor in self.outputs.items()}

    @property
    def floor(self) -> float:
        """One rounding of the largest output: a smaller error says nothing."""
        return self.problem.precision.unit * max(self.scales.values())

    @cached_property
    def tolerances(self) -> Tolerances:
        return (
            self.problem.tolerances_for(self.conventions, self.outputs) if self.conventions else self.problem.tolerances
        )

    @cached_property
    def slack(self) -> Limits:
        """What printing can account for: the outputs' own last digit, and the effect of the inputs'."""
        problem = self.problem
        moved = [problem.evaluate(self.conventions, program=program) for program in problem.perturbed]
        slack = digit_effects(self.outputs, moved, problem.resolution)
        if problem.noise is not None:
            slack = {name: of_digits + problem.noise.limits[name] for name, of_digits in slack.items()}
        if problem.observed_states is not None and "Y" in problem.resolution:  # each step starts from a printed state
            relative = float(np.max(problem.resolution["Y"])) / max(self.scales["Y"], 1e-30)
            for name, gains in self.tolerances.gains.items():
                slack[name] = slack[name] + _STATE_DIGIT_MARGIN * relative * float(np.max(gains))
        return slack

    def limits(self, precision: Precision | None = None) -> Limits:
        """Return the limits that decide whether it fits."""
        if self.problem.limits is not None:
            return self.problem.limits
        return self.tolerances.deciding(self.problem.observed, precision or self.problem.precision, self.slack)

    def fits(self, precision: Precision | None = None) -> bool:
        """Return whether every element is within its limit, in the problem's precision or in this one."""
        precision = precision or self.problem.precision
        if precision not in self._fits:
            self._fits[precision] = (
                self.has_shapes and self._within(self.limits(precision)) and self.is_like_noise(self.errors)
            )
        return self._fits[precision]

    def fits_plainly(self) -> bool:
        """Return whether it fits with no allowance for amplified rounding."""
        return (
            self.has_shapes and self._within(self.tolerances.least(self.problem.precision, self.slack)) and self.fits()
        )

    def tolerance_used(self) -> float:
        """Return the limit of the element with the largest error or, if it does not fit, of the one furthest out."""
        if not self.fits() and self.problem.limits is None:
            least = self.tolerances.least(self.problem.precision, self.slack)
            return compare(self.problem.observed, Expected(self.outputs, least)).tolerance
        name = max(self.errors, key=lambda output: self.errors[output].max(initial=-1.0))
        error = self.errors[name]
        if not error.size:
            return 0.0
        return float(np.broadcast_to(self.limits()[name], error.shape).flat[error.argmax()])

    def could_be_rounding(self) -> bool:
        """Return whether the model is so ill-conditioned that rounding, were it not capped, would cover the error."""
        if not self.has_shapes or not self.is_like_noise(self.errors):
            return False
        return self._within(self.tolerances.uncapped(self.problem.precision, self.slack))

    def is_like_noise(self, errors: Tensors) -> bool:
        """Return whether the errors together are like the problem's noise, if any. Limits bound only single ones."""
        noise = self.problem.noise
        return noise is None or noise.accounts_for(errors, self._allowed_beside(noise))

    def lies_among_the_draws(self) -> bool:
        noise = self.problem.noise
        return noise is None or noise.lies_among_the_draws(self.errors, self._allowed_beside(noise))

    def _allowed_beside(self, noise: Noise) -> dict[str, Array | float]:
        limits = self.tolerances.least(self.problem.precision, self.slack)
        return {name: np.maximum(limit - noise.limits[name], 0) for name, limit in limits.items()}

    def _within(self, limits: Limits) -> bool:
        return compare(self.problem.observed, Expected(self.outputs, limits)).passes


def trial_if_possible(problem: Problem, changes: Sequence[Change]) -> Trial | None:
    """Return the trial, or None if the changes give a shape that the rest of the program cannot take."""
    try:
        return Trial(problem, changes)
    except (ConformanceError, ValueError):
        return None


def distance(errors: Array, floor: float) -> float:
    """Return a size for ranking: between the rms and the geometric mean, which rewards being exact in places."""
    sizes = np.fmin(np.abs(errors), _HUGE) + floor + np.finfo(float).tiny
    return float(np.sqrt(np.sqrt(np.mean(sizes**2)) * np.exp(np.mean(np.log(sizes)))))
