"""What goes into an activation: products with weights, biases, and the few other terms that cells have."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np

from conformance.graphs.recognition.reading.curves import Curves, TracedCurve
from conformance.graphs.recognition.reading.products import StoredMatrix, read_product
from conformance.graphs.recognition.reading.vectors import MismatchError, Vector, same_in_every_row
from conformance.graphs.recognition.tracing.values import TracedValue
from conformance.reference.layer import Array

_PRODUCTS_KEPT = 32  # enough for a step of several layers, and their hoisted ones
_DEEPEST = 16  # additions and scalings between a product and its activation


@dataclass(frozen=True, eq=False)
class Term:
    """A part of a sum: factor * (operand @ matrix[outputs, inputs].T), or with no matrix, factor * operand."""

    operand: Vector
    factor: Array
    matrix: StoredMatrix | None = None
    outputs: Array = field(default_factory=lambda: np.arange(0))
    inputs: slice = field(default_factory=lambda: slice(0))

    def block(self) -> Array:
        if self.matrix is None:
            return np.diag(np.broadcast_to(self.factor, self.operand.width))
        weights = self.matrix.arranged(self.matrix.value.array)[self.outputs, self.inputs]
        return np.asarray(weights.astype(np.float64) * self.factor.reshape(-1, 1))

    @property
    def signature(self) -> tuple[object, ...]:
        """A key that is equal for terms with equal blocks, without reading those."""
        return self.matrix, self.outputs.tobytes(), self.inputs.start, self.inputs.stop, self.factor.tobytes()


@dataclass(frozen=True, eq=False)
class BiasTerm:
    """A constant part of a sum."""

    values: Array  # [rows, units], or a number
    factor: Array
    stored: Vector | None = None
    owners: frozenset[bytes] = frozenset()  # the operands of the products that it was first added to

    @property
    def total(self) -> Array:
        return self.values * self.factor


@dataclass
class Sum:
    """The argument of an activation, taken apart."""

    terms: list[Term] = field(default_factory=list)
    biases: list[BiasTerm] = field(default_factory=list)
    gated: "list[tuple[TracedCurve, Sum]]" = field(default_factory=list)  # each a gate times a sum
    clip: float | None = None

    def add(self, other: "Sum") -> None:
        self.terms += other.terms
        self.biases += other.biases
        self.gated += other.gated
        if owners := frozenset(term.operand.key for term in self.terms):
            self.biases = [bias if bias.owners else replace(bias, owners=owners) for bias in self.biases]

    @property
    def constant(self) -> Array:
        return np.asarray(sum(bias.total for bias in self.biases), np.float64)


class Sums:
    """Takes the arguments of activations apart."""

    def __init__(self, curves: Curves) -> None:
        self._curves = curves
        self._read_product = lru_cache(_PRODUCTS_KEPT)(read_product)

    def under(self, curve: TracedCurve, states: Collection[bytes], sign: int = 1) -> Sum:
        """Return the argument of a curve, times `sign`. The `states` are not looked into."""
        vector, limit = curve.argument, None
        if vector.kind == "Clip" and (curve.scale, curve.shift) == (1, 0):
            vector, limit = vector.inputs[0], _symmetric_limit(vector)
        total = self._read(vector, np.asarray(sign * curve.scale), states, 0)
        if curve.shift:
            total.biases.append(BiasTerm(np.asarray(curve.shift), np.asarray(float(sign))))
        total.clip = limit
        return total

    def _read(self, vector: Vector, factor: Array, states: Collection[bytes], depth: int) -> Sum:
        kind, source = vector.kind, vector.source
        if vector.known is not None and kind != "Add":
            return Sum(biases=[BiasTerm(vector.known, factor, vector)])
        if source is None or vector.key in states or depth == _DEEPEST:
            return Sum([Term(vector, factor)])
        if source.role == "product":
            return self._product(vector, source, factor, states, depth)
        if kind in ("Add", "Sum", "Sub", "Neg"):
            total = Sum()
            for at, operand in enumerate(vector.inputs):
                is_negated = kind == "Neg" or (kind == "Sub" and at == 1)
                total.add(self._read(operand, -factor if is_negated else factor, states, depth + 1))
            return total
        if kind == "Div" and (divisor := vector.inputs[1].known) is not None and divisor.all():
            return self._read(vector.inputs[0], factor / same_in_every_row(divisor), states, depth + 1)
        if kind == "Mul":
            for one, other in (vector.inputs, vector.inputs[::-1]):
                gate = self._curves.at(one)
                if gate and one.key not in states:
                    return Sum(gated=[(gate, self._read(other, factor, states, depth + 1))])
            for one, other in (vector.inputs, vector.inputs[::-1]):
                if one.known is not None:
                    return self._read(other, factor * same_in_every_row(one.known), states, depth + 1)
        return Sum([Term(vector, factor)])

    def _product(
        self, vector: Vector, source: TracedValue, factor: Array, states: Collection[bytes], depth: int
    ) -> Sum:
        product = self._read_product(source)
        rows, outputs = np.divmod(product.places[vector.numbers - source.start], product.matrix.shape[0])
        if (rows != rows[:, :1]).any():
            raise MismatchError
        outputs = same_in_every_row(outputs).copy()
        whole = Vector(vector.elements, product.operand, product.rows[rows[:, 0]])
        total, scale = Sum(), factor * product.factors[0]
        for run in vector.elements.runs(whole.numbers[0]):
            part = Vector(vector.elements, product.operand, whole.positions[:, run])
            term = Term(part, scale, product.matrix, outputs, run)
            if part.known is None:
                total.terms.append(term)
            else:  # a first state that is a constant
                total.biases.append(BiasTerm(part.known @ term.block().T, np.asarray(1.0)))
        if product.addend is not None:
            assert source.operator is not None
            if source.operator.kind == "Conv":
                addend = Vector(vector.elements, product.addend, np.broadcast_to(outputs, rows.shape))
            else:
                addend = vector.beside(product.addend)
            total.add(self._read(addend, factor * product.factors[1], states, depth + 1))
        return total


def _symmetric_limit(clipped: Vector) -> float:
    assert clipped.source is not None
    assert clipped.source.operator is not None
    given = clipped.source.operator.attributes
    bounds = [value and value.scalar for value in clipped.source.inputs[1:]] or [given.get("min"), given.get("max")]
    if len(bounds) != 2 or not isinstance(bounds[1], float) or bounds[0] != -bounds[1]:
        raise MismatchError
    return bounds[1]
