"""The built-in runtimes. A row holds what a run has to know before the runtime is imported."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from conformance.errors import ConformanceError, UnavailableError
from conformance.plugins import Plugin, PluginTable
from conformance.runtimes import kernel
from conformance.runtimes.base import Runtime, Target

ENTRY_POINT_GROUP = "conformance.runtimes"
NATIVE = "torch"
DEFAULT_RUNTIMES = ("onnxruntime", NATIVE)
_EXTRAS = "conformance.runtimes.extras"


@dataclass(frozen=True)
class Adapter(Plugin):
    providers: tuple[str, ...] | None = ("cpu",)  # None for any that the runtime has
    # By provider, the further ways in which every case is run, as fields of `Target`.
    variants: Mapping[str, tuple[Mapping[str, Any], ...]] = field(default_factory=dict)
    startup: float = 0.3  # seconds, roughly, for a worker process to import it
    seconds: float = 0.0  # roughly, to load one model, for a runtime that compiles
    takes_options: bool = False  # --provider-option and --optimization
    has_releases: bool = True  # NAME==VERSION installs its requirement at that version
    runs_onnx: bool = True  # otherwise it runs the torch modules themselves
    # It cannot take symbolic sizes. That is shown once, by the cases that isolate them, and hides no other result.
    fixes_shapes: bool = False
    shows_symbolic_sizes: bool = True  # otherwise our adapter always fixes them, and the cases for them are left out
    needs_exporter_form: bool = False  # it takes no bare node, so the `node` export gets an exporter's reshapes


ADAPTERS = PluginTable(
    "runtime",
    {
        "onnxruntime": Adapter(
            "conformance.runtimes.ort:OnnxRuntime",
            "onnxruntime-gpu",
            providers=None,
            variants={"cuda": ({"tf32": True},)},
            takes_options=True,
        ),
        NATIVE: Adapter(
            "conformance.runtimes.native_torch:TorchRuntime",
            "torch",
            providers=("cpu", "cuda"),
            variants={"cuda": ({"cudnn": False}, {"tf32": True})},
            startup=2.5,
            runs_onnx=False,
        ),
        "onnx-reference": Adapter("conformance.runtimes.onnx_reference:OnnxReference", "onnx"),
        "openvino": Adapter(f"{_EXTRAS}.openvino_cpu:OpenVino", "openvino"),
        "tract": Adapter(f"{_EXTRAS}.tract_cpu:Tract", "tract", fixes_shapes=True),
        "opencv": Adapter(f"{_EXTRAS}.opencv:OpenCv", "opencv-python-headless"),
        "mnn": Adapter(f"{_EXTRAS}.mnn:Mnn", "MNN"),
        "onnxruntime-web": Adapter(f"{_EXTRAS}.ort_web:OnnxRuntimeWeb", "onnx", startup=1.5, has_releases=False),
        "iree": Adapter(f"{_EXTRAS}.iree:Iree", "iree-base-compiler iree-base-runtime", startup=1.0, seconds=1.3),
        "emx": Adapter(f"{_EXTRAS}.emx:Emx", "emx-onnx-cgen", startup=1.5, seconds=1.5, shows_symbolic_sizes=False),
        "litert": Adapter(f"{_EXTRAS}.litert:LiteRt", "ai-edge-litert", startup=1.5, seconds=0.4, fixes_shapes=True),
        "ncnn": Adapter(
            f"{_EXTRAS}.ncnn_cpu:Ncnn", "ncnn pnnx", seconds=0.4, shows_symbolic_sizes=False, needs_exporter_form=True
        ),
    },
    group=ENTRY_POINT_GROUP,
    hint="an ONNX backend",
)
_FOREIGN = Adapter("conformance.runtimes.backend", "", providers=None)


def name_and_release(runtime: str) -> tuple[str, str | None]:
    """Take NAME==VERSION apart. A plain name stands for the release that is installed."""
    name, is_pinned, release = runtime.partition("==")
    return name, release if is_pinned else None


def is_registered(runtime: str) -> bool:
    """Return whether it is built in, or the entry point of an installed package."""
    if name_and_release(runtime)[0] in ADAPTERS:
        return True
    from importlib.metadata import entry_points

    return bool(entry_points(group=ENTRY_POINT_GROUP, name=runtime))


def adapter_of(runtime: str) -> Adapter:
    return ADAPTERS.get(name_and_release(runtime)[0], _FOREIGN)


@cache
def open_runtime(target: Target) -> Runtime:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read when onnxruntime is first imported
    name, release = name_and_release(target.runtime)
    try:
        found = ADAPTERS.load(kernel.LOCATION if kernel.is_c_file(target.runtime) else name)
        if isinstance(found, type) and issubclass(found, Runtime):
            return found(target)
        from conformance.runtimes.backend import StandardBackend

        return StandardBackend(target, found)
    except UnavailableError as error:
        if release and error.__cause__:  # the advice to install it would mislead
            raise UnavailableError(f"{target.runtime} cannot start: {error.__cause__!r}") from error
        raise
    except ConformanceError:
        raise
    except Exception as error:
        raise UnavailableError(f"{target.runtime} cannot start: {type(error).__name__}: {error}") from error
