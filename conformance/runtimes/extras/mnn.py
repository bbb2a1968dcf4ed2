"""Alibaba's MNN. `MNN.tools` is never imported: its logger installs packages and sends usage data."""

import re
import tempfile
from pathlib import Path
from typing import Any

import _tools as compiled_tools
import MNN
import numpy as np
import onnx

from conformance.errors import RefusedError
from conformance.reference.layer import Array, Tensors
from conformance.runtimes.base import Runtime, Session, Target, refusals
from conformance.runtimes.extras.printed import STDOUT, captured

_TYPES = {"float32": MNN.expr.float, "int32": MNN.expr.int, "int64": MNN.expr.int, "uint8": MNN.expr.uint8}


class Mnn(Runtime):
    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self.require_cpu()

    def describe(self) -> dict[str, str]:
        return {"version": MNN.version(), "precision": "high"}

    def load(self, model: onnx.ModelProto) -> Session:
        constants = {tensor.name for tensor in model.graph.initializer}
        inputs = [value.name for value in model.graph.input if value.name not in constants]
        outputs = [value.name for value in model.graph.output]
        with tempfile.TemporaryDirectory() as folder, captured(STDOUT) as printed, refusals():
            source, converted = Path(folder, "model.onnx"), Path(folder, "model.mnn")
            source.write_bytes(model.SerializeToString())
            arguments = ["-f", "ONNX", "--modelFile", str(source), "--MNNModel", str(converted)]
            compiled_tools.mnnconvert(["mnnconvert", *arguments])
            if not converted.exists():
                raise RefusedError(f"the converter wrote no model: {_reason(printed())}")
            module = MNN.nn.load_module_from_file(
                str(converted), inputs, outputs, shape_mutable=True, precision_mode=MNN.expr.PrecisionMode.High
            )
        return _Session(module, inputs, outputs)


class _Session(Session):
    def __init__(self, module: Any, inputs: list[str], outputs: list[str]) -> None:
        self._module, self._inputs, self._outputs = module, inputs, outputs

    def run(self, inputs: Tensors) -> Tensors:
        with captured(STDOUT) as printed, refusals():
            results = self._module.forward([_variable(inputs[name]) for name in self._inputs])
            if not results:
                raise RefusedError(f"forward() returned no outputs: {_reason(printed())}")
            return {name: np.asarray(_Result(result)) for name, result in zip(self._outputs, results, strict=False)}


def _reason(lines: list[str]) -> str:
    """Return the end of MNN's log, without the time of day."""
    return re.sub(r"\[[\d:]+\] \S*:\d+: ", "", " ".join(lines[-3:]))


def _variable(tensor: Array) -> Any:
    if tensor.dtype.name not in _TYPES:
        raise RefusedError(f"MNN computes in float32, and takes no {tensor.dtype.name} input")
    if tensor.dtype == np.int64:
        tensor = tensor.astype(np.int32)  # as the converter has done to the graph
    return MNN.expr.const(tensor, list(tensor.shape), MNN.expr.NCHW, _TYPES[tensor.dtype.name])


class _Result:
    """Keeps a variable alive for as long as an array made from this. `read()` gives a view with no hold on it."""

    def __init__(self, variable: Any) -> None:
        self._variable = MNN.expr.convert(variable, MNN.expr.NCHW)
        self.__array_interface__ = self._variable.read().__array_interface__
