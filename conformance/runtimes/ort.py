"""onnxruntime, on any installed provider, with proof of where each node ran."""

import ctypes
import json
import tempfile
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnxruntime

from conformance.errors import InputError, RefusedError, UnavailableError
from conformance.graphs.building.builder import GraphBuilder, model_of
from conformance.graphs.nodes import RECURRENT_OPERATORS
from conformance.graphs.state_operators import FORMS
from conformance.graphs.walking import all_nodes
from conformance.networks.network import numpy_dtype
from conformance.reference.activations import FORMULAS
from conformance.reference.layer import Array, Tensors
from conformance.runtimes import ort_webgpu
from conformance.runtimes.base import Capabilities, Runtime, Session, Target, refusals
from conformance.runtimes.gpu import missing_gpu
from conformance.runtimes.ort_builds import clash, cuda_advice, installed_builds
from conformance.runtimes.ort_precision import documented_precision

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_BUILT_IN = onnxruntime.get_available_providers()  # before any plug-in is registered
_LEVELS = {
    "none": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "all": "ORT_ENABLE_ALL",
}
_KERNELS = {*RECURRENT_OPERATORS, *FORMS}
_WHOLE_CELLS = _KERNELS - {"CausalConvWithState"}
# Where a graph has no whole cell, or a node is expanded as a function, these are its recurrence. Arithmetic on shapes
# belongs on the CPU.
_PRIMITIVES = {"Scan", "MatMul", "Gemm", "FusedMatMul", "FusedGemm", "Einsum", "Conv", "FusedConv"}
_PRIMITIVES |= {"Clip", "Exp", "QuickGelu", *FORMULAS}


class Placed(NamedTuple):
    operator: str
    node: str
    provider: str


class OnnxRuntime(Runtime):
    def __init__(self, target: Target) -> None:
        super().__init__(target)
        is_plug_in = target.provider == "webgpu" and ort_webgpu.WEBGPU not in _BUILT_IN
        self._device = ort_webgpu.plug_in_device() if is_plug_in else None
        self.provider = ort_webgpu.WEBGPU if is_plug_in else _provider_named(target.provider)
        self._options = dict(target.options) if self.provider != CPU else {}
        precision = documented_precision(target.provider, self._options)
        self.capabilities = Capabilities(
            thread_safe=True, overrides_initializers=True, chooses_device=True, precision=precision
        )
        if self.provider == CUDA:
            if reason := missing_gpu():
                raise UnavailableError(f"--provider cuda needs an NVIDIA GPU: {reason}")
            with redirect_stdout(StringIO()):
                onnxruntime.preload_dlls()  # finds the CUDA libraries that came with torch
            self._options |= {"use_tf32": str(int(target.tf32)), "device_id": str(target.device)}
        self._try_provider()
        onnxruntime.set_default_logger_severity(4)  # refusals come back as exceptions; the log would only repeat them

    def describe(self) -> dict[str, str]:
        facts = {"version": onnxruntime.__version__, "optimization": self.target.optimization or "all"}
        if warning := clash(installed_builds()):
            facts["warning"] = warning
        if self._device:
            facts["plug_in"] = ort_webgpu.plug_in_version()
        return facts | {"provider": self.provider} | self._options

    def load(self, model: onnx.ModelProto) -> "OrtSession":
        return OrtSession(self, model.SerializeToString())

    def open(self, model: bytes, profile: Path | None = None) -> Any:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # work is spread over processes, and results do not depend on the cores
        if level := self.target.optimization:
            options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, _LEVELS[level])
        if self.provider != CPU:
            options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        if profile:
            options.enable_profiling, options.profile_file_prefix = True, str(profile)
        providers = [(self.provider, self._options)]
        if self.provider != CPU:
            providers.append((CPU, {}))
        with refusals():
            if self._device:
                options.add_provider_for_devices([self._device], self._options)
            named = None if self._device else providers
            session = onnxruntime.InferenceSession(model, options, named, enable_fallback=False)
        session.disable_fallback()
        return session

    def _try_provider(self) -> None:
        """Raise unless the provider starts.

        It is listed even when its libraries are missing, and the CPU is then used. A release that was built for
        NumPy 1 dies here, and not in each case.
        """
        graph = GraphBuilder(np.dtype(np.float32))
        graph.add("Tanh", ["x"], ["y"])
        model = model_of(graph.graph("probe", [graph.value("x", [1])], [graph.value("y", [1])]), 14)
        try:
            session = self.open(model.SerializeToString())
        except RefusedError as error:
            advice = f" {ort_webgpu.ADVICE}" if self._device else ""
            raise UnavailableError(f"onnxruntime cannot start {self.provider}: {error}{advice}") from error
        if self.provider in session.get_providers():
            session.run(None, {"x": np.zeros(1, np.float32)})
            return
        message = f"onnxruntime {onnxruntime.__version__} cannot start {self.provider}: it did not find its libraries."
        if self.provider == CUDA:
            message += f" {cuda_advice(onnxruntime.__version__, getattr(onnxruntime, 'cuda_version', None))}"
        raise UnavailableError(message)


class OrtSession(Session):
    def __init__(self, runtime: OnnxRuntime, model: bytes) -> None:
        self._runtime, self._model = runtime, model
        self._session = runtime.open(model)
        self._inputs: Tensors = {}

    def run(self, inputs: Tensors) -> Tensors:
        self._inputs = inputs
        return _run(self._session, inputs)

    def elsewhere(self) -> list[str]:
        if self._runtime.provider == CPU:
            return []
        placed = self.placement()
        if self._runtime.provider == ort_webgpu.WEBGPU:  # it has no control flow, and the CPU only counts the steps
            placed = [node for node in placed if node.operator != "Scan"]
        operators = {node.operator for node in placed}
        written = {node.op_type for node in all_nodes(onnx.load_from_string(self._model).graph)}
        is_fused = operators & _WHOLE_CELLS and written & FORMS.keys() <= operators
        counted = _KERNELS if is_fused else _KERNELS | _PRIMITIVES
        recurrence = [node for node in placed if node.operator in counted]
        # A provider that compiles subgraphs shows them under names of its own.
        if not recurrence and all(node.provider != self._runtime.provider for node in placed):
            return [f"everything on {CPU}"]
        moved = (node for node in recurrence if node.provider != self._runtime.provider)
        return list(dict.fromkeys(f"{node.operator} on {node.provider}" for node in moved))

    def copies(self) -> list[str]:
        return [f"{node.operator} {node.node}" for node in self.trace() if node.operator.startswith("Memcpy")]

    def placement(self) -> list[Placed]:
        if not hasattr(self._session, "get_provider_graph_assignment_info"):
            return self.trace()
        placed = [
            Placed(node.op_type, node.name, part.ep_name)
            for part in self._session.get_provider_graph_assignment_info()
            for node in part.get_nodes()
        ]
        # onnxruntime 1.30 leaves a plug-in's nodes out of that record.
        is_in_doubt = self._runtime.provider not in {*_BUILT_IN, *(node.provider for node in placed)}
        return self.trace() if is_in_doubt else placed

    def trace(self) -> list[Placed]:
        """Return every node that ran for the last inputs, inserted copies included, from a profile of one more run."""
        with tempfile.TemporaryDirectory() as folder:
            session = self._runtime.open(self._model, profile=Path(folder, "trace"))
            _run(session, self._inputs)
            events = json.loads(Path(session.end_profiling()).read_text(encoding="utf-8"), strict=False)
        return [
            Placed(event["args"]["op_name"], event["name"].removesuffix("_kernel_time"), event["args"]["provider"])
            for event in events
            if event.get("args", {}).get("provider")
        ]


def _run(session: Any, inputs: Tensors) -> Tensors:
    outputs = session.get_outputs()
    names = [output.name for output in outputs]
    with refusals():
        if all(value.type != "tensor(bfloat16)" for value in (*session.get_inputs(), *outputs)):
            return dict(zip(names, session.run(names, inputs), strict=True))
        # onnxruntime's NumPy bridge does not know bfloat16.
        results = session.run_with_ort_values(names, {name: _to_value(tensor) for name, tensor in inputs.items()})
        return {name: _from_value(value) for name, value in zip(names, results, strict=True)}


def _to_value(tensor: Array) -> Any:
    if tensor.dtype.name == "bfloat16":
        return onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(
            tensor.view(np.uint16), onnx.TensorProto.BFLOAT16
        )
    return onnxruntime.OrtValue.ortvalue_from_numpy(tensor)


def _from_value(value: Any) -> Array:
    if value.data_type() != "tensor(bfloat16)":
        return np.array(value.numpy())
    raw = ctypes.string_at(value.data_ptr(), 2 * int(np.prod(value.shape())))
    return np.frombuffer(raw, numpy_dtype("bfloat16")).reshape(value.shape())


def _provider_named(name: str) -> str:
    def by_short_name(providers: list[str]) -> dict[str, str]:
        return {provider.lower().removesuffix("executionprovider"): provider for provider in providers}

    installed = by_short_name(onnxruntime.get_available_providers())
    if name in installed:
        return installed[name]
    if name == "cuda":
        raise UnavailableError(
            f"--provider cuda needs onnxruntime-gpu, and this build of onnxruntime {onnxruntime.__version__} "
            "has no CUDA "
            "provider. The two packages overwrite each other: pip uninstall -y onnxruntime onnxruntime-gpu && "
            "pip install onnxruntime-gpu"
        )
    error = UnavailableError if name in by_short_name(onnxruntime.get_all_providers()) else InputError
    raise error(f"onnxruntime has no provider {name!r} here; it has {', '.join(installed)}")
