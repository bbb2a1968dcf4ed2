"""The tensors that a quantised model holds as codes."""

from dataclasses import dataclass, replace

import numpy as np

from conformance.graphs.quant_params import QuantParams, float_limits
from conformance.reference.layer import Array


@dataclass(frozen=True, eq=False)
class QuantisedWeight:
    """A stored tensor of codes."""

    name: str  # of its values in the floating-point model
    stored_as: str  # the name of its codes in the quantised one
    codes: Array
    params: QuantParams
    transposed: bool = False  # the floating-point model has its last two axes exchanged
    ties: Array | bool = False  # codes that are made when the model loads, and that a finer division makes otherwise

    @property
    def label(self) -> str:
        """Its name before it was quantised."""
        return self.stored_as.removesuffix("_quantized")

    @property
    def values(self) -> Array:
        """What the codes stand for, in their order."""
        return self.params.decode(self.codes)

    @property
    def steps(self) -> Array:
        """The distance from each value to the next that it could have. Its type or its scale's may be the coarsest."""
        params, limits = self.params, float_limits(self.params.scale_type)
        scale = np.abs(params.spread(params.scale, self.codes.shape))
        with np.errstate(all="ignore"):
            of_scale = float(limits.eps) * np.maximum(1.0, float(limits.smallest_normal) / scale)
            relative = np.maximum(of_scale, float(float_limits(params.precision).eps))
            return np.asarray(np.fmax(params.steps(self.codes), relative * np.abs(self.values)))

    @property
    def is_bias(self) -> bool:
        """Whether it is a bias. That is added to a sum of products, and so is as wide as that sum."""
        return self.params.dtype == np.int32

    @property
    def may_overflow(self) -> bool:
        """Whether two of its int8 codes, each times a uint8, can add up to more than an int16 holds."""
        is_int8 = self.params.dtype == np.int8
        return is_int8 and bool(2 * np.abs(self.codes).max(initial=0) * 255 > np.iinfo(np.int16).max)

    def rounded_from(self, values: Array) -> "QuantisedWeight":
        """Return the weight quantised afresh from these values.

        Symmetric, with one scale. Integers get 8 bits at least, as fewer would need a scale for each block.
        """
        params = QuantParams(np.ones(()), np.zeros(()), self.params.dtype)
        if not params.is_float:
            params = replace(params, dtype=np.dtype(f"int{max(8, params.limits.bits)}"))
        params = replace(params, scale=np.asarray(np.abs(values).max() / params.highest or 1.0))
        codes = params.encode(values)
        return replace(self, codes=codes, params=replace(params, precision=self.params.precision), ties=False)

    def as_used(self, values: Array) -> Array:
        """Return values in the order of the codes, as the floating-point model holds them."""
        return (values.swapaxes(-1, -2) if self.transposed else values).astype(self.params.precision)


@dataclass(frozen=True, eq=False)
class RoundedSignal:
    """A computed tensor that is rounded on its way from `source` to `result`."""

    source: str
    result: str
    params: QuantParams | None  # None where the range is chosen anew at each call
    read_as: QuantParams | None = None  # set if its codes are read with another scale or zero point than they were made
    rectified: bool = False  # its range starts at zero, in place of a Relu that the quantiser took out
    blocks: tuple[int, int] | None = None  # the length of its last axis, and of the blocks that each get an int8 scale

    @property
    def is_fused(self) -> bool:
        """Whether only an optimiser's fused kernel rounds it, and not the model as it is written."""
        return self.blocks is not None
