"""A user's kernel in C, which computes one step of a cell. `conformance_kernel.h` is its interface."""

from pathlib import Path

FOLDER = Path(__file__).parent
HEADER = "conformance_kernel.h"
VARIABLES = ("CC", "CFLAGS")  # of the environment, which say how to compile
LOCATION = f"{__name__}.runtime:CKernel"
BOARD = "board"  # the runtime's name in results that were read from a printout
DEFAULT_CONVENTION = "onnx"


def is_c_file(runtime: str) -> bool:
    """Return whether a runtime is a kernel that is compiled here. Such a one is named after its file."""
    return runtime.endswith(".c")


def is_kernel(runtime: str) -> bool:
    """Return whether a runtime is a kernel, here or on a board. Its author reads the report, and never saw ONNX."""
    return is_c_file(runtime) or runtime == BOARD
