"""Anything that calls recurrent layers: one layer, a stack, a stream of chunks, a whole ONNX graph.

A program is a generator. It yields each call, is sent that call's outputs, and returns its own outputs. Whoever
drives it decides which convention each call is computed with.
"""

from collections.abc import Callable, Generator, Mapping, Sequence
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from conformance.reference.arithmetic import EXACT, Arithmetic
from conformance.reference.convention import AS_DECLARED, Conventions
from conformance.reference.forward import run
from conformance.reference.layer import Array, Feed, Layer, Tensors
from conformance.reference.variation import Variation, in_force


class LayerCall(NamedTuple):
    """One call of a recurrent node."""

    node: str
    layer: Layer
    feed: Feed


Run = Generator[LayerCall, Tensors, Tensors]
Program = Callable[[], Run]


@runtime_checkable
class WithInputs(Protocol):
    """A program that can be run on other inputs."""

    def with_inputs(self, change: Callable[[Array], Array]) -> Program: ...


def drive(running: Run, compute: Callable[[LayerCall], Tensors]) -> Tensors:
    """Run a program to its end, answer each call with `compute`, and return its outputs."""
    try:
        call = next(running)
        while True:
            call = running.send(compute(call))
    except StopIteration as finished:
        outputs: Tensors = finished.value
        return outputs


def evaluate(
    program: Program, conventions: Mapping[str, Conventions] | None = None, arithmetic: Arithmetic = EXACT
) -> Tensors:
    """Return a program's outputs. Nodes that `conventions` does not name are computed as declared."""
    chosen = conventions or {}

    def compute(call: LayerCall) -> Tensors:
        return run(call.layer, call.feed, chosen.get(call.node, AS_DECLARED), arithmetic=arithmetic)

    with in_force(Variation(arithmetic=arithmetic)):
        return drive(program(), compute)


def single(call: LayerCall) -> Run:
    """Run the program that is this one call."""
    return (yield call)


def stack(layers: Sequence[Layer], feed: Feed, names: Sequence[str] = ()) -> Run:
    """Run layers one above another, as torch does: states are [layers * directions, N, H], and Y is the top's."""
    X, first = feed.X, 0
    results: list[Tensors] = []
    for depth, layer in enumerate(layers):
        slots = slice(first, first + layer.directions)
        first = slots.stop
        h, c = (None if state is None else state[slots] for state in (feed.initial_h, feed.initial_c))
        name = names[depth] if names else f"layer {depth}"
        results.append((yield LayerCall(name, layer, Feed(X, feed.lengths, h, c))))
        X = joined_directions(results[-1]["Y"])
    states = {name: np.concatenate([result[name] for result in results]) for name in results[0] if name != "Y"}
    return {"Y": results[-1]["Y"], **states}


def run_stack(layers: Sequence[Layer], feed: Feed) -> Tensors:
    return evaluate(lambda: stack(layers, feed))


def joined_directions(Y: Array) -> Array:
    """Return [T, D, N, H] as [T, N, D * H]."""
    T, D, N, H = Y.shape
    return Y.swapaxes(1, 2).reshape(T, N, D * H)
