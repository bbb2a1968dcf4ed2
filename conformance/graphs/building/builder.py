"""Writing ONNX nodes, for a new graph or for one that someone else wrote, at any opset."""

from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any, Self

import numpy as np
import onnx
from onnx import helper, numpy_helper

from conformance.graphs.walking import all_graphs, subgraphs
from conformance.reference.layer import Array

END = int(np.iinfo(np.int64).max)  # as a bound of Slice
# The opsets from which these are inputs, and no longer attributes.
_SLICE_BOUNDS_AS_INPUTS = 10
_CLIP_BOUNDS_AS_INPUTS = 11
AXES_AS_INPUTS = 13  # of Squeeze and Unsqueeze, and the sizes of Split
_FREE_INITIALIZERS = 4  # the IR version from which an initializer need not be an input


class GraphBuilder:
    """Collects nodes and constants. Methods take and return the names of values."""

    def __init__(
        self, dtype: np.dtype[Any], prefix: str = "", opset: int = AXES_AS_INPUTS, numbers: Iterator[int] | None = None
    ) -> None:
        """`dtype` is that of floating-point values. The names that it makes up start with `prefix`."""
        self.dtype, self.prefix, self.opset = dtype, prefix, opset
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[onnx.TensorProto] = []
        self._numbers = numbers or count()

    def nested(self) -> Self:
        """Return a builder for a subgraph. It may use this graph's values, and its names differ from them."""
        return type(self)(self.dtype, self.prefix, self.opset, self._numbers)

    def fresh(self, stem: str) -> str:
        name = f"{stem}_{next(self._numbers)}"
        return f"{self.prefix}/{name}" if self.prefix else name

    def add(
        self, operator: str, inputs: Sequence[str], outputs: Sequence[str], name: str = "", **attributes: Any
    ) -> None:
        self.nodes.append(helper.make_node(operator, inputs, outputs, name or self.fresh(operator), **attributes))

    def op(self, operator: str, *inputs: str, **attributes: Any) -> str:
        """Add a node with one output, and return that."""
        return self._results(operator, inputs, 1, attributes)[0]

    def _results(self, operator: str, inputs: Sequence[str], count: int, attributes: dict[str, Any]) -> list[str]:
        outputs = [self.fresh(operator.lower()) for _ in range(count)]
        self.add(operator, inputs, outputs, **attributes)
        return outputs

    def constant(self, value: Array, name: str = "") -> str:
        name = name or self.fresh("constant")
        self.initializers.append(numpy_helper.from_array(value, name))
        return name

    def number(self, value: float) -> str:
        return self.constant(np.array(value, dtype=self.dtype))

    def integers(self, value: int | Sequence[int]) -> str:
        return self.constant(np.array(value, dtype=np.int64))

    def split(self, tensor: str, sizes: Sequence[int], axis: int) -> list[str]:
        if len(sizes) == 1:
            return [tensor]
        if self.opset < AXES_AS_INPUTS:
            return self._results("Split", [tensor], len(sizes), {"axis": axis, "split": sizes})
        return self._results("Split", [tensor, self.integers(sizes)], len(sizes), {"axis": axis})

    def concat(self, tensors: Sequence[str], axis: int) -> str:
        return tensors[0] if len(tensors) == 1 else self.op("Concat", *tensors, axis=axis)

    def squeezed(self, tensor: str, *axes: int) -> str:
        return self._with_axes("Squeeze", tensor, axes)

    def unsqueezed(self, tensor: str, *axes: int) -> str:
        return self._with_axes("Unsqueeze", tensor, axes)

    def _with_axes(self, operator: str, tensor: str, axes: Sequence[int]) -> str:
        if not axes:
            return tensor
        if self.opset < AXES_AS_INPUTS:
            return self.op(operator, tensor, axes=axes)
        return self.op(operator, tensor, self.integers(axes))

    def sliced(self, tensor: str, axis: int, start: int, stop: int, step: int = 1) -> str:
        if self.opset >= _SLICE_BOUNDS_AS_INPUTS:
            return self.op("Slice", tensor, *(self.integers([number]) for number in (start, stop, axis, step)))
        if step != 1:
            raise NotImplementedError
        return self.op("Slice", tensor, starts=[start], ends=[stop], axes=[axis])

    def picked(self, tensor: str, index: int | Sequence[int], axis: int = 0) -> str:
        return self.op("Gather", tensor, self.integers(index), axis=axis)

    def transposed(self, tensor: str, *order: int) -> str:
        return tensor if list(order) == sorted(order) else self.op("Transpose", tensor, perm=order)

    def clipped(self, tensor: str, limit: float) -> str:
        if self.opset < _CLIP_BOUNDS_AS_INPUTS:
            return self.op("Clip", tensor, min=-float(limit), max=float(limit))
        return self.op("Clip", tensor, self.number(-limit), self.number(limit))

    def cast(self, tensor: str, dtype: Any) -> str:
        return self.op("Cast", tensor, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def size_of(self, tensor: str, axis: int) -> str:
        """Return the size of one axis, as a list of one."""
        return self.picked(self.op("Shape", tensor), [axis])

    def length_of(self, tensor: str, axis: int, static: int | None = None) -> str:
        """Return the size of one axis, as a scalar. It is a constant if the `static` size is given."""
        return self.picked(self.op("Shape", tensor), axis) if static is None else self.integers(static)

    def count_to(self, length: str) -> str:
        """Return 0, 1, ... up to a scalar, without it."""
        return self.op("Range", self.integers(0), length, self.integers(1))

    def value(self, name: str, shape: Sequence[int | str | None] | None, dtype: Any = None) -> onnx.ValueInfoProto:
        """Return the declaration of an input or output."""
        return helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype or self.dtype)), shape
        )

    def graph(
        self, name: str, inputs: Sequence[onnx.ValueInfoProto], outputs: Sequence[onnx.ValueInfoProto]
    ) -> onnx.GraphProto:
        return helper.make_graph(self.nodes, name, inputs, outputs, self.initializers)

    def append_to(self, graph: onnx.GraphProto, ir_version: int) -> None:
        """Add all that was written to an existing graph, which then has to be put in order with `editing.tidy`."""
        if ir_version >= _FREE_INITIALIZERS:
            graph.initializer.extend(self.initializers)
        else:
            graph.node.extend(map(_constant_node, self.initializers))
            for body in [body for node in self.nodes for inner in subgraphs(node) for body in all_graphs(inner)]:
                while body.initializer:
                    body.node.insert(0, _constant_node(body.initializer.pop()))
        graph.node.extend(self.nodes)


def _constant_node(tensor: onnx.TensorProto) -> onnx.NodeProto:
    return helper.make_node("Constant", [], [tensor.name], value=tensor)


def model_of(graph: onnx.GraphProto, opset: int) -> onnx.ModelProto:
    """Return a model of the graph, with the oldest IR version that will do, so that old runtimes load it."""
    imports = [helper.make_opsetid("", opset)]
    version = max(_FREE_INITIALIZERS, helper.find_min_ir_version_for(imports))
    return helper.make_model(graph, opset_imports=imports, ir_version=version, producer_name="conformance")
