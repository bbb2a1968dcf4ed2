"""A stream that does not start from its first state, but from what an earlier stream left behind."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from conformance.causes.change import RARE, Change
from conformance.causes.program.wrapper import errors_by_call, of_streams, parts_of, with_slots, wrapper_fault
from conformance.causes.registry import Situation
from conformance.reference.layer import Array, Tensors
from conformance.reference.least_squares import least_squares
from conformance.reference.program import evaluate
from conformance.reference.stream import Stream
from conformance.reference.tolerance import magnitude

_REMEDY = "Reset the state before each new stream."
_WRONG_FROM_THE_START = 1e-4  # the first call's share of the largest error, below which it counts as right
_REPEATS = 3  # of the stream; after that, little of where it began is left
_MOST_EARLIER_CALLS = 200  # after which the earlier stream may have been cut off
_DIED_OUT = 1e-3  # the share of the largest error that the last quarter of the calls stays under
_SPARE_VALUES = 8  # beyond twice the unknowns, lest any outputs fit
_MOST_RUNS = 2000  # calls of the model, for one step of the fit
_MOST_RUNS_IF_DIED_OUT = 8000  # then the fit is likely to succeed
_MOST_STEPS = 40
_CLOSE_ENOUGH = 4e-6  # of the outputs' size: float32's tolerance is a few times that
_CLOSE = 0.01  # of the first error: a fit that stalls below this has met a fold, and not another fault
_STARTS = 8
_PLAUSIBLE_STATE = 1e3  # an LSTM's c gains at most 1 at each step


@of_streams
def left_over(stream: Stream, situation: Situation) -> Iterator[Change]:
    """Yield the first states that the stream may really have started from."""
    if situation.supposed or situation.named:  # a fitted state could hide that these are wrong
        return
    observed = situation.observed
    error = errors_by_call(stream, situation.declared, observed)
    if len(error) < 2 or not np.isfinite(error).all() or error[0] <= _WRONG_FROM_THE_START * error.max():
        return
    if any(tensor.any() for tensor in stream.first.values()):
        zeros = {port: np.zeros_like(tensor) for port, tensor in stream.first.items()}
        summary = "The first state that was given is not used: the stream starts from zeros."
        yield wrapper_fault("first-state-ignored", summary, "Feed it to the first call.", first=zeros)

    def miss(first: Tensors, calls: int = 2) -> float:
        return float(np.abs(_residual(replace(stream.shortened(calls), first=first), observed)).max())

    words, first = min(_earlier_streams(stream), key=lambda candidate: miss(candidate[1]))
    summary = f"The state is left over from an earlier stream: the first call starts {words}."
    yield wrapper_fault("left-over", summary, _REMEDY, first=first).but(fitted=True)
    if miss(first, len(error)) > _DIED_OUT * error.max() and (fitted := _fitted(stream, observed, error)):
        summary = "The first call starts from another state: one left over from an earlier stream, or never set."
        yield wrapper_fault("left-over", summary, _REMEDY, first=fitted).but(fitted=True, rarity=RARE)


def _earlier_streams(stream: Stream) -> Iterator[tuple[str, Tensors]]:
    """Yield the states that an earlier stream may have left, each with its words.

    Only some can be guessed: a test runs its own data twice, and a warm-up runs a part of it, or silence.
    """

    def states(earlier: Stream) -> list[Tensors]:
        logs = evaluate(earlier.giving_states())
        shapes = {port: tensor.shape for port, tensor in stream.first.items()}
        return [{port: logs[port][at].reshape(shapes[port]) for port in logs} for at in range(len(earlier.calls))]

    once = states(stream)
    yield "where these same calls end", once[-1]
    for words, slots in parts_of(stream).items():
        yield f"with {words} where these same calls leave it", with_slots(stream.first, once[-1], slots)
    last = once[-1]
    for times in range(2, _REPEATS + 1):
        last = states(replace(stream, first=last))[-1]
        yield f"where {times} runs of these same calls end", last
    for count, state in enumerate(once[:-1][:_MOST_EARLIER_CALLS], 1):
        yield f"where the first {count} of these same calls end", state
    inputs = stream.calls[0]
    silent = inputs | {name: np.zeros_like(tensor) for name, tensor in inputs.items() if tensor.dtype.kind == "f"}
    for count, state in enumerate(states(replace(stream, calls=[silent] * min(len(once), _MOST_EARLIER_CALLS))), 1):
        yield f"where {count} calls on zeros end", state


def _residual(stream: Stream, observed: Tensors) -> Array:
    outputs = evaluate(stream)
    return np.concatenate([(observed[name][: stream.length] - outputs[name]).ravel() for name in stream.per_call])


def _fitted(stream: Stream, observed: Tensors, error: Array) -> Tensors | None:
    """Return the first state that fits the outputs best, or None if none does or none may be fitted.

    It is fitted only where the log holds more than it, or shows the model forgetting it. Otherwise its many unknowns
    would reproduce the outputs of other faults as well.
    """
    ports = [port for port, tensor in stream.first.items() if tensor.dtype.kind == "f"]
    sizes = [stream.first[port].size for port in ports]
    values = sum(observed[name][0].size for name in stream.per_call)
    calls = max(2, -(-(2 * sum(sizes) + _SPARE_VALUES) // values))
    has_died_out = error[-len(error) // 4 :].max() < _DIED_OUT * error.max()
    if not ports or (calls > len(error) and not has_died_out):
        return None
    calls = min(calls, len(error))
    if calls * sum(sizes) > (_MOST_RUNS_IF_DIED_OUT if has_died_out else _MOST_RUNS):
        return None

    def states(flat: Array) -> Tensors:
        parts = zip(ports, np.split(flat, np.cumsum(sizes)[:-1]), strict=True)
        return stream.first | {port: part.reshape(stream.first[port].shape) for port, part in parts}

    def residual(flat: Array) -> Array:
        return _residual(replace(stream.shortened(calls), first=states(flat)), observed)

    start = np.concatenate([stream.first[port].ravel() for port in ports]).astype(np.float64)
    size = max(magnitude(observed[name]) for name in stream.per_call)
    random = np.random.default_rng(0)
    for _ in range(_STARTS):
        best = least_squares(residual, start, _CLOSE_ENOUGH * size, _MOST_STEPS)
        left = np.abs(residual(best)).max()
        if not left < _CLOSE * error.max() or np.abs(best).max() > _PLAUSIBLE_STATE:
            return None
        if left <= _CLOSE_ENOUGH * size:
            break
        start = best + random.normal(0, best.std(), best.shape)
    return states(best)
