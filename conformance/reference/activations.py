"""ONNX's eleven recurrent activations."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from conformance.errors import InputError

Array = npt.NDArray[Any]


class Formula(NamedTuple):
    apply: Callable[[Array, float, float], Array]
    alpha: float | None = None
    beta: float | None = None


# Defaults are those of the ONNX operator of the same name; None marks a parameter that the function does not take.
# Affine and ScaledTanh have no current operator, so theirs are the values that change nothing.
FORMULAS: dict[str, Formula] = {
    "Sigmoid": Formula(lambda x, a, b: 0.5 + 0.5 * np.tanh(0.5 * x)),
    "Tanh": Formula(lambda x, a, b: np.tanh(x)),
    "Relu": Formula(lambda x, a, b: np.maximum(x, 0.0)),
    "Affine": Formula(lambda x, a, b: a * x + b, 1.0, 0.0),
    "LeakyRelu": Formula(lambda x, a, b: np.where(x >= 0, x, a * x), 0.01),
    "ThresholdedRelu": Formula(lambda x, a, b: np.where(x > a, x, 0.0), 1.0),
    "ScaledTanh": Formula(lambda x, a, b: a * np.tanh(b * x), 1.0, 1.0),
    "HardSigmoid": Formula(lambda x, a, b: np.clip(a * x + b, 0.0, 1.0), 0.2, 0.5),
    "Elu": Formula(lambda x, a, b: np.where(x >= 0, x, a * np.expm1(np.minimum(x, 0.0))), 1.0),
    "Softsign": Formula(lambda x, a, b: x / (1.0 + np.abs(x))),
    "Softplus": Formula(lambda x, a, b: np.logaddexp(x, 0.0)),
}
_SPELLINGS = {name.lower(): name for name in FORMULAS}


@dataclass(frozen=True)
class Activation:
    """One activation function, by its ONNX name. A parameter left as None takes its default."""

    name: str
    alpha: float | None = None
    beta: float | None = None

    def __post_init__(self) -> None:
        if self.name.lower() not in _SPELLINGS:
            raise InputError(f"unknown activation {self.name!r}; ONNX has {', '.join(FORMULAS)}")
        object.__setattr__(self, "name", _SPELLINGS[self.name.lower()])

    @cached_property
    def parameters(self) -> tuple[float | None, float | None]:
        """Alpha and beta with defaults filled in, each None if the function does not take it."""
        formula = FORMULAS[self.name]
        return (
            formula.alpha if self.alpha is None or formula.alpha is None else self.alpha,
            formula.beta if self.beta is None or formula.beta is None else self.beta,
        )

    def __call__(self, x: Array) -> Array:
        alpha, beta = self.parameters
        return FORMULAS[self.name].apply(x, alpha or 0.0, beta or 0.0)

    def __str__(self) -> str:
        given = [f"{value:.4g}" for value in self.parameters if value is not None]
        return f"{self.name}({', '.join(given)})" if given else self.name


@dataclass(frozen=True)
class Clamped(Activation):
    """A function whose input is first kept within ±`limit`. ONNX has none such."""

    limit: float = np.inf

    def __call__(self, x: Array) -> Array:
        return super().__call__(np.clip(x, -self.limit, self.limit))

    def __str__(self) -> str:
        return f"{super().__str__()} within {self.limit:g}"


SIGMOID, TANH = Activation("Sigmoid"), Activation("Tanh")


def from_attributes(names: list[str], alphas: list[float], betas: list[float]) -> tuple[Activation, ...]:
    """Read ONNX's three lists: only functions that take a parameter consume one."""
    alpha, beta = iter(alphas), iter(betas)
    functions = []
    for name in names:
        function = Activation(name)
        formula = FORMULAS[function.name]
        given_alpha = None if formula.alpha is None else next(alpha, None)
        given_beta = None if formula.beta is None else next(beta, None)
        functions.append(Activation(function.name, given_alpha, given_beta))
    return tuple(functions)


def to_attributes(functions: tuple[Activation, ...]) -> tuple[list[str], list[float], list[float]]:
    """Return ONNX's three lists, as `from_attributes` reads them. Defaults at the end of a list are left out."""

    def listed(given: list[float | None], position: int) -> list[float]:
        pairs = [(value, function.parameters[position]) for value, function in zip(given, functions, strict=True)]
        taken = [(value, filled) for value, filled in pairs if filled is not None]
        while taken and taken[-1][0] is None:
            taken.pop()
        return [filled for _, filled in taken]

    alphas, betas = [function.alpha for function in functions], [function.beta for function in functions]
    return [function.name for function in functions], listed(alphas, 0), listed(betas, 1)
