"""A stream whose state is reset between calls: at a fixed period, once, or at the ends of episodes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from conformance.causes.change import Change
from conformance.causes.program.wrapper import errors_by_call, of_streams, wrapper_fault
from conformance.causes.registry import Situation
from conformance.reference.comparison import errors
from conformance.reference.layer import Array, Tensors
from conformance.reference.stream import Shown, Stream
from conformance.wording import listed, plural

_REMEDY = "Reset the state only where a new stream starts, and at the same calls on both sides."
_CLEARLY = 4  # times smaller that the error of a call has to be, with a reset or without one
_LEAST_ERROR = 1e-4  # of the largest error: a smaller one may be rounding, and speaks for neither
_MOST_LISTED = 12


@of_streams
def resets(stream: Stream, situation: Situation) -> Iterator[Change]:
    """Yield the plainest description of the calls that come out right only after a reset."""
    targets = {"": stream.first}
    if any(tensor.any() for tensor in stream.first.values()):
        zeros = {port: np.zeros_like(tensor) for port, tensor in stream.first.items()}
        targets = {"to-first": stream.first, "to-zero": zeros}
    if not errors_by_call(stream, situation.declared, situation.observed).any():
        return
    for name, target in targets.items():
        is_reset, is_kept = _followed(stream, situation, target)
        for label, when, calls in _descriptions(is_reset, is_kept):
            if label == "reset-every-1" and target is stream.first and calls[1].all():
                continue  # it is never fed back, which has a name of its own
            what = f"The state is reset {name.replace('-', ' ')}".strip()
            wrapper = partial(_resetting, calls, target)
            yield wrapper_fault(f"{label}.{name}".rstrip("."), f"{what} {when}.", _REMEDY, wrapper=wrapper)


def _followed(stream: Stream, situation: Situation, target: Tensors) -> tuple[Array, Array]:
    """Make each call with and without a reset. Return where either is clearly right, as [call, row]."""
    rows = situation.calls[0].feed.batch if situation.calls else len(np.atleast_1d(next(iter(target.values()))))
    count = len(stream.calls[: stream.length])
    logs = {name: situation.observed[name] for name in stream.per_call if name in situation.observed}
    if not all(
        _row_axis(tensor, rows) is not None for tensor in (*(log[0] for log in logs.values()), *target.values())
    ):
        rows = 1
    least = _LEAST_ERROR * errors_by_call(stream, situation.declared, situation.observed).max()
    shown = {name: stream.shown[name] for name in logs} | {
        f"next {port}": Shown(stream.sources[port]) for port in target
    }

    def call(number: int, states: Tensors) -> tuple[Array, Tensors]:
        """Return each row's error, and the next states."""
        alone = replace(stream, calls=stream.calls[number : number + 1], first=states, shown=shown, length=None)
        outputs = situation.evaluate(alone)
        error = [_by_row(errors(log[number], outputs[name][0]), rows) for name, log in logs.items()]
        return np.max(error, axis=0), {port: outputs[f"next {port}"].reshape(states[port].shape) for port in states}

    is_reset, is_kept = np.zeros((2, count, rows), dtype=bool)
    states = call(0, stream.first)[1]
    for number in range(1, count):
        (kept_error, kept), (reset_error, reset) = call(number, states), call(number, target)
        is_reset[number] = kept_error > np.maximum(_CLEARLY * reset_error, least)
        is_kept[number] = reset_error > np.maximum(_CLEARLY * kept_error, least)
        states = _in_rows(is_reset[number], reset, kept)
    return is_reset, is_kept


def _descriptions(is_reset: Array, is_kept: Array) -> Iterator[tuple[str, str, Array]]:
    """Yield labels and words for these resets, each with the resets that it means."""
    calls, count = np.flatnonzero(is_reset.any(axis=1)).tolist(), len(is_reset)
    if not calls:
        return
    start = calls[0]
    since: Array = np.arange(count)[:, None] - start

    def agrees(meant: Array) -> bool:
        return not (is_reset & ~meant).any() and not (is_kept & meant).any()

    period = calls[1] - start if len(calls) > 1 else start
    once = np.asarray(since == 0)
    is_once = agrees(once) and 2 * start < count
    periodic = (since >= 0) & (since % period == 0)
    is_periodic = agrees(periodic)
    if is_once:
        yield "reset-once", f"once, before call {start} (counting from 0)", once
    if is_periodic:
        words = f"every {period} calls" if period > 1 else "at every call"
        if period != start:
            words += f", first before call {start} (counting from 0)"
        elif 2 * start >= count:
            words += f", or just once: the log ends before call {2 * start}"
        yield f"reset-every-{period}", words, periodic
    if not is_once and not is_periodic:
        words = f"before {plural('call', len(calls))} {listed(list(map(str, calls)), _MOST_LISTED)} (counting from 0)"
        whole = np.asarray(is_reset.any(axis=1, keepdims=True))
        if agrees(whole):
            yield "reset-at-calls", f"{words}, as at the ends of episodes", whole
        else:
            yield "reset-at-calls", f"{words}, row by row, as at the ends of episodes", is_reset


def _resetting(is_reset: Array, target: Tensors, history: Sequence[Tensors]) -> Tensors:
    call = len(history) - 1
    if call >= len(is_reset):
        return history[-1]
    return _in_rows(is_reset[call], target, history[-1])


def _in_rows(is_chosen: Array, chosen: Tensors, others: Mapping[str, Array]) -> Tensors:
    """Return the states of `chosen` in these rows, and those of `others` in the rest."""
    if is_chosen.all() or not is_chosen.any():
        return dict(chosen if is_chosen.all() else others)
    states = {}
    for port, tensor in chosen.items():
        shape = [len(is_chosen) if axis == _row_axis(tensor, len(is_chosen)) else 1 for axis in range(tensor.ndim)]
        states[port] = np.where(is_chosen.reshape(shape), tensor, others[port])
    return states


def _row_axis(tensor: Array, rows: int) -> int | None:
    """Guess which axis is the batch. Layers come before it, and the last axis holds the units."""
    axes = [axis for axis, size in enumerate(tensor.shape[:-1] or tensor.shape) if size == rows]
    return axes[-1] if axes else None


def _by_row(error: Array, rows: int) -> Array:
    axis = _row_axis(error, rows) if rows > 1 else None
    by_row = error if axis is None else np.moveaxis(error, axis, 0)
    return np.asarray(by_row.reshape(rows, -1).max(axis=1))
