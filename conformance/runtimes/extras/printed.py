"""What a compiled library prints, for those that give their reasons there and raise nothing."""

import ctypes
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager

STDOUT, STDERR = 1, 2


@contextmanager
def captured(descriptor: int) -> Iterator[Callable[[], list[str]]]:
    """Capture what is printed to a descriptor, and yield a function that returns the lines so far."""
    c_library = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)
    with tempfile.TemporaryFile(buffering=0) as log:

        def lines() -> list[str]:
            c_library.fflush(None)
            log.seek(0)
            text = log.read().decode(errors="replace")
            return [line.strip() for line in text.splitlines() if line.strip()]

        saved = os.dup(descriptor)
        os.dup2(log.fileno(), descriptor)
        try:
            yield lines
        finally:
            c_library.fflush(None)
            os.dup2(saved, descriptor)
            os.close(saved)
