"""Softmax, its relatives, and normalisations. `onnx.reference` gets several of them wrong."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from conformance.reference.layer import Array

_ONE_AXIS_FROM = 13  # the opset; before it, softmax took `axis` and every axis after it as one


def softmax_operators(opset: int) -> dict[str, Callable[..., Any]]:
    over = _over_one_axis if opset >= _ONE_AXIS_FROM else _over_later_axes
    return {
        "Hardmax": partial(over, _hardmax),
        "LogSoftmax": partial(over, _log_softmax),
        "Softmax": partial(over, lambda x: np.exp(_log_softmax(x))),
    }


def _log_softmax(x: Array) -> Array:
    shifted = x - x.max(axis=-1, keepdims=True, initial=-np.inf)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True)))


def _hardmax(x: Array) -> Array:
    return np.asarray(np.arange(x.shape[-1]) == x.argmax(axis=-1, keepdims=True), x.dtype)


def _over_one_axis(function: Callable[[Array], Array], x: Array, *, axis: int = -1) -> Array:
    return function(x.swapaxes(axis, -1)).swapaxes(axis, -1)


def _over_later_axes(function: Callable[[Array], Array], x: Array, *, axis: int = 1) -> Array:
    return function(x.reshape(prod(x.shape[:axis]), prod(x.shape[axis:]))).reshape(x.shape)


def _by_channel(parameter: Array, x: Array) -> Array:
    return parameter.reshape(parameter.shape + (1,) * (x.ndim - 1 - parameter.ndim))


def _standardised(x: Array, first_axis: int, epsilon: float) -> Array:
    """Return x with mean 0 and variance 1 over this axis and all later ones."""
    axes = tuple(range(first_axis, x.ndim))
    centred = x - x.mean(axes, keepdims=True)
    return np.asarray(centred / np.sqrt(np.square(centred).mean(axes, keepdims=True) + epsilon))


def _batch_normalization(
    x: Array, *statistics: Array, epsilon: float = 1e-5, training_mode: int = 0, **_: Any
) -> Array:
    if training_mode:
        raise NotImplementedError
    scale, bias, mean, variance = (_by_channel(statistic, x) for statistic in statistics)
    return np.asarray((x - mean) / np.sqrt(variance + epsilon) * scale + bias)


def _instance_normalization(x: Array, scale: Array, bias: Array, *, epsilon: float = 1e-5) -> Array:
    return np.asarray(_standardised(x, 2, epsilon) * _by_channel(scale, x) + _by_channel(bias, x))


def _layer_normalization(
    x: Array, scale: Array, bias: Array | None = None, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Array:
    scaled = _standardised(x, range(x.ndim)[axis], epsilon) * scale
    return np.asarray(scaled if bias is None else scaled + bias)


def _lp_normalization(x: Array, *, axis: int = -1, p: int = 2) -> Array:
    norm = np.linalg.norm(x, p, axis, keepdims=True)
    return np.asarray(x / np.where(norm == 0, 1, norm))


def _local_response(x: Array, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Array:
    widths = [((size - 1) // 2, size // 2) if axis == 1 else (0, 0) for axis in range(x.ndim)]
    sums = sliding_window_view(np.pad(np.square(x), widths), size, axis=1).sum(axis=-1)
    return np.asarray(x / (bias + alpha / size * sums) ** beta)


NORMALISING: dict[str, Callable[..., Any]] = {
    "BatchNormalization": _batch_normalization,
    "InstanceNormalization": _instance_normalization,
    "LRN": _local_response,
    "LayerNormalization": _layer_normalization,
    "LpNormalization": _lp_normalization,
}
