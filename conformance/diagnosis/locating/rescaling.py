"""Outputs whose values differ widely in size, such as logits masked with -1e9.

The search scores an output against its largest value, which would hide any error in the others. The large values are
therefore scaled down, on both sides alike.
"""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from conformance.causes.effects import EditOutputs
from conformance.diagnosis.arrays.matching import NamedArrays
from conformance.reference.layer import Array, Tensors
from conformance.reference.program import Program, evaluate
from conformance.reference.tolerance import magnitude

_WIDE, _CEILING = 16, 4  # times the typical size: from where an output is levelled, and down to what
_LONG_AXIS, _BLOCK = 256, 128


@dataclass(frozen=True, eq=False)
class Levels:
    """What scales a program's largest outputs down, and hides the infinities that the model itself gives."""

    divisors: Tensors
    masks: Tensors  # the infinity that the model itself puts in an element, or else 0

    @classmethod
    def of(cls, program: Program, observed: Tensors, exempt: Collection[str] = ()) -> "Levels":
        wanted = {name: np.asarray(tensor, np.float64) for name, tensor in observed.items() if name not in exempt}
        found = {name: _divisors(tensor) for name, tensor in wanted.items()}
        divisors = {name: divisor for name, divisor in found.items() if divisor is not None}
        infinite = [name for name, tensor in wanted.items() if np.isinf(tensor).any()]
        declared = evaluate(program) if infinite or divisors else {}
        # If only the other side is that large, its size is the finding.
        divisors = {name: divisor for name, divisor in divisors.items() if magnitude(declared[name]) > _WIDE}
        masks = {}
        for name in infinite:
            seen = wanted[name]
            if declared[name].shape == seen.shape:
                masks[name] = np.where(np.isinf(seen) & (declared[name] == seen), seen, 0.0)
        return cls(divisors, masks)

    def __bool__(self) -> bool:
        return bool(self.divisors or self.masks)

    def applied(self, outputs: Tensors) -> Tensors:
        result = dict(outputs)
        for name, mask in self.masks.items():
            if name in result and result[name].shape == mask.shape:
                result[name] = np.where(mask, np.where(result[name] == mask, 0.0, np.inf), result[name])
        for name, divisor in self.divisors.items():
            if name in result and result[name].shape == divisor.shape:
                result[name] = result[name] / divisor
        return result

    def given(self, observed: NamedArrays) -> NamedArrays:
        return NamedArrays(self.applied(observed.arrays), Levels(self.divisors, {}).applied(observed.resolution))

    def program(self, program: Program) -> Program:
        return EditOutputs(self.applied).applied(program)


def _divisors(tensor: Array) -> Array | None:
    """Return what to divide each element by, or None if the tensor's values do not differ widely."""
    if magnitude(tensor) <= _WIDE:
        return None
    finite = np.where(np.isfinite(tensor), tensor, 0.0)
    computed = np.abs(finite)
    for extreme in (finite.min(), finite.max()):  # a mask repeats one value, which says nothing of its neighbours
        if (same := finite == extreme).sum() > 1:
            computed = np.where(same, 0.0, computed)
    # A value may be small only because large terms cancel, so it takes the size of the smallest slice that it lies in.
    nearby = computed
    if axes := [axis for axis, size in enumerate(tensor.shape) if size > 1]:
        nearby = np.minimum.reduce([np.broadcast_to(_slice_sizes(computed, axis), tensor.shape) for axis in axes])
    typical = max(1.0, float(np.quantile(nearby[computed > 0], 0.25, method="lower"))) if computed.any() else np.inf
    sizes = np.maximum(np.abs(finite), nearby)
    return np.maximum(sizes / (_CEILING * typical), 1.0) if sizes.max() > _WIDE * typical else None


def _slice_sizes(sizes: Array, axis: int) -> Array:
    """Return the largest size at each position along `axis`. A long axis holds a signal, and is taken in blocks."""
    largest = sizes.max(axis=tuple(other for other in range(sizes.ndim) if other != axis), keepdims=True)
    if (length := sizes.shape[axis]) <= _LONG_AXIS:
        return np.asarray(largest)
    blocks = np.maximum.reduceat(largest, np.arange(0, length, _BLOCK), axis)
    return np.asarray(blocks.take(np.arange(length) // _BLOCK, axis))
