"""IREE: its ONNX importer, its compiler and its CPU runtime."""

import re
from importlib import metadata
from typing import Any

import iree.compiler
import iree.runtime
import onnx
from iree.compiler.extras import onnx_importer
from iree.compiler.ir import Context

from conformance.errors import RefusedError
from conformance.reference.layer import Tensors
from conformance.runtimes.base import Runtime, Session, Target, refusals

_BACKEND = "llvm-cpu"
_FLAGS = ["--iree-llvmcpu-target-cpu=host", "--mlir-disable-threading", "--iree-input-demote-f64-to-f32=false"]
_ENTRY = "main"


class Iree(Runtime):
    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self.require_cpu()
        self._config = iree.runtime.Config("local-sync")

    def describe(self) -> dict[str, str]:
        return {"version": metadata.version("iree-base-compiler"), "backend": _BACKEND}

    def load(self, model: onnx.ModelProto) -> Session:
        with refusals():
            context = iree.runtime.SystemContext(config=self._config)
            module = iree.runtime.VmModule.copy_buffer(context.instance, _compiled(_imported(model)))
            context.add_vm_module(module)
        constants = {tensor.name for tensor in model.graph.initializer}
        inputs = [value.name for value in model.graph.input if value.name not in constants]
        return _Session(context.modules[module.name][_ENTRY], inputs, [value.name for value in model.graph.output])


def _imported(model: onnx.ModelProto) -> str:
    """Return the model as MLIR, as `iree-import-onnx` writes it."""
    inferred = onnx.shape_inference.infer_shapes(model, data_prop=True)
    inferred.graph.name = _ENTRY
    info = onnx_importer.ModelInfo(inferred)
    module = info.create_module(context=Context()).operation
    onnx_importer.NodeImporter.define_function(info.main_graph, module).import_all()
    return str(module.get_asm())


def _compiled(source: str) -> bytes:
    try:
        return bytes(
            iree.compiler.compile_str(source, input_type="onnx", target_backends=[_BACKEND], extra_args=_FLAGS)
        )
    except iree.compiler.CompilerToolError as error:
        # The rest is the operation's text, with every weight, and the command line.
        diagnostics = re.findall(r"error: (.*)", str(error))
        if not diagnostics:
            raise
        raise RefusedError(diagnostics[0].partition(": %")[0]) from error


class _Session(Session):
    def __init__(self, function: Any, inputs: list[str], outputs: list[str]) -> None:
        self._function, self._inputs, self._outputs = function, inputs, outputs

    def run(self, inputs: Tensors) -> Tensors:
        with refusals():
            results = self._function(*(inputs[name] for name in self._inputs))
            if len(self._outputs) == 1:
                results = [results]
            return {name: result.to_host() for name, result in zip(self._outputs, results, strict=False)}
