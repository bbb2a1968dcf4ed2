"""A product with stored weights as a matrix times rows, whichever operator and order of axes it is written in."""

from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np

from conformance.graphs.recognition.reading.vectors import MismatchError
from conformance.graphs.recognition.tracing.operator_kinds import einsum_labels
from conformance.graphs.recognition.tracing.values import TracedValue
from conformance.reference.layer import Array


@dataclass(frozen=True)
class StoredMatrix:
    """A constant, read as [outputs, inputs]."""

    value: TracedValue
    order: tuple[int, ...]  # of its axes
    shape: tuple[int, int]

    def arranged(self, tensor: Array) -> Array:
        return tensor.transpose(self.order).reshape(self.shape)


@dataclass(frozen=True, eq=False)
class MatrixProduct:
    """A product of a stored matrix with rows of a computed tensor."""

    matrix: StoredMatrix
    operand: TracedValue
    rows: Array  # [rows, inputs]: positions in the operand
    places: Array  # for each position in the result: row x outputs + output
    result: TracedValue

    @cached_property
    def factors(self) -> tuple[float, float]:
        """The factors of the product and of its addend."""
        assert self.result.operator is not None
        given = self.result.operator.attributes
        return given.get("alpha", 1.0), given.get("beta", 1.0)

    @property
    def addend(self) -> TracedValue | None:
        return [*self.result.inputs, None][2]


def read_product(result: TracedValue) -> MatrixProduct:
    first, second = result.parents[:2]
    labels = _labels(result, len(first.shape or ()), len(second.shape or ()))
    if first.is_known == second.is_known:
        raise MismatchError
    weights, operand, of_weights, others = (
        (first, second, *labels[:2]) if first.is_known else (second, first, *labels[1::-1])
    )
    # An axis of size 1 can be taken for any kind.
    stored, fed, made = (
        {label: size for label, size in zip(names, value.shape or (), strict=True) if size > 1}
        for names, value in ((of_weights, weights), (others, operand), (labels[2], result))
    )
    summed = [label for label in fed if label not in made]
    rows, outputs = [label for label in made if label in fed], [label for label in made if label not in fed]
    if sorted(stored) != sorted(summed + outputs):
        raise MismatchError

    def order(names: str, wanted: list[str]) -> list[int]:
        return [*map(names.index, wanted), *(at for at, label in enumerate(names) if label not in wanted)]

    shape = prod(stored[label] for label in outputs), prod(stored[label] for label in summed)
    positions = np.arange(operand.size).reshape(operand.shape or ()).transpose(order(others, rows + summed))
    places = np.arange(result.size).reshape([made[label] for label in rows + outputs])
    places = places.transpose([(rows + outputs).index(label) for label in made]).ravel()
    matrix = StoredMatrix(weights, tuple(order(of_weights, outputs + summed)), shape)
    return MatrixProduct(matrix, operand, positions.reshape(-1, shape[1]), places, result)


def _labels(result: TracedValue, first_rank: int, second_rank: int) -> tuple[str, str, str]:
    operator = result.operator
    assert operator is not None
    if operator.kind == "Einsum":
        equation = operator.attributes["equation"]
    elif operator.kind == "Conv":
        equation = f"nk...,ck{'uvw'[: second_rank - 2]}->nc..."
    else:
        first = "...km" if operator.attributes.get("transA") else "...mk"
        second = "...nk" if operator.attributes.get("transB") else "...kn"
        made = "...mn"
        if first_rank == 1:
            first, made = "k", made.replace("m", "")
        if second_rank == 1:
            second, made = "k", made.replace("n", "")
        equation = f"{first},{second}->{made}"
    labels = einsum_labels(equation, first_rank, second_rank)
    if any(len(set(names)) < len(names) for names in labels):
        raise MismatchError
    return labels
