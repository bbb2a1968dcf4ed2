"""Operators that are one NumPy call. They make up most graphs, and a search repeats them thousands of times."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from conformance.reference.layer import Array


def _reshape(x: Array, shape: Array, *, allowzero: int = 0) -> Array:
    sizes = shape.tolist()
    if not allowzero:
        sizes = [size or x.shape[axis] for axis, size in enumerate(sizes)]
    return x.reshape(sizes)


def _axes(given: Array | None, stated: Sequence[int] | None) -> tuple[int, ...] | None:
    """They were an attribute before they became an input."""
    axes = stated if given is None else given.reshape(-1).tolist()
    return tuple(axes) if axes else None


def _squeeze(x: Array, given: Array | None = None, *, axes: Sequence[int] | None = None) -> Array:
    return x.squeeze(_axes(given, axes))


def _unsqueeze(x: Array, given: Array | None = None, *, axes: Sequence[int] | None = None) -> Array:
    return np.expand_dims(x, _axes(given, axes) or ())


def _slice(x: Array, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Array:
    if axes is None:
        axes = range(len(starts))
    if steps is None:
        steps = [1] * len(starts)
    window = [slice(None)] * x.ndim
    for start, end, axis, step in zip(starts, ends, axes, steps, strict=True):
        # Going backward from before the first element, ONNX takes that element and Python takes none.
        window[axis] = slice(max(int(start), -x.shape[axis]), int(end), int(step))
    return x[tuple(window)]


def _gemm(
    a: Array,
    b: Array,
    c: Array | None = None,
    *,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Array:
    if transA:
        a = a.mT
    if transB:
        b = b.mT
    product = alpha * (a @ b)
    if c is not None:
        product = product + beta * c
    return np.asarray(product, a.dtype)


def _sigmoid(x: Array) -> Array:
    with np.errstate(over="ignore"):
        return np.asarray(1 / (1 + np.exp(-x)))


def _shape(x: Array, *, start: int = 0, end: int | None = None) -> Array:
    return np.array(x.shape[start:end], np.int64)


PLAIN: dict[str, Callable[..., Any]] = {
    "Add": lambda a, b: a + b,
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "Equal": lambda a, b: a == b,
    "Expand": lambda x, shape: np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(shape.tolist()))),
    "Gather": lambda x, indices, *, axis=0: np.take(x, indices, axis),
    "Gemm": _gemm,
    "Identity": lambda x: x,
    "MatMul": lambda a, b: a @ b,
    "Mul": lambda a, b: a * b,
    "Not": lambda x: ~x,
    "Relu": lambda x: np.maximum(x, 0),
    "Reshape": _reshape,
    "Shape": _shape,
    "Sigmoid": _sigmoid,
    "Slice": _slice,
    "Squeeze": _squeeze,
    "Sub": lambda a, b: a - b,
    "Tanh": lambda x: np.tanh(x),
    "Transpose": lambda x, *, perm=None: x.transpose(perm),
    "Unsqueeze": _unsqueeze,
    "Where": lambda condition, a, b: np.where(condition, a, b),
}
