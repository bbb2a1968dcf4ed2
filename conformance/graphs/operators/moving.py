"""Operators that rearrange values, or make them from shapes and attributes, and compute nothing."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from conformance.graphs.quant_params import float_limits
from conformance.reference.layer import Array

Integers = Array | Sequence[int]  # many were attributes at old opsets, and are inputs at new ones


def integers(given: Integers | None) -> list[int]:
    if isinstance(given, np.ndarray):
        return list(given.ravel().tolist())
    return list(given or ())


def _reshape(x: Array, shape: Integers, *, allowzero: int = 0) -> Array:
    sizes = integers(shape)
    if not allowzero:
        sizes = [size or x.shape[axis] for axis, size in enumerate(sizes)]
    return x.reshape(sizes)


def _slice(
    x: Array, starts: Integers, ends: Integers, axes: Integers | None = None, steps: Integers | None = None
) -> Array:
    count = len(integers(starts))
    window = [slice(None)] * x.ndim
    for start, end, axis, step in zip(
        integers(starts), integers(ends), integers(axes) or range(count), integers(steps) or [1] * count, strict=True
    ):
        # Going backward from before the first element, ONNX takes that element and Python takes none.
        window[axis] = slice(max(start, -x.shape[axis]), end, step)
    return x[tuple(window)]


def _split(x: Array, split: Integers | None = None, *, num_outputs: int, axis: int = 0) -> tuple[Array, ...]:
    length, sizes = x.shape[axis], integers(split)
    if sizes and sum(sizes) != length:
        raise ValueError(f"an axis of length {length} cannot be split into {sizes}")
    return tuple(np.split(x, np.cumsum(sizes or [-(-length // num_outputs)] * num_outputs)[:-1], axis))


def _scatter_nd(data: Array, indices: Array, updates: Array, *, reduction: str = "none") -> Array:
    if reduction != "none":
        raise NotImplementedError
    result = data.copy()
    result[*np.moveaxis(indices, -1, 0)] = updates
    return result


def _reverse_sequence(x: Array, lengths: Array, *, batch_axis: int = 1, time_axis: int = 0) -> Array:
    result = x.copy()
    for row, length in zip(np.moveaxis(result, (batch_axis, time_axis), (0, 1)), lengths, strict=True):
        row[:length] = row[:length][::-1].copy()
    return result


def padded(x: Array, before: Sequence[int], after: Sequence[int], fill: Any) -> Array:
    """Return x with this many of `fill` at the ends of each axis. np.pad is slow for small arrays."""
    if not any(before) and not any(after):
        return x
    result = np.full([sum(sizes) for sizes in zip(before, x.shape, after, strict=True)], fill, x.dtype)
    result[*(slice(start, start + size) for start, size in zip(before, x.shape, strict=True))] = x
    return result


def _pad(x: Array, pads: Integers, value: Any = None, axes: Array | None = None, *, mode: Any = "constant") -> Array:
    widths = np.zeros((2, x.ndim), np.int64)
    widths[:, slice(None) if axes is None else axes] = np.reshape(pads, (2, -1))
    if (widths < 0).any():
        first, last = np.maximum(-widths, 0)
        x, widths = x[*map(slice, first, x.shape - last)], np.maximum(widths, 0)
    if mode != "constant":
        return np.asarray(np.pad(x, widths.T, mode))
    before, after = widths.tolist()
    return padded(x, before, after, 0 if value is None or not np.size(value) else np.ravel(value)[0])


def _cast(x: Array, *, to: int, saturate: int = 1) -> Array:
    dtype = helper.tensor_dtype_to_np_dtype(to)
    if x.dtype.kind in "OSU" or to in (onnx.TensorProto.STRING, onnx.TensorProto.FLOAT8E8M0):
        raise NotImplementedError
    if saturate and dtype.name.startswith("float8"):
        largest = float(float_limits(dtype).max)
        x = np.clip(x.astype(np.float64), -largest, largest)
    return x.astype(dtype)


def _constant(
    *,
    value: onnx.TensorProto | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] = (),
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
) -> Array:
    if value is not None:
        return numpy_helper.to_array(value)
    if value_int is not None or value_ints is not None:
        return np.array(value_ints if value_int is None else value_int, np.int64)
    return np.array(value_floats if value_float is None else value_float, np.float32)


def _constant_of_shape(shape: Array, *, value: onnx.TensorProto | None = None) -> Array:
    number = np.float32(0) if value is None else numpy_helper.to_array(value).reshape(())
    return np.broadcast_to(number, integers(shape))


MOVING: dict[str, Callable[..., Any]] = {
    "Cast": _cast,
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "Constant": _constant,
    "ConstantOfShape": _constant_of_shape,
    "Expand": lambda x, shape: np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(integers(shape)))),
    "Flatten": lambda x, *, axis=1: x.reshape(prod(x.shape[:axis]), prod(x.shape[axis:])),
    "Gather": lambda x, indices, *, axis=0: np.take(x, indices, axis),
    "Identity": lambda x: x,
    "Pad": _pad,
    "Range": lambda start, limit, delta: np.arange(start.item(), limit.item(), delta.item()).astype(start.dtype),
    "Reshape": _reshape,
    "ReverseSequence": _reverse_sequence,
    "ScatterND": _scatter_nd,
    "Shape": lambda x, *, start=0, end=None: np.array(x.shape[start:end], np.int64),
    "Slice": _slice,
    "Split": _split,
    "Squeeze": lambda x, axes=None: x.squeeze(tuple(integers(axes)) or None),
    "Tile": lambda x, repeats: np.tile(x, repeats),
    "Transpose": lambda x, *, perm=None: x.transpose(perm),
    "Unsqueeze": lambda x, axes: np.expand_dims(x, tuple(integers(axes))),
}
