"""Telling a runtime that declines a model from one that breaks. Most say which only in their message."""

import errno
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from conformance.errors import ConformanceError, RefusedError, UnavailableError

_LONGEST_MESSAGE = 600  # characters; some runtimes append the whole graph
_ADAPTERS_FOLDER = Path(__file__).parent
# After these, CUDA fails every later call in the process.
_STICKY = (
    r"illegal (memory access|address|instruction)|device side assert|launch (failure|failed|timed out)"
    r"|misaligned address|uncorrectable ecc|device (is |was |has been )?(lost|removed|hung)"
)
_EXHAUSTED = (
    r"out ?of ?(host |device |gpu |shared )?(memory|resources)|\boom\b|bad alloc|alloc(ation)? ?(fail|error)"
    r"|(failed to|unable to|cannot|can't|could not|couldn't) alloc|memory allocation|resources? ?exhausted"
    r"|(insufficient|not enough) (\w+ )?memory|memory (is |was )?exhausted|no space left"
)
_BROKEN = (
    r"\b(cuda|hip|gpu) ?(runtime )?(error|failure)|status (execution failed|internal error|not initialized)"
    r"|device fault|segmentation fault|access violation"
)
_SLIPS = (AttributeError, NameError, LookupError, TypeError)  # raised by our own line, they are our bug
_LOST_HELPER = (ConnectionError, EOFError, TimeoutError)


class DeviceFaultError(ConformanceError):
    """The device failed in a way that spoils all later work in this process."""


class RuntimeFailedError(ConformanceError):
    """The runtime broke on a model, rather than declining it. The result is a crash."""

    exit_status = 3


@contextmanager
def refusals() -> Iterator[None]:
    """Turn whatever a runtime raises in this block into a refusal, a crash or a missing package."""
    try:
        yield
    except Exception as error:
        if isinstance(error, ConformanceError) and not isinstance(error, RefusedError):
            raise
        meaning = _meaning(error)
        if isinstance(error, RefusedError) and isinstance(meaning, RefusedError):
            raise
        raise meaning from error


def message_of(error: BaseException) -> str:
    return cut_at_a_word(str(error)) or type(error).__name__


def cut_at_a_word(message: str) -> str:
    """Return a message on one line, and if it is very long only its first words."""
    line = " ".join(message.split())
    if len(line) <= _LONGEST_MESSAGE:
        return line
    start = line[: _LONGEST_MESSAGE + 1]
    return f"{start.rpartition(' ')[0] or start} ..."


def is_machine_failure(error: BaseException) -> bool:
    """Return whether memory, a file or a package was lacking, which says nothing of the model."""
    chain = list(_chain(error))
    if re.search(_EXHAUSTED, _words(chain[-1:])) or any(map(_is_breakdown, chain)):
        return True
    return any(isinstance(link, ImportError) or (isinstance(link, OSError) and link.errno) for link in chain)


def _words(chain: list[BaseException]) -> str:
    return re.sub(r"[\s_-]+", " ", " ".join(f"{type(link).__name__} {link}" for link in chain).lower())


def _meaning(error: Exception) -> ConformanceError:
    message, chain = message_of(error), list(_chain(error))
    words = _words(chain)
    if re.search(_STICKY, words):
        return DeviceFaultError(message)
    if re.search(_EXHAUSTED, words) or re.search(_BROKEN, words) or any(map(_is_breakdown, chain)):
        return RuntimeFailedError(message)
    if isinstance(error, ImportError) and not _is_missing_submodule(error):
        return UnavailableError(f"the runtime needs a package that cannot be imported: {message}")
    if isinstance(error, _SLIPS) and _raised_in_our_adapter(error):
        return RuntimeFailedError(f"the adapter failed: {type(error).__name__}: {message}")
    return RefusedError(message)


def _chain(error: BaseException) -> Iterator[BaseException]:
    seen: list[BaseException] = []
    current: BaseException | None = error
    while current is not None and current not in seen:
        seen.append(current)
        yield current
        current = current.__cause__


def _is_breakdown(error: BaseException) -> bool:
    import subprocess  # here, as every command imports this module, and few need it

    if isinstance(error, subprocess.CalledProcessError):
        return error.returncode < 0  # killed by a signal
    if isinstance(error, OSError) and error.errno in (errno.ENOMEM, errno.ENOSPC, errno.EMFILE):
        return True
    return isinstance(error, (MemoryError, subprocess.TimeoutExpired, *_LOST_HELPER))


def _is_missing_submodule(error: ImportError) -> bool:
    """Return whether it lacks only a submodule, as a runtime does that has a module for each operator."""
    return isinstance(error, ModuleNotFoundError) and "." in (error.name or "")


def _raised_in_our_adapter(error: BaseException) -> bool:
    innermost = error.__traceback__
    assert innermost is not None
    while innermost.tb_next:
        innermost = innermost.tb_next
    return Path(innermost.tb_frame.f_code.co_filename).is_relative_to(_ADAPTERS_FOLDER)
