"""Operators that work element by element, matrix products, and sums over axes."""

from collections.abc import Callable
from functools import partial, reduce
from math import erf, prod
from typing import Any

import numpy as np

from conformance.graphs.operators.moving import Integers, integers
from conformance.reference.activations import FORMULAS, Activation
from conformance.reference.layer import Array


def _activation(name: str, x: Array, *, alpha: float | None = None, beta: float | None = None) -> Array:
    return Activation(name, alpha, beta)(x)


def _leaky_relu(x: Array, *, alpha: float = 0.01) -> Any:
    if 0 < alpha <= 1:  # several times as fast as choosing by the sign
        return np.maximum(x, alpha * x)
    return _activation("LeakyRelu", x, alpha=alpha)


def _divide(a: Array, b: Array) -> Any:
    if a.dtype.kind in "iu":  # ONNX rounds toward zero, and NumPy downward
        return (a - np.fmod(a, b)) // b
    return a / b


def _power(x: Array, exponent: Array) -> Any:
    if x.dtype.kind != "f":
        raise NotImplementedError
    return np.power(x, exponent).astype(x.dtype, copy=False)


def _clip(x: Array, min: Any = None, max: Any = None) -> Any:
    raised = x if min is None else np.maximum(x, min)
    return raised if max is None else np.minimum(raised, max)


def _matmul(a: Array, b: Array) -> Any:
    if a.ndim > 2 and b.ndim == 2:  # NumPy would take a small product for each time step
        return (a.reshape(prod(a.shape[:-1]), a.shape[-1]) @ b).reshape(*a.shape[:-1], b.shape[1])
    return a @ b


def _gemm(
    a: Array, b: Array, c: Array | None = None, *, alpha: float = 1, beta: float = 1, transA: int = 0, transB: int = 0
) -> Array:
    product = (a.mT if transA else a) @ (b.mT if transB else b)
    if alpha != 1:
        product = alpha * product
    if c is not None:
        product = product + beta * c
    return np.asarray(product, a.dtype)


def _reduced(
    function: Callable[..., Any],
    x: Array,
    axes: Integers | None = None,
    *,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Array:
    chosen = tuple(integers(axes))
    if noop_with_empty_axes and not chosen:
        return x
    return np.asarray(function(x, axis=chosen or None, keepdims=bool(keepdims))).astype(x.dtype, copy=False)


ARITHMETIC: dict[str, Callable[..., Any]] = {
    **{name: partial(_activation, name) for name in FORMULAS},
    "Relu": lambda x: np.maximum(x, 0),  # of integers too
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),  # accurate near zero too, where a logarithm may follow
    "Abs": lambda x: np.abs(x),
    "Add": lambda a, b: a + b,
    "And": lambda a, b: a & b,
    "Clip": _clip,
    "Div": _divide,
    "Einsum": lambda *operands, equation: np.einsum(equation.replace(" ", ""), *operands, optimize=True),
    "Equal": lambda a, b: a == b,
    "Erf": lambda x: np.vectorize(erf, otypes=[x.dtype])(x),
    "Exp": lambda x: np.exp(x),
    "Gemm": _gemm,
    "Greater": lambda a, b: a > b,
    "GreaterOrEqual": lambda a, b: a >= b,
    "LeakyRelu": _leaky_relu,
    "Less": lambda a, b: a < b,
    "LessOrEqual": lambda a, b: a <= b,
    "Log": lambda x: np.log(x),
    "MatMul": _matmul,
    "Max": lambda *arrays: reduce(np.maximum, arrays),
    "Min": lambda *arrays: reduce(np.minimum, arrays),
    "Mul": lambda a, b: a * b,
    "Neg": lambda x: -x,
    "Not": lambda x: ~x,
    "Or": lambda a, b: a | b,
    "PRelu": lambda x, slope: np.where(x < 0, slope * x, x),
    "Pow": _power,
    "Reciprocal": lambda x: 1 / x,
    "ReduceMean": partial(_reduced, np.mean),
    "ReduceSum": partial(_reduced, np.sum),
    "Sqrt": lambda x: np.sqrt(x),
    "Sub": lambda a, b: a - b,
    "Sum": lambda *arrays: reduce(np.add, arrays),
    "Where": lambda condition, a, b: np.where(condition, a, b),
}
