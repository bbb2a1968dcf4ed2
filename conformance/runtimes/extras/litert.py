"""LiteRT, which was TensorFlow Lite, with its default CPU kernels. onnx2tf converts each model."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from conformance.errors import ConformanceError, RefusedError, UnavailableError
from conformance.reference.layer import Tensors
from conformance.runtimes.base import Session
from conformance.runtimes.extras.converting import (
    SOURCE,
    ConvertingRuntime,
    Files,
    errors_of,
    failure,
    in_declared_types,
    input_names,
)
from conformance.runtimes.extras.litert_file import FileSession, is_translated
from conformance.runtimes.extras.onnx2tf_command import Onnx2tf

_CONVERTED = "model_float32.tflite"
_STATE_IN, _STATE_OUT = "state_in_", "state_out_"


class LiteRt(ConvertingRuntime):
    converter = "onnx2tf"

    @cached_property
    def _command(self) -> Onnx2tf:
        return Onnx2tf()

    def describe(self) -> dict[str, str]:
        facts = {"version": metadata.version("ai-edge-litert")}
        with suppress(UnavailableError):  # a .tflite file needs no converter, and any other model will say so
            facts["converter"] = f"onnx2tf {self._command.version()}"
        return facts

    def load(self, model: onnx.ModelProto, without_runtime: bool = False) -> Session:
        if not is_translated(model):
            return super().load(model, without_runtime)
        if without_runtime:
            raise RefusedError("no converter of ours made this .tflite file")
        return FileSession(model)

    def convert(self, model: onnx.ModelProto, folder: Path) -> Files:
        # Without -kat it takes every input of three axes for channels first, and transposes it.
        status, printed = self._command.run(["-i", SOURCE, "-o", ".", "-kat", *input_names(model)], folder)
        if not (folder / _CONVERTED).exists():
            raise failure(status, printed)
        content = (folder / _CONVERTED).read_bytes()
        codes = schema.ModelT.InitFromPackedBuf(content).operatorCodes or ()
        if left := sorted({code.customCode.decode().removeprefix("ONNX_") for code in codes if code.customCode}):
            raise RefusedError(f"it leaves {', '.join(left)} as a custom operator, for which LiteRT has no kernel")
        return {_CONVERTED: content}

    def open(self, model: onnx.ModelProto, files: Files) -> Session:
        return _Session(model, files[_CONVERTED])

    def open_without_runtime(self, model: onnx.ModelProto, files: Files) -> Session:
        return _Interpreted(model, files[_CONVERTED])


class _Session(Session):
    """Never resets the interpreter's variables: an ONNX model has none, so its users have no reason to."""

    def __init__(self, model: onnx.ModelProto, content: bytes) -> None:
        self._model, self._is_allocated = model, False
        with errors_of("LiteRT"):
            self._interpreter = interpreter = Interpreter(model_content=content, num_threads=1)
        self._inputs = _matched(input_names(model), _indices(interpreter.get_input_details()))
        self._outputs = _matched(_output_names(model), _indices(interpreter.get_output_details()))

    def run(self, inputs: Tensors) -> Tensors:
        interpreter = self._interpreter
        with errors_of("LiteRT"):
            slots = {slot["index"]: slot for slot in interpreter.get_input_details()}
            for name, index in self._inputs.items():
                if tuple(slots[index]["shape"]) != inputs[name].shape:
                    interpreter.resize_tensor_input(index, inputs[name].shape, strict=True)
                    self._is_allocated = False
            if not self._is_allocated:
                interpreter.allocate_tensors()
                self._is_allocated = True
            for name, index in self._inputs.items():
                interpreter.set_tensor(index, inputs[name].astype(slots[index]["dtype"], copy=False))
            interpreter.invoke()
            outputs = {name: interpreter.get_tensor(index) for name, index in self._outputs.items()}
        return in_declared_types(self._model, outputs)


class _Interpreted(Session):
    """Computes a converted file with our own reference, and carries its variables from call to call as LiteRT does."""

    def __init__(self, model: onnx.ModelProto, content: bytes) -> None:
        from conformance.graphs.tflite.translation import read_tflite

        with tempfile.TemporaryDirectory() as folder, _as_refusals():
            Path(folder, _CONVERTED).write_bytes(content)
            self._model, self._read = model, read_tflite(Path(folder, _CONVERTED), exposes_state=True)
        self._state = {
            value.name: np.zeros([axis.dim_value for axis in value.type.tensor_type.shape.dim])
            for value in self._read.graph.input
            if value.name.startswith(_STATE_IN)
        }

    def run(self, inputs: Tensors) -> Tensors:
        from conformance.graphs.interpreting.interpreter import run_as_written

        slots = {name: name for name in input_names(self._read) if name not in self._state}
        fed = {slot: inputs[name] for name, slot in _matched(input_names(self._model), slots).items()}
        with _as_refusals():
            results = run_as_written(self._read, fed | self._state)
        self._state = {name: results.pop(name.replace(_STATE_IN, _STATE_OUT)) for name in self._state}
        return in_declared_types(self._model, _matched(_output_names(self._model), results))


@contextmanager
def _as_refusals() -> Iterator[None]:
    try:
        yield
    except ConformanceError as error:
        raise RefusedError(str(error)) from error


def _output_names(model: onnx.ModelProto) -> list[str]:
    return [value.name for value in model.graph.output]


def _indices(tensors: list[Any]) -> dict[str, int]:
    return {tensor["name"]: tensor["index"] for tensor in tensors}


def _matched(names: list[str], converted: Mapping[str, Any]) -> dict[str, Any]:
    """Return what the converted model has for each name. Where onnx2tf has renamed any, it has kept their order."""
    if converted.keys() >= set(names):
        return {name: converted[name] for name in names}
    if len(converted) != len(names):
        raise RefusedError(f"onnx2tf: the converted model has {', '.join(converted)} in place of {', '.join(names)}")
    return dict(zip(names, converted.values(), strict=True))
