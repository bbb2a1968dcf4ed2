"""Tencent's ncnn on the CPU, in float32. pnnx converts each model."""

import re
import tempfile
from contextlib import chdir
from importlib import metadata, util
from pathlib import Path
from typing import Any

import ncnn
import numpy as np
import onnx

from conformance.errors import RefusedError, UnavailableError
from conformance.reference.layer import Array, Tensors
from conformance.runtimes.base import Session, Target
from conformance.runtimes.extras.converting import (
    SOURCE,
    ConvertingRuntime,
    Files,
    errors_of,
    failure,
    in_declared_types,
    input_names,
    output_of,
)
from conformance.runtimes.extras.printed import STDERR, captured

_GRAPH, _WEIGHTS, _USAGE = "model.ncnn.param", "model.ncnn.bin", "model_ncnn.py"
_AS_TORCH = ("model_pnnx.py", "model.pnnx.bin")
_NO_BATCH = 233  # ncnn's number for an axis that is not there
_STATE_BATCH_AXIS = 1
_HALF_PRECISION = ("fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_packed", "bf16_storage")


class Ncnn(ConvertingRuntime):
    converter = "pnnx"
    always_fixes_shapes = True  # pnnx traces a model at given sizes
    reads_final_file = False

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        package = util.find_spec("pnnx")  # importing it would import torch
        if package is None or package.origin is None:
            raise UnavailableError("ncnn needs the converter pnnx. Install it with: pip install pnnx")
        self._pnnx = str(Path(package.origin).with_name("pnnx"))

    def describe(self) -> dict[str, str]:
        return {"version": metadata.version("ncnn"), "converter": f"pnnx {metadata.version('pnnx')}", "fp16": "off"}

    def convert(self, model: onnx.ModelProto, folder: Path) -> Files:
        status, printed = output_of([self._pnnx, SOURCE, "fp16=0"], folder)
        # It succeeds all the same, and ncnn would take an ONNX node for its own layer of that name.
        if left := sorted(set(re.findall(r"^(?:todo|ignore) (\S+)", printed, re.MULTILINE))):
            raise RefusedError(f"it leaves {', '.join(left)} unconverted")
        if status or not (folder / _USAGE).exists():
            raise failure(status, printed)
        return {name: (folder / name).read_bytes() for name in (_GRAPH, _WEIGHTS, _USAGE, *_AS_TORCH)}

    def open(self, model: onnx.ModelProto, files: Files) -> Session:
        return _Session(model, files)

    def open_without_runtime(self, model: onnx.ModelProto, files: Files) -> Session:
        return _TorchSession(model, files)


class _Session(Session):
    def __init__(self, model: onnx.ModelProto, files: Files) -> None:
        self._model, self._net = model, ncnn.Net()
        # Only the script that pnnx writes says which axis of each input and output is the batch.
        axes = re.findall(r"(\w+)\.numpy\((?:\), )?batch_index=(\d+)", files[_USAGE].decode())
        self._batch_axes = {blob: int(axis) for blob, axis in axes}
        self._net.opt.num_threads, self._net.opt.use_vulkan_compute = 1, False
        for option in _HALF_PRECISION:
            setattr(self._net.opt, f"use_{option}", False)
        with tempfile.TemporaryDirectory() as folder, captured(STDERR) as printed, errors_of("ncnn"):
            graph, weights = _written(files, Path(folder), _GRAPH, _WEIGHTS)
            if self._net.load_param(graph) or self._net.load_model(weights):
                raise RefusedError(" ".join(printed()[:1]) or "it cannot load the converted model")

    def run(self, inputs: Tensors) -> Tensors:
        outputs = {}
        with captured(STDERR) as printed, errors_of("ncnn"), self._net.create_extractor() as extractor:
            for at, name in enumerate(input_names(self._model)):
                tensor = np.ascontiguousarray(_narrowed(inputs[name]))  # a Mat has no strides
                extractor.input(f"in{at}", ncnn.Mat(tensor, batch_index=self._batch_axes[f"in{at}"]).clone())
            for at, value in enumerate(self._model.graph.output):
                status, result = extractor.extract(f"out{at}")
                if status or result.empty():
                    raise RefusedError(" ".join(printed()[:1]) or f"extracting {value.name} fails with status {status}")
                outputs[value.name] = _array(result, self._batch_axes[f"out{at}"], value)
        return in_declared_types(self._model, outputs)


def _narrowed(tensor: Array) -> Array:
    return tensor.astype(np.int32 if tensor.dtype.kind in "iub" else np.float32, copy=False)


def _array(result: Any, batch_axis: int, declared: onnx.ValueInfoProto) -> Array:
    """Return every row of a result. pnnx names no batch axis for a final state, so its script reads only one row."""
    if batch_axis == _NO_BATCH and result.dims < len(declared.type.tensor_type.shape.dim):
        batch_axis = _STATE_BATCH_AXIS
    return np.array(result.numpy(batch_index=batch_axis))


def _written(files: Files, folder: Path, *names: str) -> list[str]:
    for name in names:
        (folder / name).write_bytes(files[name])
    return [str(folder / name) for name in names]


class _TorchSession(Session):
    """Runs the torch module that pnnx writes to show how it has read the model."""

    def __init__(self, model: onnx.ModelProto, files: Files) -> None:
        import runpy

        self._model = model
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            script, _ = _written(files, Path(folder), *_AS_TORCH)
            self._module = runpy.run_path(script)["Model"]().float().eval()

    def run(self, inputs: Tensors) -> Tensors:
        import torch

        with torch.no_grad():
            results = self._module(*(torch.tensor(_narrowed(inputs[name]).copy()) for name in input_names(self._model)))
        named = zip(self._model.graph.output, results if isinstance(results, tuple) else [results], strict=True)
        return in_declared_types(self._model, {value.name: result.numpy() for value, result in named})
