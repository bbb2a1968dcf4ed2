"""The tensors that a quantised model holds as codes."""

from dataclasses import dataclass, replace

import numpy as np

from conformance.graphs.coding import Coding, float_limits
from conformance.reference.layer import Array


@dataclass(frozen=True, eq=False)
class Weight:
    """A stored tensor of codes."""

    name: str  # of its values in the floating-point model
    stored_as: str  # the name of its codes in the quantised one
    codes: Array
    coding: Coding
    transposed: bool = False  # the floating-point model has its last two axes exchanged
    ties: Array | bool = False  # codes that are made when the model loads, and that a finer division makes otherwise

    @property
    def label(self) -> str:
        """Its name before it was quantised."""
        return self.stored_as.removesuffix("_quantized")

    @property
    def values(self) -> Array:
        """What the codes stand for, in their order."""
        return self.coding.decode(self.codes)

    @property
    def steps(self) -> Array:
        """The distance from each value to the next that it could have. Its type or its scale's may be the coarsest."""
        coding, limits = self.coding, float_limits(self.coding.scale_type)
        scale = np.abs(coding.spread(coding.scale, self.codes.shape))
        with np.errstate(all="ignore"):
            of_scale = float(limits.eps) * np.maximum(1.0, float(limits.smallest_normal) / scale)
            relative = np.maximum(of_scale, float(float_limits(coding.precision).eps))
            return np.asarray(np.fmax(coding.steps(self.codes), relative * np.abs(self.values)))

    @property
    def is_bias(self) -> bool:
        """Whether it is a bias. That is added to a sum of products, and so is as wide as that sum."""
        return self.coding.dtype == np.int32

    @property
    def may_overflow(self) -> bool:
        """Whether two of its int8 codes, each times a uint8, can add up to more than an int16 holds."""
        is_int8 = self.coding.dtype == np.int8
        return is_int8 and bool(2 * np.abs(self.codes).max(initial=0) * 255 > np.iinfo(np.int16).max)

    def rounded_from(self, values: Array) -> "Weight":
        """Return the weight quantised afresh from these values.

        Symmetric, with one scale. Integers get 8 bits at least, as fewer would need a scale for each block.
        """
        coding = Coding(np.ones(()), np.zeros(()), self.coding.dtype)
        if not coding.is_float:
            coding = replace(coding, dtype=np.dtype(f"int{max(8, coding.limits.bits)}"))
        coding = replace(coding, scale=np.asarray(np.abs(values).max() / coding.highest or 1.0))
        codes = coding.encode(values)
        return replace(self, codes=codes, coding=replace(coding, precision=self.coding.precision), ties=False)

    def as_used(self, values: Array) -> Array:
        """Return values in the order of the codes, as the floating-point model holds them."""
        return (values.swapaxes(-1, -2) if self.transposed else values).astype(self.coding.precision)


@dataclass(frozen=True, eq=False)
class Signal:
    """A computed tensor that is rounded on its way from `source` to `result`."""

    source: str
    result: str
    coding: Coding | None  # None where the range is chosen anew at each call
    read_as: Coding | None = None  # set if its codes are read with another scale or zero point than they were made
    rectified: bool = False  # its range starts at zero, in place of a Relu that the quantiser took out
    blocks: tuple[int, int] | None = None  # the length of its last axis, and of the blocks that each get an int8 scale

    @property
    def is_fused(self) -> bool:
        """Whether only an optimiser's fused kernel rounds it, and not the model as it is written."""
        return self.blocks is not None
