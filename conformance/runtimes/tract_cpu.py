"""tract, Sonos's inference engine."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
import tract

from conformance.reference.layer import Tensors
from conformance.runtimes.base import Runtime, Session, Target, refusals


class Tract(Runtime):
    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self.require_cpu()

    def describe(self) -> dict[str, str]:
        return {"version": tract.version()}

    def load(self, model: onnx.ModelProto) -> Session:
        return _Session(model)


class _Session(Session):
    def __init__(self, model: onnx.ModelProto) -> None:
        self._outputs = [value.name for value in model.graph.output]
        with tempfile.TemporaryDirectory() as folder, refusals():
            (path := Path(folder, "model.onnx")).write_bytes(model.SerializeToString())
            typed = tract.onnx().load(str(path)).into_model()
            self._inputs = [typed.input_name(at) for at in range(typed.input_count())]
            self._runnable = typed.into_runnable()

    def run(self, inputs: Tensors) -> Tensors:
        with refusals():
            results = self._runnable.run([inputs[name] for name in self._inputs])
            return {name: np.array(result.to_numpy()) for name, result in zip(self._outputs, results, strict=False)}
