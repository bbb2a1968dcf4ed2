"""Any object with ONNX's standard backend interface: `prepare(model, device).run(inputs)`."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx

from conformance.errors import InputError, RefusedError, UnavailableError
from conformance.reference.layer import Tensors
from conformance.runtimes.base import Runtime, Session, Target, refusals


class StandardBackend(Runtime):
    def __init__(self, target: Target, backend: Any) -> None:
        super().__init__(target)
        if not callable(getattr(backend, "prepare", None)):
            raise InputError(f"runtime {target.runtime} is not an ONNX backend: it has no prepare(model, device)")
        self._backend = backend
        self._device = target.provider.upper() + (f":{target.device}" if target.device else "")
        if not getattr(backend, "supports_device", lambda device: True)(self._device):
            raise UnavailableError(f"runtime {target.runtime} does not support the device {self._device}")

    def describe(self) -> dict[str, str]:
        home = getattr(self._backend, "__module__", None) or getattr(self._backend, "__name__", "")
        owners = (self._backend, sys.modules.get(home), sys.modules.get(home.partition(".")[0]))
        return {
            "version": next(
                (str(each.__version__) for each in owners if each and hasattr(each, "__version__")), "unknown"
            )
        }

    def load(self, model: onnx.ModelProto) -> Session:
        constants = {tensor.name for tensor in model.graph.initializer}
        inputs = [value.name for value in model.graph.input if value.name not in constants]
        outputs = [value.name for value in model.graph.output]
        with refusals():
            if not getattr(self._backend, "is_compatible", lambda *_: True)(model, self._device):
                raise RefusedError("the backend's is_compatible() declines this model")
            return _Session(self._backend.prepare(model, self._device), inputs, outputs, self.target.provider == "cpu")


class _Session(Session):
    def __init__(self, prepared: Any, inputs: list[str], outputs: list[str], on_cpu: bool) -> None:
        self._prepared, self._inputs, self._outputs, self._on_cpu = prepared, inputs, outputs, on_cpu

    def run(self, inputs: Tensors) -> Tensors:
        with refusals():
            results = self._prepared.run([inputs[name].copy() for name in self._inputs])
            if not isinstance(results, Mapping):
                listed = [] if results is None else [results] if isinstance(results, np.ndarray) else results
                results = dict(zip(self._outputs, listed, strict=False))
            return {name: np.array(tensor) for name, tensor in results.items() if tensor is not None}

    def elsewhere(self) -> list[str] | None:
        return [] if self._on_cpu else None
