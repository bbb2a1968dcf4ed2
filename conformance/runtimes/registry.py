"""Runtimes by name. An adapter's library is imported only when it is opened."""

import importlib
import os
import sys
from functools import cache, reduce
from pathlib import Path
from typing import Any, NamedTuple

from conformance.errors import InputError, UnavailableError
from conformance.runtimes.base import Runtime, Target

ENTRY_POINT_GROUP = "conformance.runtimes"
NATIVE = "torch"
DEFAULT_RUNTIMES = ("onnxruntime", NATIVE)


class Adapter(NamedTuple):
    location: str
    requirement: str
    providers: tuple[str, ...] | None = ("cpu",)  # None for any that the runtime has


ADAPTERS = {
    "onnxruntime": Adapter("conformance.runtimes.ort:OnnxRuntime", "onnxruntime-gpu", None),
    NATIVE: Adapter("conformance.runtimes.native_torch:TorchRuntime", "torch", ("cpu", "cuda")),
    "onnx-reference": Adapter("conformance.runtimes.onnx_reference:OnnxReference", "onnx"),
    "openvino": Adapter("conformance.runtimes.openvino_cpu:OpenVino", "openvino"),
    "tract": Adapter("conformance.runtimes.tract_cpu:Tract", "tract"),
}


@cache
def open_runtime(target: Target) -> Runtime:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read when onnxruntime is first imported
    name = target.runtime
    if adapter := ADAPTERS.get(name):
        try:
            found = _load(adapter.location)
        except ImportError as error:
            raise UnavailableError(
                f"{name} cannot be imported ({error}). Install it with: pip install {adapter.requirement}"
            ) from error
    else:
        found = _load_plugin(name)
    if isinstance(found, type) and issubclass(found, Runtime):
        return found(target)
    from conformance.runtimes.backend import StandardBackend

    return StandardBackend(target, found)


def _load(location: str) -> Any:
    module, _, attribute = location.partition(":")
    return reduce(getattr, attribute.split(".") if attribute else [], importlib.import_module(module))


def _load_plugin(name: str) -> Any:
    from importlib.metadata import entry_points

    registered = {entry.name: entry.value for entry in entry_points(group=ENTRY_POINT_GROUP)}
    location = registered.get(name, name)
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))  # as `python -m` has it, but unable to shadow an installed package
    known = f"The runtimes are {', '.join([*ADAPTERS, *registered])}, or an ONNX backend as module:attribute."
    if not all(part.isidentifier() for part in location.replace(":", ".", 1).split(".")):
        raise InputError(f"unknown runtime {name!r}. {known}")
    try:
        return _load(location)
    except ModuleNotFoundError as error:
        if name not in registered and f"{location.partition(':')[0]}.".startswith(f"{error.name}."):
            raise InputError(f"unknown runtime {name!r}: there is no module {error.name!r}. {known}") from error
        raise UnavailableError(f"runtime {name} cannot be imported: {error}") from error
    except AttributeError as error:
        raise InputError(f"runtime {name} cannot be loaded: {error}") from error
    except Exception as error:
        raise UnavailableError(f"runtime {name} cannot be imported: {type(error).__name__}: {error}") from error
