"""The one place that says how far from float64 a right answer may be.

tolerance = margin x the precision's rounding unit x the computation's gain, and never above the precision's cap.
The gain is measured: how far an output moves, per unit of noise, when every rounding in the reference is jittered.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from conformance.reference.arithmetic import Arithmetic, Jitter
from conformance.reference.layer import Array, Tensors

_NOISE = 2.0**-30  # far above float64's own rounding, and small enough to leave a stable model linear


@dataclass(frozen=True)
class Precision:
    name: str
    bits: int  # significant bits
    margin: float  # for summation order and approximate activations, which the jitter leaves out
    cap: float  # as a share of the output's largest magnitude

    @property
    def unit(self) -> float:
        return 2.0**-self.bits

    def rounding(self, gain: float) -> float:
        """The tolerance before the cap."""
        return self.margin * self.unit * gain

    def limit(self, scale: float) -> float:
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


def measure_gains(compute: Callable[[Arithmetic], Tensors], exact: Tensors, draws: int = 3) -> dict[str, float]:
    """For each output, the largest movement per unit of noise. At least its magnitude: it is rounded itself."""
    gains = {name: magnitude(tensor) for name, tensor in exact.items()}
    for draw in range(draws):
        moved = compute(Jitter(_NOISE, seed=draw, steady=draw % 2 == 0))
        for name, tensor in exact.items():
            gains[name] = max(gains[name], largest_error(moved[name], tensor) / _NOISE)
    return gains


def magnitude(tensor: Array) -> float:
    """The largest finite magnitude."""
    sizes = np.abs(np.asarray(tensor, dtype=np.float64))
    largest = float(sizes.max(initial=0.0))
    return largest if np.isfinite(largest) else float(sizes[np.isfinite(sizes)].max(initial=0.0))


def errors(observed: Array, expected: Array) -> Array:
    """Absolute differences, infinite wherever either side is not finite: NaN never passes."""
    with np.errstate(invalid="ignore", over="ignore"):
        difference = np.abs(np.asarray(observed, dtype=np.float64) - expected)
    return np.asarray(np.where(np.isnan(difference), np.inf, difference))


def largest_error(observed: Array, expected: Array) -> float:
    """Infinite when the shapes differ."""
    return float(errors(observed, expected).max(initial=0.0)) if observed.shape == expected.shape else float("inf")
