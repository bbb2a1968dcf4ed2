"""The one place that says how far from float64 a right answer may be.

tolerance = margin x the precision's rounding unit x the computation's gain, and never above the precision's cap.
The gain is measured: how far an output moves, per unit of noise, when every rounding in the reference is jittered.
Each element has a gain and a size of its own, so that a loud one cannot excuse an error in a quiet one.
A constant offset is no part of that size: it buys only the rounding of the sums that it is in. Labels get no tolerance.

Beside these, only two things widen a limit: the last digit of printed numbers, and simulated draws of a known rounding.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from conformance.reference.arithmetic import Arithmetic, Jitter
from conformance.reference.comparison import Expected, Limits, compare
from conformance.reference.comparison import errors as errors
from conformance.reference.comparison import largest_error as largest_error
from conformance.reference.layer import Array, Tensors

_NOISE = 2.0**-30  # far above float64's own rounding, and small enough to leave a stable model linear
_HEADROOM = 4  # one element's gain comes from a few draws, and a whole tensor's from the largest of very many
_QUIETEST = 1.0  # no element counts as smaller: kernels build tanh and sigmoid with an absolute error
_ENOUGH_VALUES = 4  # in a row, step or unit, for their mean to say how loud it is

_NO_CAP = 1e100
_OFFSET_STEPS = 16  # of the float type: a dense layer that starts its sum from the bias rounds there at every term
_DIGIT_MARGIN = 3  # over the largest of three random moves within a last digit

Compute = Callable[[Arithmetic], Tensors]


@dataclass(frozen=True)
class Precision:
    """A floating-point type, and how much error it is allowed."""

    name: str
    bits: int  # significant bits
    margin: float  # for summation order and approximate activations, which the jitter leaves out
    cap: float  # as a share of the output's largest magnitude

    @property
    def unit(self) -> float:
        return 2.0**-self.bits

    def rounding(self, gain: float) -> float:
        """Return the tolerance before the cap."""
        return self.margin * self.unit * gain

    def rounding_at(self, offsets: Array | float) -> Array:
        """Return the tolerance that these constant offsets buy."""
        steps = np.ldexp(np.sign(offsets), np.frexp(offsets)[1] - self.bits)
        return np.asarray(min(_OFFSET_STEPS, self.margin / 2) * steps)

    def limit(self, scale: float) -> float:
        """Return the cap on the tolerance for an output of this size."""
        return max(self.cap * scale, min(4 * self.unit, 2.0**-22))

    def tolerance(self, gain: float, scale: float) -> float:
        return min(self.rounding(gain), self.limit(scale))


PRECISIONS = {
    precision.name: precision
    for precision in (
        Precision("float64", 53, 256, 1e-9),
        Precision("float32", 24, 256, 1e-3),  # cuDNN's tanh is off by up to 128 units; the jitter averages half of one
        Precision("tf32", 11, 4, 5e-2),
        Precision("float16", 11, 4, 5e-2),
        Precision("bfloat16", 8, 3, 1.5e-1),
    )
}


class Tolerances:
    """The limits for one computation's outputs. Gains cost further passes, so they are measured only when needed."""

    def __init__(
        self,
        exact: Tensors,
        compute: Compute | Limits,
        draws: int = 3,
        stored_gains: Mapping[str, float] | None = None,
        labels: Collection[str] = (),
    ) -> None:
        """`compute` gives the outputs in another arithmetic, or is each element's gain as it was once measured.

        No element's gain counts as more than its output's in `stored_gains`. `labels` name outputs of integers.
        """
        self._exact, self._compute, self._draws, self._labels = exact, compute, draws, labels
        self._has_stored_gains = stored_gains is not None
        self._ceilings = stored_gains or dict.fromkeys(exact, np.inf)

    @cached_property
    def _offsets(self) -> Limits:
        return {name: _offsets(tensor) for name, tensor in self._exact.items()}

    @cached_property
    def sizes(self) -> Limits:
        """The size by which each element is judged."""
        sizes = {}
        for name, tensor in self._exact.items():
            magnitudes, offsets = _finite_sizes(tensor), self._offsets[name]
            sizes[name] = _local_sizes(np.maximum(magnitudes - offsets, _QUIETEST) if np.any(offsets) else magnitudes)
        return sizes

    @cached_property
    def gains(self) -> Limits:
        """How far each element moves per unit of rounding noise. Measuring it takes passes."""
        if not callable(self._compute):
            return {name: np.asarray(self._compute[name], np.float64) for name in self._exact}
        gains = {}
        for name, movement in _movements(self._compute, self._exact, self._draws).items():
            magnitudes = _finite_sizes(self._exact[name]) - self._offsets[name]
            gains[name] = np.maximum(_local_sizes(np.maximum(movement, magnitudes)), self.sizes[name])
        return gains

    def least(self, precision: Precision, slack: Limits | None = None) -> Limits:
        """Return the limits as if nothing amplified rounding."""
        return self._limits(precision, self.sizes, slack)

    def most(self, precision: Precision, slack: Limits | None = None) -> Limits:
        """Return the widest limits that measuring could give."""
        return self._limits(precision, self._ceilings, slack)

    def measured(self, precision: Precision, slack: Limits | None = None) -> Limits:
        """Return the limits from the measured gains."""
        return self._limits(precision, self.gains, slack)

    def uncapped(self, precision: Precision, slack: Limits | None = None) -> Limits:
        """Return the measured limits without the precision's cap."""
        return self._limits(replace(precision, cap=_NO_CAP), self.gains, slack)

    def past_the_cap(self, precision: Precision) -> dict[str, Array]:
        """Return which elements amplify rounding so much that a right answer may lie outside its tolerance."""
        capped, uncapped = self.measured(precision), self.uncapped(precision)
        return {name: np.asarray(uncapped[name] > capped[name]) for name in capped}

    def deciding(self, observed: Tensors, precision: Precision, slack: Limits | None = None) -> Limits:
        """Return the cheapest limits under which `observed` passes or fails as it would under the measured ones."""
        least = self.least(precision, slack)
        if compare(observed, Expected(self._exact, least)).passes:
            # A stored gain says better how much room there was.
            return self.most(precision, slack) if self._has_stored_gains else least
        most = self.most(precision, slack)
        if not compare(observed, Expected(self._exact, most)).passes:
            return most
        return self.measured(precision, slack)

    def _limits(self, precision: Precision, gains: Limits, slack: Limits | None) -> Limits:
        limits = {}
        for name, size in self.sizes.items():
            rounding = precision.margin * precision.unit * np.minimum(gains[name], self._ceilings[name])
            limits[name] = np.minimum(rounding, np.maximum(precision.cap * size, precision.limit(0.0)))
            if np.any(self._offsets[name]):
                limits[name] = limits[name] + precision.rounding_at(self._offsets[name])
            if slack:
                limits[name] = limits[name] + slack[name]
        return limits | dict.fromkeys(self._labels, 0.0)


def digit_effects(exact: Tensors, moved: Sequence[Tensors], resolution: Limits) -> dict[str, Array | float]:
    """Return what printing accounts for in each output.

    That is its own last digit, and the effect of other printed numbers, which gave `moved` when moved within theirs.
    """
    return {
        name: resolution.get(name, 0.0)
        + _DIGIT_MARGIN * max((largest_error(outputs[name], tensor) for outputs in moved), default=0.0)
        for name, tensor in exact.items()
    }


def measure_gains(compute: Compute, exact: Tensors, draws: int = 3) -> dict[str, float]:
    """Return each output's largest gain. That is at least the element's own size, as it is rounded itself."""
    movements = _movements(compute, exact, draws)
    return {name: max(float(movements[name].max(initial=0.0)), magnitude(tensor)) for name, tensor in exact.items()}


def _movements(compute: Compute, exact: Tensors, draws: int) -> Tensors:
    """Return each element's largest movement per unit of noise."""
    gains = {name: np.zeros(np.shape(tensor)) for name, tensor in exact.items()}
    for draw in range(draws):
        moved = compute(Jitter(_NOISE, seed=draw, steady=draw % 2 == 0))
        for name, tensor in exact.items():
            if moved[name].shape == tensor.shape:
                movement = np.where(np.isfinite(tensor), errors(moved[name], tensor), 0.0)
                gains[name] = np.maximum(gains[name], movement / _NOISE)
            else:
                gains[name] = np.full(tensor.shape, np.inf)
    return gains


def _offsets(tensor: Array) -> Array | float:
    """Return the size of the constant that each element is offset by, if the output is large.

    Any one axis may hold the features, each with a constant of its own. It is the feature's value nearest to zero.
    """
    if magnitude(tensor) <= _HEADROOM * _QUIETEST:
        return 0.0
    values = np.nan_to_num(np.atleast_1d(np.asarray(tensor, np.float64)), posinf=0, neginf=0)
    offsets = np.zeros(values.shape)
    for axis in range(values.ndim):
        others = tuple(other for other in range(values.ndim) if other != axis)
        above, below = values.min(axis=others, keepdims=True), -values.max(axis=others, keepdims=True)
        offsets = np.maximum(offsets, np.maximum(above, below))
    return np.where(offsets > _HEADROOM * _QUIETEST, offsets, 0.0).reshape(np.shape(tensor))


def _local_sizes(sizes: Array) -> Array | float:
    """Return what each element is judged by: its own size, or what its row, step and unit lead one to expect.

    The second matters because a value, or its movement in a few draws, may be small only because large terms cancel.
    """
    largest = float(sizes.max(initial=0.0))
    if largest <= _HEADROOM * _QUIETEST or largest == np.inf:
        return largest
    return np.asarray(np.clip(_HEADROOM * np.maximum(sizes, _usual_sizes(sizes)), _QUIETEST, largest))


def _usual_sizes(sizes: Array) -> Array:
    """Return the sizes that one factor for each position on each axis gives.

    The factors are fitted in logarithms. Zeros, such as padding, are left out.
    """
    counted = sizes > 0
    left = np.log(np.maximum(sizes, _QUIETEST / _HEADROOM))
    # The lower quartile, so that even a loud majority does not set the size where no axis can tell.
    fitted = np.asarray(np.quantile(left[counted], 0.25))
    left = left - fitted
    for axis, length in enumerate(sizes.shape):
        if length == 1 or sizes.size // length < _ENOUGH_VALUES:
            continue
        others = tuple(other for other in range(sizes.ndim) if other != axis)
        total = np.sum(left, axis=others, where=counted, keepdims=True)
        factor = total / np.maximum(counted.sum(axis=others, keepdims=True), 1)
        fitted, left = fitted + factor, left - factor
    return np.asarray(np.exp(fitted))


def _finite_sizes(tensor: Array) -> Array:
    sizes = np.abs(np.asarray(tensor, dtype=np.float64))
    return np.where(np.isfinite(sizes), sizes, 0.0)


def magnitude(tensor: Array) -> float:
    """Return the largest finite magnitude."""
    sizes = np.abs(np.asarray(tensor, dtype=np.float64))
    largest = float(sizes.max(initial=0.0))
    return largest if np.isfinite(largest) else float(sizes[np.isfinite(sizes)].max(initial=0.0))
