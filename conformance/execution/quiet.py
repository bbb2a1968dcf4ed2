"""Keeps libraries' warnings, such as NumPy's about NaN, out of what a command or a worker prints."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def hiding_warnings() -> Iterator[None]:
    """Show no warning in any thread, unless `-W` or PYTHONWARNINGS asks for them.

    A filter would not do, as a library that is imported later can put its own in front.
    """
    show = warnings.showwarning
    if not sys.warnoptions:
        warnings.showwarning = lambda *_, **__: None
    try:
        yield
    finally:
        warnings.showwarning = show
