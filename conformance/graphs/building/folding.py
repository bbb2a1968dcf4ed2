"""A builder that computes at once whatever depends on constants alone: many runtimes take no other weights."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import onnx
from onnx import helper

from conformance.graphs.building.builder import GraphBuilder
from conformance.graphs.operators.table import function_for
from conformance.reference.layer import Array

_MOST_FOLDED_VALUES = 2**16  # a constant that is made from nothing, such as zeros, must not swell the file
_MAKES_VALUES = ("Expand", "Range")
_LONGEST_SETTING = 8  # a constant of more values than this is no list of axes or sizes


class FoldingBuilder(GraphBuilder):
    """Stores the result of a node whose inputs are all `known`, in place of that node."""

    @cached_property
    def known(self) -> dict[str, Array]:
        """The constants, by name. Add to it those that the graph has already."""
        return {}

    @cached_property
    def _folded(self) -> dict[object, list[str]]:
        return {}

    def constant(self, value: Array, name: str = "") -> str:
        name = super().constant(value, name)
        self.known[name] = value
        return name

    def add(
        self, operator: str, inputs: Sequence[str], outputs: Sequence[str], name: str = "", **attributes: Any
    ) -> None:
        results = self._computed(helper.make_node(operator, inputs, outputs, **attributes))
        if not results:
            super().add(operator, inputs, outputs, name, **attributes)
        for output, value in zip(outputs, results, strict=False):
            self.constant(np.asarray(value), output)

    def _computed(self, node: onnx.NodeProto) -> Sequence[Array]:
        """Return the node's outputs, or none if it has to stay a node."""
        if all(name in self.known for name in node.input):
            with suppress(NotImplementedError):
                results = function_for(node, self.opset)(*(self.known[name] for name in node.input))
                if node.op_type not in _MAKES_VALUES or results[0].size <= _MOST_FOLDED_VALUES:
                    return results
        return ()

    def _results(self, operator: str, inputs: Sequence[str], count: int, attributes: dict[str, Any]) -> list[str]:
        """Give the same values for the same work on constants, so that steps that share weights go on doing so."""
        if not all(name in self.known for name in inputs):
            return super()._results(operator, inputs, count, attributes)
        key = (operator, count, repr(attributes), *map(self._identity, inputs))
        if key not in self._folded:
            self._folded[key] = super()._results(operator, inputs, count, attributes)
        return self._folded[key]

    def _identity(self, name: str) -> object:
        value = self.known[name]
        return name if value.size > _LONGEST_SETTING else (value.dtype, value.shape, value.tobytes())
