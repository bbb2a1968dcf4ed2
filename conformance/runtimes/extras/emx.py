"""emx-onnx-cgen, which compiles a model to C. It has an ONNX backend of its own."""

import os
import shutil
from collections.abc import Callable
from importlib import metadata

import onnx
from emx_onnx_cgen.onnx_backend import EmxOnnxCgenBackend

from conformance.errors import UnavailableError
from conformance.reference.layer import Tensors
from conformance.runtimes.backend import StandardBackend
from conformance.runtimes.base import Session, Target


class Emx(StandardBackend):
    def __init__(self, target: Target) -> None:
        super().__init__(target, EmxOnnxCgenBackend)
        if not os.environ.get("CC") and not any(map(shutil.which, ("cc", "gcc", "clang"))):
            raise UnavailableError("emx needs a C compiler: install cc, gcc or clang, or name one in CC")

    def describe(self) -> dict[str, str]:
        return {"version": metadata.version("emx-onnx-cgen")}

    def load(self, model: onnx.ModelProto) -> Session:
        return _Session(model, super().load)


class _Session(Session):
    """Compiles the model for the sizes of each call, as the backend's test harness makes every free axis 10 long."""

    def __init__(self, model: onnx.ModelProto, compile_model: Callable[[onnx.ModelProto], Session]) -> None:
        self._model, self._compile = model, compile_model
        self._compiled: dict[tuple[tuple[str, tuple[int, ...]], ...], Session] = {}

    def run(self, inputs: Tensors) -> Tensors:
        shapes = tuple((name, inputs[name].shape) for name in sorted(inputs))
        if shapes not in self._compiled:
            self._compiled[shapes] = self._compile(_with_shapes(self._model, dict(shapes)))
        return self._compiled[shapes].run(inputs)


def _with_shapes(model: onnx.ModelProto, shapes: dict[str, tuple[int, ...]]) -> onnx.ModelProto:
    """Return a copy whose inputs have these shapes, with the sizes that follow from them inferred."""
    fixed = onnx.ModelProto()
    fixed.CopyFrom(model)
    for value in fixed.graph.input:
        for axis, size in zip(value.type.tensor_type.shape.dim, shapes.get(value.name, ()), strict=False):
            axis.dim_value = size
    return onnx.shape_inference.infer_shapes(fixed, data_prop=True)
