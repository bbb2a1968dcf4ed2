"""Which operators recognition understands: those that move, map or multiply elements. The table computes them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any

import numpy as np
import onnx

from conformance.graphs.nodes import node_attributes
from conformance.graphs.operators.moving import integers
from conformance.graphs.operators.table import OPERATORS
from conformance.graphs.walking import ONNX_DOMAINS
from conformance.reference.activations import FORMULAS
from conformance.reference.layer import Array


@dataclass(frozen=True, eq=False)
class Operator:
    """A node, parsed once however often a loop runs it."""

    kind: str  # prefixed with its domain, unless that is ONNX's
    inputs: list[str]
    outputs: list[str]
    node: onnx.NodeProto
    position: int  # in its graph
    attributes: dict[str, Any] = field(default_factory=dict)

    def setting(self, name: str, arrays: list[Any], position: int) -> list[int]:
        """Return integers that are an attribute at old opsets and an input at new ones."""
        given = arrays[position] if position < len(arrays) else None
        return integers(self.attributes.get(name) if given is None else given)


class SizeError(ValueError):
    """The made-up sizes do not suit an operator, which would do with `needed`."""

    def __init__(self, needed: int) -> None:
        self.needed = needed


def operators_of(graph: onnx.GraphProto) -> Iterator[Operator]:
    for position, node in enumerate(graph.node):
        kind = node.op_type if node.domain in ONNX_DOMAINS else f"{node.domain}.{node.op_type}"
        operator = Operator(kind, list(node.input), list(node.output), node, position, node_attributes(node))
        if kind in ("com.microsoft.FusedGemm", "com.microsoft.FusedConv") and len(node.input) < 4:
            yield from _unfused(operator)
        elif kind == "com.microsoft.FusedMatMul":
            yield replace(operator, kind="MatMul")
        else:
            yield operator


def _unfused(fused: Operator) -> Iterator[Operator]:
    """Yield the product and the activation that onnxruntime's optimiser has joined."""
    given = fused.attributes
    product = [f"{fused.outputs[0]}/before its activation"]
    of_the_product = {name: value for name, value in given.items() if not name.startswith("activation")}
    yield replace(fused, kind=fused.node.op_type.removeprefix("Fused"), outputs=product, attributes=of_the_product)
    function = given.get("activation", "Identity")
    names = ("min", "max") if function == "Clip" else ("alpha", "beta")
    parameters = dict(zip(names, given.get("activation_params", ()), strict=False))
    parameters |= {name: given[f"activation_{name}"] for name in names if f"activation_{name}" in given}
    yield replace(fused, kind=function, inputs=product, attributes=parameters)


# Each of these only rearranges its data. Its other inputs say how.
_UNCHANGING = frozenset({"Identity", "Dropout", "Cast", "CastLike"})
MOVES = _UNCHANGING | {"Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Concat", "Slice", "Split"}
MOVES |= {"Gather", "Expand", "Tile", "ScatterND", "ReverseSequence"}
LINEAR = frozenset({"Add", "Sub", "Sum", "Neg", "Mul", "Div"})  # in each input, where a divisor is constant
COMPARISONS = frozenset({"Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Equal"})
# Each of these works element by element.
MAPS = LINEAR | COMPARISONS | {*FORMULAS, "Max", "Min", "Clip", "Abs", "Exp", "Log", "Reciprocal"}
MAPS |= {"Where", "And", "Or", "Not"}


def is_data(kind: str, position: int) -> bool:
    """Return whether this input of a move is among the things moved."""
    return position == 0 or kind == "Concat" or (kind, position) == ("ScatterND", 2)


def move(operator: Operator, arrays: list[Any]) -> Sequence[Array]:
    """Return the outputs of a move, whose data may be values or the numbers of elements."""
    if operator.kind in _UNCHANGING:
        return arrays[:1]
    _require_room(operator, arrays)
    if operator.kind == "Split":
        return list(OPERATORS["Split"](*arrays, **operator.attributes | {"num_outputs": len(operator.outputs)}))
    return [OPERATORS[operator.kind](*arrays, **operator.attributes)]


def _require_room(operator: Operator, arrays: list[Any]) -> None:
    """Raise SizeError if a move takes steps or parts that the made-up sizes do not have."""
    shape, axis = arrays[0].shape, operator.attributes.get("axis", 0)
    if operator.kind == "Gather" and arrays[1].size and arrays[1].max() >= shape[axis]:
        raise SizeError(int(arrays[1].max()) + 1)
    if operator.kind == "Split":
        sizes = operator.setting("split", arrays, 1)
        if sizes and sum(sizes) != shape[axis]:
            raise SizeError(sum(sizes))
        if shape[axis] < len(operator.outputs):
            raise SizeError(len(operator.outputs))
    if operator.kind == "Slice":
        starts, ends = operator.setting("starts", arrays, 1), operator.setting("ends", arrays, 2)
        for start, end, axis in zip(starts, ends, operator.setting("axes", arrays, 3) or count(), strict=False):
            if start >= shape[axis] > 0 and start + 1 == end:
                raise SizeError(end)


def is_product(operator: Operator, shapes: list[tuple[int, ...]]) -> bool:
    """Return whether an operator is a plain matrix product, in whatever spelling."""
    given = operator.attributes
    if operator.kind == "Conv":
        is_dense = given.get("group", 1) == 1 and set(given.get("strides", [1])) == {1}
        return is_dense and set(shapes[1][2:]) == {1} and not any(given.get("pads", ()))
    if operator.kind == "Einsum":
        return len(shapes) == 2
    return operator.kind in ("MatMul", "Gemm") and not given.get("transBatchA") and not given.get("transBatchB")


def compute(operator: Operator, arrays: list[Any]) -> Array:
    """Return the output of a map or a product."""
    kind, attributes = operator.kind, operator.attributes
    if kind == "MatMul" and attributes:  # onnxruntime's FusedMatMul
        kind, attributes = "Gemm", {name: value for name, value in attributes.items() if "Batch" not in name}
    with np.errstate(all="ignore"):
        return np.asarray(OPERATORS[kind](*arrays, **attributes))


def einsum_labels(equation: str, first_rank: int, second_rank: int) -> tuple[str, str, str]:
    """Return a letter for each axis of the two inputs and the output, with any ellipsis spelled out as digits."""
    left, arrow, output = equation.replace(" ", "").partition("->")
    terms, digits = [], ""
    for term, rank in zip(left.split(","), (first_rank, second_rank), strict=True):
        spelled = "876543210"[9 - (rank - len(term.replace("...", ""))) :]
        digits = max(digits, spelled, key=len)
        terms.append(term.replace("...", spelled))
    if not arrow:
        output = "..." + "".join(sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1))
    return terms[0], terms[1], output.replace("...", digits)
