"""onnxruntime's WebGPU provider, which comes as a plug-in library in a package of its own."""

from functools import cache
from importlib import metadata
from typing import Any

import onnxruntime

from conformance.errors import UnavailableError

WEBGPU = "WebGpuExecutionProvider"
_PACKAGE = "onnxruntime-ep-webgpu"
ADVICE = (
    "WebGPU needs a GPU and its driver, and on Linux the Vulkan loader (libvulkan1). With no GPU, install Mesa's "
    "lavapipe 26 or newer, and set ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER=1."
)


@cache
def plug_in_device() -> Any:
    """Register the plug-in, and return the device that sessions are to be given."""
    try:
        import onnxruntime_ep_webgpu
    except ImportError as error:
        raise UnavailableError(f"--provider webgpu needs a plug-in. Install it with: pip install {_PACKAGE}") from error
    try:
        onnxruntime.register_execution_provider_library("webgpu", onnxruntime_ep_webgpu.get_library_path())
    except Exception as error:
        raise UnavailableError(f"onnxruntime {onnxruntime.__version__} cannot load {_PACKAGE}: {error}") from error
    for device in onnxruntime.get_ep_devices():
        if device.ep_name == WEBGPU:
            return device
    raise UnavailableError(f"onnxruntime finds no WebGPU device. {ADVICE}")


def plug_in_version() -> str:
    return f"{_PACKAGE} {metadata.version(_PACKAGE)}"
