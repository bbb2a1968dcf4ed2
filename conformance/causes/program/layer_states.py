"""States that go to, or come from, the wrong layer of a stack."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from conformance.causes.change import RAREST, Change
from conformance.causes.effects import Edit, EditCalls, EditOutputs
from conformance.causes.registry import Situation, edit
from conformance.reference.layer import Array, Tensors
from conformance.reference.program import LayerCall


def _misorders(layers: int, directions: int) -> Iterator[tuple[str, str, Array]]:
    """Yield each mistake's label and words, with the slots of [layers x directions, N, H] that are then taken."""
    slots = np.arange(layers * directions).reshape(layers, directions)
    yield "first-layer", "is the first layer's", slots[[0] * layers]
    yield "last-layer", "is the last layer's", slots[[-1] * layers]
    yield "layers-reversed", "is taken with the layers in reversed order", slots[::-1]
    if directions == 2:
        yield "directions-outermost", "is taken from [directions, layers]", slots.reshape(directions, layers).T
        yield "layers-outermost", "is stored as [directions, layers]", slots.T


def _change(label: str, summary: str, effect: Edit) -> Change:
    return Change(
        "state",
        label,
        (),
        summary,
        "Give each layer its own slice of the state: layer k has the slots from k x directions on.",
        RAREST,
        effect=effect,
        unrepairable="the states are handed out and collected outside the recurrent nodes",
    )


@edit
def states_of_other_layers(situation: Situation) -> Iterator[Change]:
    calls = situation.calls
    shapes = {(call.layer.cell, call.layer.directions, call.feed.batch, call.layer.output_size) for call in calls}
    if len(calls) < 2 or situation.repeated or len(shapes) > 1:
        return
    _, directions, batch, size = shapes.pop()
    given = [name for name in ("initial_h", "initial_c") if all(getattr(c.feed, name) is not None for c in calls)]
    finals = [n for n in situation.wrong if situation.declared[n].shape == (len(calls) * directions, batch, size)]
    for label, words, slots in _misorders(len(calls), directions):
        if finals:
            effect = EditOutputs(partial(_collected, finals, slots.ravel()))
            yield _change(f"final-{label}", f"Each layer's final state {words}.", effect)
        scopes = {"": given} | {f".{name[-1]}": [name] for name in given if len(given) > 1}
        for scope, names in scopes.items():
            if any(getattr(call.feed, name).any() for call in calls for name in names):
                summary = f"Each layer's initial {scope[1:] or 'state'} {words}."
                handed = EditCalls(partial(_handed, _handed_out(situation, names, slots)))
                yield _change(f"initial-{label}{scope}", summary, handed)


def _collected(names: list[str], slots: Array, outputs: Tensors) -> Tensors:
    return outputs | {name: outputs[name][slots] for name in names}


def _handed_out(situation: Situation, names: list[str], slots: Array) -> dict[str, Tensors]:
    states: dict[str, Tensors] = {call.node: {} for call in situation.calls}
    for name in names:
        stacked = np.concatenate([getattr(call.feed, name) for call in situation.calls])[slots.ravel()]
        for of_node, state in zip(states.values(), np.split(stacked, len(states)), strict=True):
            of_node[name] = state
    return states


def _handed(states: dict[str, Tensors], call: LayerCall) -> LayerCall:
    return call._replace(feed=replace(call.feed, **states.get(call.node, {})))
