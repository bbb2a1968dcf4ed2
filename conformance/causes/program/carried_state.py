"""State that goes astray between the calls of one layer: in a loop, a stream or a cell driven step by step."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from conformance.causes.change import LIKELIEST, Change
from conformance.causes.effects import Answer, EditCalls, answering, replying
from conformance.causes.registry import Situation, edit
from conformance.reference.layer import Array, Feed, Tensors
from conformance.reference.program import LayerCall, Run
from conformance.reference.stream import Stream

_BETWEEN_CALLS = "a model cannot keep or lose a state between its calls; that is up to whoever calls it"
HAndC = tuple[Array | None, Array | None]


def _states(feed: Feed) -> HAndC:
    return feed.initial_h, feed.initial_c


def _starting_from(call: LayerCall, states: HAndC) -> LayerCall:
    return call._replace(feed=replace(call.feed, initial_h=states[0], initial_c=states[1]))


@edit
def not_carried(situation: Situation) -> Iterator[Change]:
    """Yield a loop whose every call starts from the first state.

    From a first state of zeros, that is the ignored initial state of a single call, and is left to that setting.
    """
    if isinstance(situation.program, Stream):  # its wrapper's faults say the same, for every state that it has
        return
    first = {node: calls[0].feed for node, calls in situation.by_node.items()}
    starts = [first[node].initial_h for node in situation.repeated]
    if not any(state is not None and state.any() for state in starts):
        return

    def afresh(call: LayerCall) -> LayerCall:
        start = first.get(call.node, call.feed)
        return _starting_from(call, _states(start)) if start.batch == call.feed.batch else call

    yield Change(
        "state",
        "not-carried-between-calls",
        (),
        "The state is not carried from call to call: every call starts from the state that the first was given.",
        "Feed each final state into the next call.",
        LIKELIEST,
        nodes=situation.repeated[:1],
        effect=EditCalls(afresh),
        unrepairable=_BETWEEN_CALLS,
    )


def _sum(given: HAndC, last: HAndC) -> HAndC:
    h, c = (old if fed is None or old is None else fed + old for fed, old in zip(given, last, strict=True))
    return h, c


# From the state that a call is given and the one that the session remembers, to the one that it starts from.
ChooseStart = Callable[[HAndC, HAndC], HAndC]
_KEPT: dict[str, tuple[str, ChooseStart]] = {
    "kept": ("State is kept between calls: each later call starts where the last one ended.", lambda _, last: last),
    "kept-when-given": (
        "A given state counts only in the first call: later ones go on from the last.",
        lambda given, last: given if given[0] is None else last,
    ),
    "kept-when-omitted": (
        "An omitted state is not zeros: the call starts where the last one ended.",
        lambda given, last: last if given[0] is None else given,
    ),
    "added": ("State is kept between calls, and added to the state that is given.", _sum),
}


@edit
def kept_between_calls(situation: Situation) -> Iterator[Change]:
    """Yield the ways in which a session keeps a state between its calls.

    They are offered where it is called both with and without a state. With one kind alone, they are one fault.
    """
    if not situation.repeated:
        return
    calls = situation.by_node[situation.repeated[0]]
    if len({call.feed.initial_h is None for call in calls}) < 2:
        return
    change = partial(
        Change,
        "state",
        settings=(),
        remedy="Start every call from the state that it is given.",
        rarity=LIKELIEST,
        nodes=situation.repeated[:1],
        unrepairable=_BETWEEN_CALLS,
    )
    for label, (summary, choose) in _KEPT.items():
        yield change(label, summary=summary, effect=answering(partial(_remembering, choose, keeps_first=False)))
    yield change(
        "cached",
        summary="The first call's initial state is cached, and used for every later call.",
        effect=answering(partial(_remembering, lambda _, first: first, keeps_first=True)),
    )


def _remembering(choose: ChooseStart, keeps_first: bool) -> Answer:
    remembered: dict[tuple[str, int, bool], HAndC] = {}

    def answer(call: LayerCall) -> Run:
        # A model that takes a state and one that does not are two sessions.
        session = call.node, call.feed.batch, call.feed.initial_h is None
        states = _states(call.feed)
        if session in remembered:
            states = choose(states, remembered[session])
        outputs = yield _starting_from(call, states)
        remembered[session] = states if keeps_first else (outputs["Y_h"], outputs.get("Y_c"))
        return outputs

    return answer


@edit
def single_steps(situation: Situation) -> Iterator[Change]:
    """Yield the faults of a cell that is driven step by step: a stale state, and one packed in another order."""
    calls = situation.calls
    if not calls or any(call.feed.steps != 1 or call.feed.initial_h is None for call in calls):
        return
    nodes = situation.repeated[:1] or (calls[0].node,)
    change = partial(Change, "state", settings=(), rarity=LIKELIEST, nodes=nodes, unrepairable=_BETWEEN_CALLS)
    # In a single call, this is a final state that is the initial one. In a log without states, it is none fed back.
    is_hidden = isinstance(situation.program, Stream) and not situation.program.shows_states
    if situation.repeated and not is_hidden:
        yield change(
            "stale",
            summary="The state that is read back is the one from before the step.",
            remedy="Copy the state from the device after the step.",
            effect=replying(_stale),
        )
    if not all(_has_pair(call.feed) for call in calls):
        return
    for is_packed in (False, True):
        yield change(
            "packed-axes",
            summary="The state is read and written with its batch axis and its h/c axis in the other order.",
            remedy="Transpose between [batch, states, hidden] and [states, batch, hidden]; a reshape does not do that.",
            effect=answering(partial(_reshaping, is_packed)),
        )


def _has_pair(feed: Feed) -> bool:
    h, c = _states(feed)
    return h is not None and c is not None and h.shape == c.shape and len(h) == 1


def _stale(call: LayerCall, outputs: Tensors) -> Tensors:
    before = zip(("Y_h", "Y_c"), _states(call.feed), strict=True)
    return outputs | {name: state for name, state in before if state is not None}


def _reshaping(is_packed: bool) -> Answer:
    def as_if_packed(state: Array) -> Array:
        return state.reshape(state.shape[1], 2, -1).swapaxes(0, 1)

    def as_if_apart(state: Array) -> Array:
        return state.swapaxes(0, 1).reshape(state.shape)

    read, write = (as_if_apart, as_if_packed) if is_packed else (as_if_packed, as_if_apart)

    def answer(call: LayerCall) -> Run:
        h, c = read(np.concatenate([state for state in _states(call.feed) if state is not None]))
        outputs = yield _starting_from(call, (h[None], c[None]))
        h, c = write(np.concatenate([outputs["Y_h"], outputs["Y_c"]]))
        return outputs | {"Y_h": h[None], "Y_c": c[None]}

    return answer
