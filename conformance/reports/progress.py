"""Progress, on standard error: a bar in a terminal, and a line now and then in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_FIRST_LOG_SECONDS, _LOG_SECONDS = 60.0, 240.0  # a CI service may end a job that is silent for ten minutes


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int], None]]:
    if not sys.stderr.isatty():
        yield _log(label)
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    columns = (label, BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def _log(label: str) -> Callable[[int, int], None]:
    due = time.monotonic() + _FIRST_LOG_SECONDS

    def update(done: int, total: int) -> None:
        nonlocal due
        if time.monotonic() > due:
            due = time.monotonic() + _LOG_SECONDS
            print(f"{label}: {done:,} of {total:,} done", file=sys.stderr, flush=True)

    return update
