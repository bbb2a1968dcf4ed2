"""The far side of a worker process: take jobs from the parent, send back each result.

Messages are pickled, between this process and the parent that started it alone.
"""

import ctypes
import faulthandler
import gc
import importlib
import os
import pickle
import queue
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, BinaryIO

from conformance.errors import ConformanceError
from conformance.execution.quiet import hiding_warnings
from conformance.runtimes.base import DeviceFaultError

NEW_JOB = b"\0new job\0"  # marks a worker's output, so that a crash is not told with earlier warnings
_replies: BinaryIO | None = None


def _send(kind: str, payload: object) -> None:
    if _replies is not None:
        _replies.write(pickle.dumps((kind, payload)))
        _replies.flush()


def allow(seconds: float | None) -> None:
    """Restart the parent's clock for this job: with so many seconds, or with its usual limit."""
    _send("allow", seconds)


@cache
def started() -> None:
    """Tell the parent that the runtime is imported, which ends the extra time that a new process gets."""
    allow(None)
    _mark_output()


def _mark_output() -> None:
    if _replies is not None:
        with suppress(OSError):
            os.write(2, NEW_JOB)


@hiding_warnings()
def serve(modules: tuple[str, ...]) -> None:
    global _replies
    # The channel moves off descriptors 0 and 1, so that a runtime that prints or reads cannot corrupt it.
    requests, _replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    faulthandler.enable()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C ends
    if sys.platform == "linux":  # die with the parent, even inside a kernel that never lets Python run
        ctypes.CDLL(None).prctl(1, signal.SIGKILL)
    waiting: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_receive, args=(requests, waiting), daemon=True).start()
    gc.disable()  # what an import makes stays, so looking for garbage in it only costs time
    for module in modules:
        with suppress(Exception):  # the first job reports it
            importlib.import_module(module)
    gc.freeze()
    gc.enable()
    while True:
        message = waiting.get()
        try:
            jobs: list[Callable[[], Any]] = pickle.loads(message)
        except Exception:
            traceback.print_exc()
            os._exit(1)
        for job in jobs:
            _mark_output()
            try:
                _send("done", job())
            except DeviceFaultError as error:
                print(error, file=sys.stderr, flush=True)
                os._exit(1)
            except ConformanceError as error:
                _send("raised", error)
            except Exception:
                _send("failed", traceback.format_exc())


def _receive(requests: BinaryIO, waiting: "queue.SimpleQueue[bytes]") -> None:
    try:
        while True:
            waiting.put(pickle.load(requests))
    finally:
        os._exit(0)  # the parent has gone
