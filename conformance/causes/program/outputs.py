"""Outputs that are swapped, or taken from the wrong tensor or row."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import combinations

import numpy as np

from conformance.causes.change import RAREST, Change
from conformance.causes.effects import Edit, EditCalls, EditOutputs, replying
from conformance.causes.registry import Situation, edit
from conformance.reference.layer import Array, Tensors
from conformance.reference.program import LayerCall

_MOST_SWAPPED = 8  # wrong outputs among which every pair is tried


def _change(label: str, summary: str, effect: Edit, node: str | None = None) -> Change:
    return Change(
        "wiring",
        label,
        (),
        summary,
        "Return or save the same tensor under each name on both sides.",
        RAREST,
        nodes=(node,) if node else (),
        effect=effect,
        unrepairable="the layer computes the right values, so fix the code that returns or saves them",
    )


def _at(node: str, change: Callable[[Tensors], Tensors]) -> Edit:
    return replying(lambda call, outputs: outputs | change(outputs) if call.node == node else outputs)


@edit
def swapped(situation: Situation) -> Iterator[Change]:
    """Yield each pair of wrong outputs, swapped."""
    for first, second in combinations(situation.wrong[:_MOST_SWAPPED], 2):
        if situation.observed[first].shape == situation.declared[second].shape:
            summary = f"The outputs {first} and {second} are swapped."
            yield _change("outputs-swapped", summary, EditOutputs(partial(_swap, first, second)))


def _swap(first: str, second: str, outputs: Tensors) -> Tensors:
    return outputs | {first: outputs[second], second: outputs[first]}


@edit
def wrong_tensor(situation: Situation) -> Iterator[Change]:
    """Yield outputs that are taken from another of the last layer's tensors, or activated once more."""
    if not situation.calls:
        return
    node, layer, feed = situation.calls[-1]
    if layer.cell == "lstm" and layer.projection is None:
        yield _change("c-for-h", "The final c is given in place of h.", _at(node, lambda o: {"Y_h": o["Y_c"]}), node)
        yield _change("h-for-c", "The final h is given in place of c.", _at(node, lambda o: {"Y_c": o["Y_h"]}), node)
    if feed.steps > 1:
        every_step = _at(node, lambda o: {"Y": np.broadcast_to(o["Y_h"], o["Y"].shape)})
        change = _change("final-state-for-y", "The final state is used in place of Y.", every_step, node)
        yield change.but(mimics="direction", decided_by="saving Y at every step")
    if feed.steps > 1 and layer.activations_of(0)[-1].name in ("Tanh", "Sigmoid"):
        function = layer.activations_of(0)[-1]
        again = _at(node, lambda o: {name: function(o[name]) for name in ("Y", "Y_h")})
        only_y = _at(node, lambda o: {"Y": function(o["Y"])})
        for effect in (again, only_y):
            change = _change("twice.outputs", f"{function} is applied once more, to the layer's output.", effect, node)
            yield change.but(kind="activation", remedy="Apply nothing after the layer: its activation is built in.")


@edit
def one_row_for_all(situation: Situation) -> Iterator[Change]:
    """Yield a batch in which every row repeats one row's outputs or inputs."""
    if not situation.calls or situation.calls[0].feed.batch < 2:
        return
    remedy = "Advance the pointer or index by one row's stride for each row of the batch."
    top, (lowest, _, feed) = situation.calls[-1].node, situation.calls[0]
    differs_otherwise = feed.initial_h is not None or feed.lengths is not None
    for name, row in (("first", 0), ("last", -1)):
        label, summary = f"{name}-row-for-all", f"Every row of the batch repeats the {name} row's outputs."
        yield _change(label, summary, replying(partial(_rows_repeated, row)), top).but(remedy=remedy)
        if differs_otherwise:
            summary = f"Every row of the batch reads the {name} row's inputs."
            effect = EditCalls(partial(_inputs_repeated, lowest, row))
            yield _change(label, summary, effect, lowest).but(remedy=remedy)


def _repeated(tensor: Array, row: int) -> Array:
    return np.broadcast_to(tensor[..., [row], :], tensor.shape)


def _rows_repeated(row: int, call: LayerCall, outputs: Tensors) -> Tensors:
    return {name: _repeated(tensor, row) for name, tensor in outputs.items()}


def _inputs_repeated(node: str, row: int, call: LayerCall) -> LayerCall:
    if call.node != node:
        return call
    return call._replace(feed=replace(call.feed, X=_repeated(call.feed.X, row)))


_MERGES: dict[str, Callable[[Array], Array]] = {
    "mean": lambda Y: Y.mean(axis=1, keepdims=True),
    "product": lambda Y: Y.prod(axis=1, keepdims=True),
    "forward one": lambda Y: Y[:, :1],
    "backward one": lambda Y: Y[:, 1:],
}


@edit
def summed_by_the_graph(situation: Situation) -> Iterator[Change]:
    """Yield other merges of the two directions, for a graph that adds them.

    Half of another merge in each direction gives that merge, if and only if the graph adds the two.
    """
    if "Y" in situation.observed and situation.observed["Y"].ndim == 4:
        return
    for node, calls in situation.by_node.items():
        if calls[0].layer.directions == 1:
            continue
        for name, merge in _MERGES.items():
            yield Change(
                "direction",
                f"sum-as-{name.split()[0]}",
                (),
                f"The model adds the two directions, but the outputs come from taking the {name}.",
                "Merge the directions in the same way on both sides.",
                RAREST,
                nodes=(node,),
                effect=_at(node, partial(_halves, merge)),
                unrepairable="the directions are merged outside the recurrent node",
            )


def _halves(merge: Callable[[Array], Array], outputs: Tensors) -> Tensors:
    return {"Y": np.broadcast_to(merge(outputs["Y"]) / 2, outputs["Y"].shape)}
