"""The tensors that a quantised model holds as integers."""

from dataclasses import dataclass, replace

import numpy as np

from conformance.reference.layer import Array


@dataclass(frozen=True, eq=False)
class Coding:
    """value = (code - zero_point) x scale. Both broadcast over the tensor."""

    scale: Array
    zero_point: Array
    lowest: int  # code
    highest: int

    @property
    def ends(self) -> tuple[Array, Array]:
        return self.decode(np.array(self.lowest)), self.decode(np.array(self.highest))

    def decode(self, codes: Array) -> Array:
        return np.asarray((codes - self.zero_point) * self.scale)

    def encode(self, values: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.asarray(np.clip(np.rint(values / self.scale) + self.zero_point, self.lowest, self.highest))

    def same_as(self, other: "Coding") -> bool:
        shift = self.zero_point - self.lowest  # int8 and uint8 may code one range
        return np.array_equal(self.scale, other.scale) and np.array_equal(shift, other.zero_point - other.lowest)


@dataclass(frozen=True, eq=False)
class Weight:
    name: str  # of its values in the floating-point model
    stored_as: str  # the name of its codes in the quantised one
    codes: Array
    coding: Coding
    transposed: bool = False  # the floating-point model has its last two axes exchanged

    @property
    def label(self) -> str:
        """Its name before it was quantised."""
        return self.stored_as.removesuffix("_quantized")

    @property
    def values(self) -> Array:
        """In the order of the codes."""
        return self.coding.decode(self.codes)

    @property
    def steps(self) -> Array:
        return np.broadcast_to(np.abs(self.coding.scale), self.codes.shape)

    @property
    def is_bias(self) -> bool:
        """A bias is added to a sum of products, and so is as wide as that sum."""
        return self.coding.highest > np.iinfo(np.uint16).max

    @property
    def may_overflow(self) -> bool:
        """Whether two of its int8 codes, each times a uint8, can add up to more than an int16 holds."""
        is_int8 = self.coding.lowest == np.iinfo(np.int8).min
        return is_int8 and bool(2 * np.abs(self.codes).max(initial=0) * 255 > np.iinfo(np.int16).max)

    def rounded_from(self, values: Array) -> "Weight":
        """Symmetric, with one scale."""
        half = (self.coding.highest - self.coding.lowest) // 2
        coding = Coding(np.asarray(np.abs(values).max() / half or 1.0), np.zeros(()), -half - 1, half)
        return replace(self, codes=coding.encode(values), coding=coding)

    def as_used(self, values: Array) -> Array:
        return values.swapaxes(-1, -2) if self.transposed else values


@dataclass(frozen=True, eq=False)
class Signal:
    """A computed tensor that is rounded on its way from `source` to `result`."""

    source: str
    result: str
    coding: Coding | None  # None where the range is chosen anew at each call
    read_as: Coding | None = None  # set if its codes are read with another scale or zero point than they were made
    rectified: bool = False  # its range starts at zero, in place of a Relu that the quantiser took out
