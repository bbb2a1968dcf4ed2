"""Ways to call a session: with inputs that lie oddly in memory, many times over, and from several threads."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Barrier
from typing import Literal

import numpy as np

from conformance.reference.comparison import largest_error
from conformance.reference.layer import Array, Tensors

Memory = Literal["contiguous", "transposed", "swapped", "strided", "pitched", "reversed", "unaligned"]
RunSession = Callable[[Tensors], Tensors]

ROUNDS = 20  # calls by each thread; a race in a kernel shows in most of them
_SWITCH_SECONDS = 1e-5  # a kernel written in Python is then interrupted many times in one call
_WIDEST_VECTOR = 64  # bytes


def laid_out(tensor: Array, memory: Memory) -> Array:
    """Return the same values in new memory."""
    if memory == "transposed":
        return np.array(tensor, order="F")
    if memory == "swapped" and tensor.ndim > 1:  # as a batch-first array is, seen time first
        return tensor.swapaxes(0, 1).copy().swapaxes(0, 1)
    if memory == "reversed":
        return tensor[::-1].copy()[::-1]
    if memory == "pitched":  # each row is contiguous, and a gap follows it
        return np.concatenate([tensor, np.ones_like(tensor)], axis=-1)[..., : tensor.shape[-1]]
    if memory == "strided":
        wide = np.ones((*tensor.shape, 2), tensor.dtype)  # ones are valid lengths too, for a kernel that reads them
        wide[..., 0] = tensor
        return wide[..., 0]
    if memory == "unaligned":
        spare = np.ones(tensor.size + _WIDEST_VECTOR, tensor.dtype)
        start = -spare.ctypes.data % _WIDEST_VECTOR // tensor.itemsize + 1
        shifted = spare[start : start + tensor.size].reshape(tensor.shape)
        shifted[...] = tensor
        return shifted
    return np.array(tensor, order="C")


def furthest(answers: Iterable[Tensors], usual: Tensors) -> Tensors:
    """Return the one to judge of several answers to the same inputs: that furthest from the usual one."""

    def distance(answer: Tensors) -> float:
        """Return its largest error, which is infinite if an output is missing or of another type."""
        try:
            if any(answer[name].dtype != tensor.dtype for name, tensor in usual.items()):
                return np.inf
            if all(answer[name].tobytes() == tensor.tobytes() for name, tensor in usual.items()):
                return 0.0
            return max(largest_error(answer[name], tensor.astype(float)) for name, tensor in usual.items())
        except (KeyError, AttributeError, TypeError, ValueError):
            return np.inf

    return max(answers, key=distance)


def in_threads(run: RunSession, requests: Sequence[Tensors], threads: int) -> list[list[Tensors]]:
    """Return each request's answers from threads that start together. Neighbours are at different requests."""
    answers: list[list[Tensors]] = [[] for _ in requests]
    start = Barrier(threads)

    def work(thread: int) -> None:
        copies = [{name: tensor.copy() for name, tensor in request.items()} for request in requests]
        start.wait()
        for turn in range(thread, thread + ROUNDS):
            at = turn % len(requests)
            answers[at].append(run(copies[at]))

    with _eager_switching(), ThreadPoolExecutor(threads) as pool:
        list(pool.map(work, range(threads)))
    return answers


@contextmanager
def _eager_switching() -> Iterator[None]:
    usual = sys.getswitchinterval()
    sys.setswitchinterval(_SWITCH_SECONDS)
    try:
        yield
    finally:
        sys.setswitchinterval(usual)
