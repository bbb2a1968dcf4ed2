"""Long-lived worker processes. An abort or a hang costs one job; the rest go on in a fresh process."""

import os
import pickle
import queue
import re
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Protocol, Self, TypeVar, cast

from conformance.execution.worker import NEW_JOB

Outcome = TypeVar("Outcome", covariant=True)
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_START_ALLOWANCE = 120.0  # seconds on top of the limit for a process's first job, which imports the runtime
_BATCH_SECONDS = 0.05  # of jobs sent at once: few messages, and yet the workers finish together
_DYING_SECONDS = 2.0  # for a process whose channel has closed to exit, and to finish its last words
_LONGEST_MESSAGE = 400  # characters of those
_TAIL = 2**16  # bytes of output kept: enough to reach back past a backtrace
# Windows has no signals for these. It ends the process with the exception's code.
_WINDOWS_DEATHS = {
    0xC0000005: "Segmentation fault",  # access violation
    0xC00000FD: "Segmentation fault",  # stack overflow
    0xC0000006: "Bus error",
    0x80000002: "Bus error",
    0xC000001D: "Illegal instruction",
    0xC0000094: "Floating point exception",  # an integer divided by zero
    0xC0000374: "Aborted",  # heap corruption
    0xC0000409: "Aborted",
}
_NOT_ALONE = "{}. It survives alone, so an earlier case may have harmed the process, or the crash comes and goes"


@dataclass(frozen=True)
class WorkerGroup:
    """The kind of worker that a job needs. Only jobs of the same kind share a process."""

    name: str
    startup: float = 0.3  # seconds, roughly: another process joins only if more work than this is left
    modules: tuple[str, ...] = ()  # imported as soon as the process starts
    path: Path | None = None  # a folder of packages that take the place of the installed ones


# Colour codes, and the frames of a Rust backtrace, which would push out the message before them.
_NOISE = re.compile(r"\x1b\[[0-9;]*m|^ +(\d+: |at ).*$", re.MULTILINE)
_PYTHON_BACKTRACE = re.compile("Fatal Python error|Windows fatal exception")


class Job(Protocol[Outcome]):
    @property
    def group(self) -> WorkerGroup: ...

    @property
    def cost(self) -> float:
        """Its time in seconds, roughly."""

    def __call__(self) -> Outcome: ...


@dataclass(frozen=True)
class Crash:
    message: str
    is_hang: bool = False


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _Worker:
    def __init__(self, events: "queue.SimpleQueue[tuple[_Worker, str, Any]]", group: WorkerGroup) -> None:
        search_path = [str(entry or Path.cwd()) for entry in ([group.path] if group.path else []) + [*sys.path]]
        start = f"import sys; sys.path[:] = {search_path!a}; "
        start += f"from conformance.execution.worker import serve; serve({group.modules!a})"
        self._process = subprocess.Popen(
            [sys.executable, "-c", start],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env={**_ONE_THREAD, "ORT_DISABLE_TELEMETRY": "1", **os.environ},
            start_new_session=True,
        )
        self.group = group
        self.has_finished_a_job = False
        self.pending: deque[Any] = deque()
        self.deadline, self.allowed, self.is_fresh, self._output = 0.0, 0.0, True, b""
        self._drain = threading.Thread(target=self._keep_tail, args=(self._process.stderr,), daemon=True)
        self._drain.start()
        threading.Thread(target=self._listen, args=(self._process.stdout, events), daemon=True).start()

    def _keep_tail(self, output: IO[bytes]) -> None:
        with output:
            while chunk := os.read(output.fileno(), _TAIL):
                self._output = (self._output + chunk)[-_TAIL:]

    def _listen(self, replies: IO[bytes], events: "queue.SimpleQueue[tuple[_Worker, str, Any]]") -> None:
        with replies, suppress(Exception):  # whatever ends the stream, the process is lost
            while True:
                kind, value = pickle.load(replies)
                events.put((self, kind, value))
        events.put((self, "died", None))

    def give(self, jobs: list[Any]) -> None:
        self.pending.extend(jobs)
        assert self._process.stdin is not None
        with suppress(OSError):  # the listener reports the death
            self._process.stdin.write(pickle.dumps(pickle.dumps(jobs)))
            self._process.stdin.flush()

    def allow(self, seconds: float) -> None:
        self.allowed, self.deadline = seconds, time.monotonic() + seconds

    def kill(self) -> None:
        with suppress(OSError):  # the whole group, in case the runtime started processes of its own
            if hasattr(os, "killpg"):
                os.killpg(self._process.pid, signal.SIGKILL)
            else:
                self._process.kill()

    def close(self) -> None:
        self.kill()
        self._process.wait()
        with suppress(OSError):
            cast(IO[bytes], self._process.stdin).close()

    def crash_message(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_DYING_SECONDS)
        self.close()
        self._drain.join(_DYING_SECONDS)
        said = self._output.rpartition(NEW_JOB)[2].decode(errors="replace")
        said = _NOISE.sub("", _PYTHON_BACKTRACE.split(said)[0])
        said = " ".join(said.split())
        if len(said) > _LONGEST_MESSAGE:
            said = f"... {said[-_LONGEST_MESSAGE - 1 :].split(' ', 1)[-1]}"
        ending = ending_of(self._process.returncode)
        return f"the process {ending}: {said}" if said else f"the process {ending}"


def ending_of(status: int) -> str:
    """Say how a process ended, in words that are the same on every system, as known deviations match on them."""
    if status < 0:
        return f"died of {signal.strsignal(-status) or -status}"
    if status in _WINDOWS_DEATHS:
        return f"exited with status {status}, as it died of {_WINDOWS_DEATHS[status]}"
    return f"exited with status {status}"


class Pool:
    """Runs jobs in worker processes. Use it from one thread, as a context manager: leaving it ends them all."""

    def __init__(self, size: int | None = None, timeout: float = 60.0) -> None:
        self._size, self._timeout = size or cores(), timeout
        self._events: queue.SimpleQueue[tuple[_Worker, str, Any]] = queue.SimpleQueue()
        self._workers: list[_Worker] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for worker in self._workers:
            worker.kill()
        for worker in self._workers:
            worker.close()

    def prepare(self, groups: Sequence[WorkerGroup]) -> None:
        """Start a process for each group now, so that it loads while the caller is still planning."""
        for group in list(dict.fromkeys(groups))[: self._size]:
            self._workers.append(_Worker(self._events, group))

    def run(self, jobs: Sequence[Job[Outcome]]) -> Iterator[tuple[int, Outcome | Crash]]:
        """Yield each job's position and outcome, as they finish. A `ConformanceError` in a job is raised here.

        A job that hangs, or dies after other jobs, gets a second try in a fresh process. A hang that does not recur is
        forgotten, as a busy machine gives those too. A death is not.
        """
        queues: dict[WorkerGroup, deque[tuple[int, Job[Outcome]]]] = {}
        for position, job in enumerate(jobs):
            queues.setdefault(job.group, deque()).append((position, job))
        left = {group: sum(job.cost for _, job in waiting) for group, waiting in queues.items()}
        numbers: dict[int, int] = {id(job): position for position, job in enumerate(jobs)}
        first_tries: dict[int, Crash] = {}
        unfinished = len(jobs)
        while unfinished:
            worker, kind, payload = self._next_ending(queues, left)
            job = worker.pending.popleft()
            position = numbers[id(job)]
            if kind == "raised":
                raise payload
            if kind == "failed":
                raise RuntimeError(f"a job failed inside conformance itself:\n{payload}")
            if kind == "done":
                worker.has_finished_a_job = True
                if position in first_tries and not first_tries[position].is_hang:
                    payload = Crash(_NOT_ALONE.format(first_tries[position].message))
            else:
                queues[job.group].extendleft(
                    (numbers[id(unstarted)], unstarted) for unstarted in reversed(worker.pending)
                )
                left[job.group] += sum(unstarted.cost for unstarted in worker.pending)
                payload = self._remove(worker, is_hung=kind == "hung")
                if position not in first_tries and (payload.is_hang or worker.has_finished_a_job):
                    first_tries[position] = payload
                    self._workers.append(_Worker(self._events, job.group))
                    self._give(self._workers[-1], [job])
                    continue
            unfinished -= 1
            yield position, payload

    def _remove(self, worker: _Worker, is_hung: bool) -> Crash:
        self._workers.remove(worker)
        if not is_hung:
            return Crash(worker.crash_message())
        worker.close()
        return Crash(f"no answer within {worker.allowed:g} s", is_hang=True)

    def _give(self, worker: _Worker, jobs: list[Any]) -> None:
        worker.allow(self._timeout + _START_ALLOWANCE if worker.is_fresh else self._timeout)
        worker.give(jobs)

    def _next_ending(
        self, queues: dict[WorkerGroup, deque[tuple[int, Any]]], left: dict[WorkerGroup, float]
    ) -> tuple[_Worker, str, Any]:
        while True:
            self._hand_out(queues, left)
            soonest = min((worker for worker in self._workers if worker.pending), key=lambda worker: worker.deadline)
            try:
                worker, kind, payload = self._events.get(timeout=max(0.0, soonest.deadline - time.monotonic()))
            except queue.Empty:
                return soonest, "hung", None
            if worker not in self._workers:
                continue
            if not worker.pending:  # it died while idle
                self._workers.remove(worker)
                worker.close()
                continue
            worker.is_fresh = False
            worker.allow(payload if kind == "allow" and payload else self._timeout)
            if kind != "allow":
                return worker, kind, payload

    def _hand_out(self, queues: dict[WorkerGroup, deque[tuple[int, Any]]], left: dict[WorkerGroup, float]) -> None:
        while sum(bool(worker.pending) for worker in self._workers) < self._size:
            worker = self._free_worker(queues, left)
            if worker is None:
                return
            waiting, batch, cost = queues[worker.group], [], 0.0
            while waiting and cost < _BATCH_SECONDS:
                batch.append(waiting.popleft()[1])
                cost += batch[-1].cost
            left[worker.group] -= cost
            self._give(worker, batch)

    def _free_worker(
        self, queues: dict[WorkerGroup, deque[tuple[int, Any]]], left: dict[WorkerGroup, float]
    ) -> _Worker | None:
        """Return an idle worker whose group has work, or else a new one for the group that needs it most."""
        open_groups = [group for group, waiting in queues.items() if waiting]
        idle = [worker for worker in self._workers if not worker.pending and worker.group in open_groups]
        if idle:
            return max(idle, key=lambda worker: left[worker.group])
        worker_counts = {group: sum(worker.group == group for worker in self._workers) for group in open_groups}
        wanting = [
            group
            for group in open_groups
            if not worker_counts[group] or left[group] > group.startup * worker_counts[group]
        ]
        if not wanting:
            return None
        neediest = max(wanting, key=lambda group: (not worker_counts[group], left[group] + group.startup))
        self._workers.append(_Worker(self._events, neediest))
        return self._workers[-1]
