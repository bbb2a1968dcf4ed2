"""Fixing a model's sizes to those of each call, for compilers and converters that need them."""

from collections.abc import Callable

import onnx

from conformance.reference.layer import Tensors
from conformance.runtimes.base import Session


class SessionForEachSize(Session):
    """Loads the model anew, with fixed sizes, for each set of input shapes that it is called with."""

    def __init__(self, model: onnx.ModelProto, load: Callable[[onnx.ModelProto], Session]) -> None:
        self._model, self._load = model, load
        self._loaded: dict[tuple[tuple[str, tuple[int, ...]], ...], Session] = {}

    def run(self, inputs: Tensors) -> Tensors:
        shapes = tuple((name, inputs[name].shape) for name in sorted(inputs))
        if shapes not in self._loaded:
            self._loaded[shapes] = self._load(_with_shapes(self._model, dict(shapes)))
        return self._loaded[shapes].run(inputs)


def _with_shapes(model: onnx.ModelProto, shapes: dict[str, tuple[int, ...]]) -> onnx.ModelProto:
    """Return a copy whose inputs have these shapes, with the sizes that follow from them inferred."""
    fixed = onnx.ModelProto()
    fixed.CopyFrom(model)
    for value in fixed.graph.input:
        for axis, size in zip(value.type.tensor_type.shape.dim, shapes.get(value.name, ()), strict=False):
            axis.dim_value = size
    return onnx.shape_inference.infer_shapes(fixed, data_prop=True)
