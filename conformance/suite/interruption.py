"""Ending a run early."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # it is slow to import, and workers start first
    from conformance.suite.results.report import Report


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, with the results so far."""

    def __init__(self, report: "Report") -> None:
        super().__init__()
        self.report = report


@contextmanager
def one_interruption() -> Iterator[Callable[[], None]]:
    """Treat the first SIGINT or SIGTERM as a Ctrl-C, so that a cancelled job gets its partial report too.

    Later ones are ignored, lest they cut its writing short: `timeout` sends two. So are all, after a call of the
    function that is yielded.
    """
    before = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    is_held = is_ending = False

    def hold() -> None:
        nonlocal is_held
        is_held = True

    def interrupt(*_: object) -> None:
        nonlocal is_ending
        if not is_held and not is_ending:
            is_ending = True
            raise KeyboardInterrupt

    for number, handler in before.items():
        if handler != signal.SIG_IGN:  # as Ctrl-C is in a background job
            signal.signal(number, interrupt)
    try:
        yield hold
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_IGN if is_ending else handler)
