"""The NVIDIA GPUs at hand, asked of the driver, so that no framework has to be imported."""

import ctypes
import sys
from contextlib import suppress
from functools import cache


@cache
def _survey() -> tuple[list[str], str | None]:
    library = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
    try:
        driver = ctypes.CDLL(library)
    except OSError:
        return [], f"no NVIDIA driver is installed ({library} was not found)"
    count = ctypes.c_int()
    status = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    if status or not count.value:
        return [], f"the NVIDIA driver finds no usable GPU (CUDA status {status}; is CUDA_VISIBLE_DEVICES set?)"
    names = [ctypes.create_string_buffer(256) for _ in range(count.value)]
    for index, name in enumerate(names):
        driver.cuDeviceGetName(name, len(name), index)
    return [name.value.decode() for name in names], None


def gpu_names() -> list[str]:
    return _survey()[0]


def missing_gpu() -> str | None:
    """Return why no GPU can be used, if none can."""
    return _survey()[1]


def driver_version() -> str | None:
    with suppress(OSError):
        management = ctypes.CDLL("nvml.dll" if sys.platform == "win32" else "libnvidia-ml.so.1")
        version = ctypes.create_string_buffer(96)
        if not management.nvmlInit_v2() and not management.nvmlSystemGetDriverVersion(version, len(version)):
            return version.value.decode()
    return None
