"""What a step does with its gates, multiplied out, so that `(1 - z) * n + z * h` and `n + z * (h - n)` are one."""

from collections.abc import Container
from itertools import product

import numpy as np

from conformance.graphs.recognition.reading.curves import Curves, TracedCurve
from conformance.graphs.recognition.reading.vectors import MismatchError, Vector
from conformance.graphs.recognition.tracing.values import TracedValue
from conformance.reference.activations import Activation
from conformance.reference.layer import Array

Monomial = tuple[bytes, ...]  # the keys of its factors, sorted
Polynomial = dict[Monomial, Array]
_MOST_TERMS = 8  # a cell's largest has three
_DEEPEST = 8
_IDENTITY = Activation("Affine", 1.0, 0.0)
_ONE = np.asarray(1.0)


class Expansion:
    """Multiplies out down to activations, and to what was there before the step began."""

    def __init__(self, curves: Curves, floor: int, stops: Container[bytes] = (), is_linear: bool = False) -> None:
        """Whatever has a level below `floor` was there before.

        With `is_linear`, anything new that a gate multiplies is taken for the result of the identity activation.
        """
        self._curves, self._floor, self._stops, self._is_linear = curves, floor, stops, is_linear
        self.gates: dict[bytes, TracedCurve] = {}
        self.others: dict[bytes, Vector] = {}
        self.passed: set[TracedValue] = set()  # the sums and products that were multiplied out

    def of(self, vector: Vector, depth: int = 0) -> Polynomial:
        if vector.known is not None:
            return {(): vector.known}
        source, kind = vector.source, vector.kind
        if source is not None and kind == "Not":
            return _sum([{(): _ONE}, _scaled(self.of(vector.inputs[0], depth), -_ONE)])
        if source is None or source.level < self._floor or vector.key in self._stops or depth == _DEEPEST:
            return self._other(vector)
        if curve := self._curves.at(vector):
            self.gates[vector.key] = curve
            return {(vector.key,): _ONE}
        if kind == "Div" and (divisor := vector.inputs[1].known) is not None and divisor.all():
            return _scaled(self.of(vector.inputs[0], depth + 1), 1 / divisor)
        if kind not in ("Add", "Sum", "Sub", "Neg", "Mul"):
            return self._other(vector)
        self.passed.add(source)
        parts = [
            self._factor(operand, depth + 1) if kind == "Mul" else self.of(operand, depth + 1)
            for operand in vector.inputs
        ]
        if kind == "Mul":
            pairs = product(parts[0].items(), parts[1].items())
            return _sum([{tuple(sorted(first + second)): a * b} for (first, a), (second, b) in pairs])
        if kind in ("Sub", "Neg"):
            parts[-1] = _scaled(parts[-1], -_ONE)
        return _sum(parts)

    def _factor(self, vector: Vector, depth: int) -> Polynomial:
        if not self._is_linear or vector.source is None or vector.source.level < self._floor:
            return self.of(vector, depth)
        if self._curves.at(vector) or (vector.kind == "Sub" and vector.inputs[0].known is not None):
            return self.of(vector, depth)  # a gate, or one minus a gate
        self.gates[vector.key] = TracedCurve(_IDENTITY, vector, vector)
        return {(vector.key,): _ONE}

    def _other(self, vector: Vector) -> Polynomial:
        self.others.setdefault(vector.key, vector)
        return {(vector.key,): _ONE}


def _scaled(polynomial: Polynomial, factor: Array) -> Polynomial:
    return {monomial: coefficient * factor for monomial, coefficient in polynomial.items()}


def _sum(parts: list[Polynomial]) -> Polynomial:
    total: Polynomial = {}
    for part in parts:
        for monomial, coefficient in part.items():
            total[monomial] = total[monomial] + coefficient if monomial in total else coefficient
    if len(total) > _MOST_TERMS:
        raise MismatchError
    return total


def polynomial(*terms: tuple[Array | float, *tuple[bytes, ...]]) -> Polynomial:
    """Return the sum of terms that are each a coefficient and its factors."""
    return _sum([{tuple(sorted(factors)): np.asarray(coefficient)} for coefficient, *factors in terms])


def equal(first: Polynomial, second: Polynomial) -> bool:
    return all(np.all(first.get(monomial, 0) == second.get(monomial, 0)) for monomial in first | second)
