"""Activations, whether they are one operator or are spelled out in several, as `clip(x + 3, 0, 6) / 6` is."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from conformance.graphs.operators.table import OPERATORS
from conformance.graphs.recognition.reading.vectors import Vector
from conformance.graphs.recognition.tracing.operator_kinds import LINEAR
from conformance.graphs.recognition.tracing.values import Elements, TracedValue
from conformance.reference.activations import FORMULAS, Activation
from conformance.reference.layer import Array

_LONGEST_CHAIN = 10  # operators in one activation; a softsign takes three, and a tanh made of Exp six
_GRID = np.sinh(np.linspace(-7.0, 7.0, 561))  # dense near zero, and out to 548 so that a far clip shows
_SAFE_RANGE = 40.0  # beyond it a spelling with Exp may overflow, which says nothing of the function
_EDGE = 0.02  # values this near a function's bounds tell too little of its argument

# The inverse of each function that is fitted, and the range in which it has one.
_INVERSES: dict[str, tuple[Callable[[Array], Array], float, float]] = {
    "Sigmoid": (lambda y: np.log(y / (1 - y)), 0, 1),
    "Tanh": (np.arctanh, -1, 1),
    "Softsign": (lambda y: y / (1 - np.abs(y)), -1, 1),
    "HardSigmoid": (lambda y: y, 0, 1),
    "Relu": (lambda y: y, 0, np.inf),
    "Softplus": (lambda y: np.log(np.expm1(y)), 0, _SAFE_RANGE),
}


@dataclass(frozen=True, eq=False)
class TracedCurve:
    """An activation in a trace: `result` is function(scale * argument + shift)."""

    function: Activation
    argument: Vector
    result: Vector
    scale: float = 1.0
    shift: float = 0.0


class _Chain(NamedTuple):
    """A value as a function of one other, element by element."""

    base: TracedValue
    formula: Any  # None for the base, a number, or a tuple of an operator, its attributes and its inputs' formulas
    length: int
    is_linear: bool


def tolerance_for(dtype: np.dtype[Any]) -> float:
    """Return how far a cell of this type may be from its formula.

    A graph's constants, such as a sixth, are rounded to its type.
    """
    return 1e-5 if dtype.itemsize > 2 else 1e-2


class Curves:
    """Finds the activations in a trace."""

    def __init__(self, elements: Elements) -> None:
        self._chains: dict[TracedValue, _Chain] = {}
        for value in elements.values:
            if value.role == "map" and not value.is_known and (chain := self._chain(value)):
                self._chains[value] = chain

    def is_curve(self, value: TracedValue) -> bool:
        return (
            value.role == "map"
            and value.operator is not None
            and (value.operator.kind in FORMULAS or self._fit(value) is not None)
        )

    def at(self, vector: Vector) -> TracedCurve | None:
        source = vector.source
        if source is None or source.operator is None or not vector.kind:
            return None
        if vector.kind in FORMULAS:
            given = source.operator.attributes
            function = Activation(vector.kind, given.get("alpha"), given.get("beta"))
            return TracedCurve(Activation(function.name, *function.parameters), vector.inputs[0], vector)
        if fit := self._fit(source):
            return TracedCurve(fit[0], vector.beside(self._chains[source].base), vector, *fit[1:])
        return None

    def _fit(self, value: TracedValue) -> tuple[Activation, float, float] | None:
        chain = self._chains.get(value)
        if chain is None or chain.is_linear:
            return None
        return _fitted(chain.formula, tolerance_for(value.dtype))

    def _chain(self, value: TracedValue) -> _Chain | None:
        assert value.operator is not None
        varying = [parent for parent in value.parents if not parent.is_known]
        if any(parent.shape != value.shape for parent in varying):
            return None
        if any(parent.is_known and parent.scalar is None for parent in value.parents):
            return None
        chains = {parent: self._chains.get(parent, _Chain(parent, None, 0, True)) for parent in varying}
        if len({chain.base for chain in chains.values()}) > 1:
            return None
        if max(chain.length for chain in chains.values()) >= _LONGEST_CHAIN:
            return None
        formulas = []
        for operand in value.inputs:
            formulas.append(
                "omitted" if operand is None else chains[operand].formula if operand in chains else operand.scalar
            )
        kind, length = value.operator.kind, 1 + max(chain.length for chain in chains.values())
        is_linear = kind in LINEAR and all(chain.is_linear for chain in chains.values())
        if kind == "Div" and value.parents[1] in chains:
            is_linear = False
        formula = (kind, tuple(value.operator.attributes.items()), *formulas)
        return _Chain(chains[varying[0]].base, formula, length, is_linear)


def _evaluated(formula: Any) -> Any:
    if formula is None:
        return _GRID
    if formula == "omitted":
        return None
    if not isinstance(formula, tuple):
        return np.float64(formula)
    kind, attributes, *inputs = formula
    return OPERATORS[kind](*map(_evaluated, inputs), **dict(attributes))


@lru_cache(maxsize=1024)
def _fitted(formula: Any, tolerance: float) -> tuple[Activation, float, float] | None:
    """Return the function, and the scale and shift of its argument."""
    with np.errstate(all="ignore"):
        try:
            y = np.asarray(_evaluated(formula), np.float64)
        except TypeError:
            return None
        usable = np.isfinite(y) | (np.abs(_GRID) < _SAFE_RANGE)
        x, y = _GRID[usable], y[usable]
        for name, (inverse, low, high) in _INVERSES.items():
            height = float(y.max()) if name == "Tanh" and y.max() > 0 else 1.0
            inside = (y / height > low + _EDGE) & (y / height < high - _EDGE)
            if inside.sum() < 3:
                continue
            scale, shift = (_tidy(number) for number in np.polyfit(x[inside], inverse(y[inside] / height), 1))
            if scale <= 0:  # 1 - sigmoid(x) is left to the algebra, which has to see it as the same gate
                continue
            function = Activation(name)
            if name == "HardSigmoid":
                function, scale, shift = Activation(name, scale, 0.5), 1.0, _tidy((shift - 0.5) / scale)
            elif abs(height - 1) > tolerance:
                function, scale = Activation("ScaledTanh", _tidy(height), scale), 1.0
                shift /= function.beta or 1.0
            if np.allclose(function(scale * x + shift), y, rtol=tolerance / 4, atol=tolerance / 4):
                return function, scale, shift
    return None


def _tidy(number: float) -> float:
    """Return a number without the noise of a fit, or of float32 constants that were multiplied."""
    nearest = round(number)
    return float(nearest) if abs(number - nearest) < 1e-6 else float(np.float32(number))
