"""Any object with ONNX's standard backend interface: `prepare(model, device).run(inputs)`."""

import sys
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import numpy as np
import onnx

from conformance.errors import InputError, RefusedError, UnavailableError
from conformance.reference.layer import Tensors
from conformance.runtimes.base import Capabilities, Runtime, Session, Target, refusals

INTERFACE = "ONNX backend"
_REDUCED = ("tf32", "float16", "bfloat16")


class StandardBackend(Runtime):
    def __init__(self, target: Target, backend: Any) -> None:
        super().__init__(target)
        if not callable(getattr(backend, "prepare", None)):
            raise InputError(f"runtime {target.runtime} is not an ONNX backend: it has no prepare(model, device)")
        self._backend = backend
        self._device = target.provider.upper()
        if target.device:
            self._device += f":{target.device}"
        if hasattr(backend, "supports_device") and not backend.supports_device(self._device):
            raise UnavailableError(f"runtime {target.runtime} does not support the device {self._device}")
        self.capabilities = _declared_by(backend)

    def describe(self) -> dict[str, str]:
        facts = {"version": self._version(), "interface": INTERFACE}
        facts |= {f"option {key}": value for key, value in self.target.options}
        if host := getattr(self._backend, "built_on", None):
            facts["built_on"] = host
        return facts

    def _version(self) -> str:
        home = getattr(self._backend, "__module__", None) or getattr(self._backend, "__name__", "")
        for owner in (self._backend, sys.modules.get(home), sys.modules.get(home.partition(".")[0])):
            if owner is not None and hasattr(owner, "__version__"):
                return str(owner.__version__)
        return "unknown"

    def load(self, model: onnx.ModelProto) -> Session:
        constants = {tensor.name for tensor in model.graph.initializer}
        inputs = [value.name for value in model.graph.input if value.name not in constants]
        outputs = [value.name for value in model.graph.output]
        with refusals():
            if hasattr(self._backend, "is_compatible") and not self._backend.is_compatible(model, self._device):
                raise RefusedError("the backend's is_compatible() declines this model")
            prepared = self._backend.prepare(model, self._device, **dict(self.target.options))
        return _Session(prepared, inputs, outputs, constants, getattr(self._backend, "named_inputs", False) is True)


def _declared_by(backend: Any) -> Capabilities:
    """Return the promises that a backend makes as attributes. One that means something else is no promise."""
    switches = [field.name for field in fields(Capabilities) if field.default is False]
    promises: dict[str, Any] = {name: getattr(backend, name, False) is True for name in switches}
    precision = getattr(backend, "default_precision", None)
    if precision not in (None, "float32", *_REDUCED):
        raise InputError(f"a backend's default_precision has to be one of {', '.join(_REDUCED)}; found {precision!r}")
    if precision in _REDUCED:
        promises["precision"] = precision
    return Capabilities(**promises)


class _Session(Session):
    def __init__(
        self, prepared: Any, inputs: list[str], outputs: list[str], constants: set[str], by_name: bool
    ) -> None:
        self._by_name = by_name
        self._prepared, self._inputs, self._outputs, self._constants = prepared, inputs, outputs, constants

    def run(self, inputs: Tensors) -> Tensors:
        given: Any = [inputs[name] for name in self._inputs]
        if self._by_name or self._constants & inputs.keys():  # a list has no place for an overridden initializer
            given = dict(inputs)
        with refusals():
            results = self._prepared.run(given)
            if results is None:
                return {}
            if isinstance(results, np.ndarray):
                results = [results]
            if not isinstance(results, Mapping):
                results = dict(zip(self._outputs, results, strict=False))
            return {name: np.asarray(tensor) for name, tensor in results.items() if tensor is not None}
