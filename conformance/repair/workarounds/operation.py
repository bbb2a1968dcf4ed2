"""A recurrent node taken apart, and the builder that writes what replaces it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from onnx import helper
from onnx.reference import ReferenceEvaluator

from conformance.graphs.building.builder import GraphBuilder
from conformance.graphs.nodes import RECURRENT_OPERATORS
from conformance.reference.layer import Array, Layer

_MOST_FOLDED_VALUES = 2**16  # a constant that is made from nothing, such as zeros, must not swell the file
_MAKES_VALUES = ("Expand", "Range")


@dataclass(frozen=True, eq=False)
class Operation:
    layer: Layer  # for its attributes and sizes
    inputs: Mapping[str, str]  # the graph's values, by the specification's names
    outputs: Mapping[str, str]
    layout: int
    steps: int | None  # None where the size is dynamic
    batch: int | None
    fed: frozenset[str]  # the weights that depend on an input of the model
    computed: frozenset[str]  # the constant weights that other nodes compute
    explicit: bool = False  # whether attributes are written even where they have their default

    def taking(self, **inputs: str) -> "Operation":
        return replace(self, inputs={**self.inputs, **inputs})

    def without(self, role: str) -> "Operation":
        return replace(self, inputs={name: value for name, value in self.inputs.items() if name != role})


class Writer(GraphBuilder):
    """Computes at once whatever depends on constants alone: many runtimes take no other weights."""

    def __init__(self, dtype: np.dtype[Any], prefix: str, opset: int, numbers: Iterator[int] | None = None) -> None:
        super().__init__(dtype, prefix, opset, numbers)
        self.known: dict[str, Array] = {}

    def constant(self, value: Array, name: str = "") -> str:
        name = super().constant(value, name)
        self.known[name] = value
        return name

    def add(
        self, operator: str, inputs: Sequence[str], outputs: Sequence[str], name: str = "", **attributes: Any
    ) -> None:
        is_foldable = operator not in (*RECURRENT_OPERATORS, "Scan", "Loop")
        if is_foldable and all(each in self.known for each in inputs):
            node = helper.make_node(operator, inputs, outputs, **attributes)
            evaluator = ReferenceEvaluator(node, opsets={"": self.opset})
            results = [np.asarray(each) for each in evaluator.run(None, {each: self.known[each] for each in inputs})]
            if operator not in _MAKES_VALUES or results[0].size <= _MOST_FOLDED_VALUES:
                for output, value in zip(outputs, results, strict=True):
                    self.constant(value, output)
                return
        super().add(operator, inputs, outputs, name, **attributes)

    def shape(self, *sizes: int | str) -> str:
        """From numbers and int64 scalars."""
        parts = []
        for size in sizes:
            if isinstance(size, int):
                parts.append(self.integers([size]))
            else:
                parts.append(self.unsqueezed(size, 0))
        return self.concat(parts, axis=0)


Write = Callable[[Writer, Operation], None]
