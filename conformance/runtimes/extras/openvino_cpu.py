"""OpenVINO's CPU plugin."""

import sys

import onnx

from conformance.networks.network import numpy_dtype
from conformance.reference.layer import Array, Tensors
from conformance.runtimes.base import Runtime, Session, Target, refusals

# OpenVINO has no switch for its telemetry but a file in the user's home. Without this package it sends nothing.
sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
import openvino  # noqa: E402

# It would otherwise compute in bfloat16 on processors that have it.
_SETTINGS = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": "1"}


class OpenVino(Runtime):
    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self.require_cpu()
        self._core = openvino.Core()

    def describe(self) -> dict[str, str]:
        return {"version": openvino.get_version().partition("-")[0], "precision": _SETTINGS["INFERENCE_PRECISION_HINT"]}

    def load(self, model: onnx.ModelProto) -> Session:
        with refusals():
            compiled = self._core.compile_model(self._core.read_model(model.SerializeToString()), "CPU", _SETTINGS)
        return _Session(compiled, [value.name for value in model.graph.output])


class _Session(Session):
    def __init__(self, compiled: "openvino.CompiledModel", outputs: list[str]) -> None:
        self._compiled, self._outputs = compiled, outputs

    def run(self, inputs: Tensors) -> Tensors:
        with refusals():
            # It drops the inputs that it does not use, and ignoring one has to show as a mismatch.
            ports = {name: port for port in self._compiled.inputs for name in port.get_names()}
            results = self._compiled({ports[name]: tensor for name, tensor in inputs.items() if name in ports})
            return {name: self._typed(results[at], at) for at, name in enumerate(self._outputs)}

    def _typed(self, result: Array, position: int) -> Array:
        """Return a result in its true type. OpenVINO hands bfloat16 over as raw bits in a float16 array."""
        is_bfloat16 = self._compiled.outputs[position].get_element_type() == openvino.Type.bf16
        return result.view(numpy_dtype("bfloat16")) if is_bfloat16 else result
