"""Convolution and pooling. `onnx.reference` is slow at them, and gets a grouped ConvTranspose wrong."""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from conformance.graphs.operators.moving import padded
from conformance.reference.layer import Array

AxisSizes = Sequence[int]
_MOST_PATCH_VALUES = 2**20


class _Geometry(NamedTuple):
    """The geometry of a kernel, with one entry for each spatial axis."""

    kernel: AxisSizes
    strides: AxisSizes
    dilations: AxisSizes
    before: AxisSizes  # padding
    after: AxisSizes

    @classmethod
    def of(
        cls, kernel_shape: AxisSizes, strides: AxisSizes = (), dilations: AxisSizes = (), pads: AxisSizes = ()
    ) -> "_Geometry":
        rank = len(kernel_shape)
        pads = pads or [0] * 2 * rank
        return cls(kernel_shape, strides or [1] * rank, dilations or [1] * rank, pads[:rank], pads[rank:])

    @property
    def spans(self) -> Array:
        return np.asarray((np.array(self.kernel) - 1) * self.dilations + 1)

    def sharing(self, total: Array, more_after: bool) -> "_Geometry":
        """Return it with this much padding on each axis, split between its ends."""
        less, more = (total // 2).tolist(), (total - total // 2).tolist()
        if more_after:
            return self._replace(before=less, after=more)
        return self._replace(before=more, after=less)

    def padded_for(self, x: Array, auto_pad: str) -> "_Geometry":
        if auto_pad not in ("SAME_UPPER", "SAME_LOWER"):
            return self
        sizes = np.array(x.shape[2:])
        total = np.maximum((sizes - 1) // self.strides * self.strides + self.spans - sizes, 0)
        return self.sharing(total, more_after=auto_pad == "SAME_UPPER")

    def views(self, x: Array, fill: float) -> Array:
        """Return every window, as [batch, channel, *position, *kernel]."""
        whole = padded(x, [0, 0, *self.before], [0, 0, *self.after], fill)
        views = sliding_window_view(whole, tuple(self.spans), tuple(range(2, x.ndim)))  # type: ignore[call-overload, unused-ignore]
        return np.asarray(views[:, :, *(slice(None, None, step) for step in (*self.strides, *self.dilations))])


def _with_bias(y: Array, bias: Array | None) -> Array:
    if bias is None:
        return y
    return np.asarray(y + bias.reshape(-1, *[1] * (y.ndim - 2)))


def _conv(
    x: Array, w: Array, bias: Array | None = None, *, group: int = 1, auto_pad: str = "NOTSET", **geometry: AxisSizes
) -> Array:
    if x.ndim != w.ndim or x.shape[1] != w.shape[1] * group:
        raise ValueError(f"a kernel of shape {list(w.shape)} does not fit an input of shape {list(x.shape)}")
    rank = x.ndim - 2
    views = _Geometry.of(**geometry | {"kernel_shape": w.shape[2:]}).padded_for(x, auto_pad).views(x, 0)
    positions = views.shape[2 : 2 + rank]
    patches = np.moveaxis(views, range(2, 2 + rank), range(-rank, 0))
    kernels = w.reshape(group, len(w) // group, -1)
    y = np.empty((len(x), len(w), *positions), x.dtype)
    # The patches are many times larger than the input, so only some rows, or some lines of one row, are copied at once.
    lines = max(1, _MOST_PATCH_VALUES // (group * kernels.shape[2] * prod(positions[1:])))
    rows = max(1, lines // positions[0])
    for row, line in product(range(0, len(x), rows), range(0, positions[0], lines)):
        part = patches[row : row + rows, :, *[slice(None)] * rank, line : line + lines]
        result = y[row : row + rows, :, line : line + lines]
        result[...] = (kernels @ part.reshape(len(part), group, kernels.shape[2], -1)).reshape(result.shape)
    return _with_bias(y, bias)


def _conv_transpose(
    x: Array,
    w: Array,
    bias: Array | None = None,
    *,
    group: int = 1,
    auto_pad: str = "NOTSET",
    output_padding: AxisSizes = (),
    output_shape: AxisSizes = (),
    **geometry: AxisSizes,
) -> Array:
    window = _Geometry.of(**geometry | {"kernel_shape": w.shape[2:]})
    sizes = np.array(x.shape[2:])
    reach = (sizes - 1) * window.strides + 1
    full = reach + window.spans - 1 + (output_padding or 0)
    if output_shape:
        window = window.sharing(full - output_shape[-len(sizes) :], more_after=auto_pad == "SAME_UPPER")
    elif auto_pad in ("SAME_UPPER", "SAME_LOWER"):
        window = window.sharing(full - sizes * window.strides, more_after=auto_pad == "SAME_UPPER")
    if min(*window.before, *window.after) < 0:
        raise NotImplementedError
    kernels = w.reshape(group, len(w) // group, -1).swapaxes(1, 2)
    spread = kernels @ x.reshape(len(x), group, x.shape[1] // group, -1)
    spread = spread.reshape(len(x), group * w.shape[1], *window.kernel, *sizes)
    y = np.zeros((*spread.shape[:2], *full), x.dtype)
    for tap in np.ndindex(*window.kernel):
        starts = np.array(tap) * window.dilations
        y[:, :, *map(slice, starts, starts + reach, window.strides)] += spread[:, :, *tap]
    return _with_bias(y[:, :, *map(slice, window.before, full - window.after)], bias)


def _rounded_up(window: _Geometry, x: Array) -> _Geometry:
    """Return the window with room for a last, partial window, unless that would start in the padding."""
    ends = np.array(x.shape[2:]) + window.before
    last_starts = -((window.spans - ends - window.after) // window.strides) * window.strides
    extra = np.where(last_starts < ends, last_starts + window.spans - ends - window.after, 0)
    return window._replace(after=(extra + window.after).tolist())


def _max_pool(
    x: Array, *, auto_pad: str = "NOTSET", ceil_mode: int = 0, storage_order: int = 0, **geometry: AxisSizes
) -> Array:
    window = _Geometry.of(**geometry).padded_for(x, auto_pad)
    if ceil_mode:
        window = _rounded_up(window, x)
    views = window.views(x.astype(np.float64, copy=False), -np.inf)
    # NumPy is slow to reduce a short last axis.
    return np.asarray(reduce(np.maximum, (views[..., *tap] for tap in np.ndindex(*window.kernel))), x.dtype)


def _average_pool(
    x: Array, *, auto_pad: str = "NOTSET", ceil_mode: int = 0, count_include_pad: int = 0, **geometry: AxisSizes
) -> Array:
    stated = _Geometry.of(**geometry).padded_for(x, auto_pad)
    window = _rounded_up(stated, x) if ceil_mode else stated
    counted, counting = np.ones((1, 1, *x.shape[2:]), x.dtype), window
    if count_include_pad:  # the stated padding counts, but not the room that rounding up adds
        counted = padded(counted, [0, 0, *stated.before], [0, 0, *stated.after], 1)
        counting = window._replace(before=[0] * (x.ndim - 2), after=np.subtract(window.after, stated.after).tolist())
    taps = tuple(range(2 - x.ndim, 0))
    return np.asarray(window.views(x, 0).sum(axis=taps) / counting.views(counted, 0).sum(axis=taps))


WINDOWED: dict[str, Callable[..., Any]] = {
    "AveragePool": _average_pool,
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "GlobalMaxPool": lambda x: x.max(axis=tuple(range(2, x.ndim)), keepdims=True),
    "MaxPool": _max_pool,
}
