"""Faults of the code around a streaming model, which has to hand each call's states to the next."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial, wraps
from itertools import combinations
from typing import Any

import numpy as np

from conformance.causes.change import LIKELIEST, Change
from conformance.causes.effects import EditProgram
from conformance.causes.registry import Situation, edit
from conformance.reference.comparison import errors
from conformance.reference.layer import Array, Tensors
from conformance.reference.program import Program
from conformance.reference.stream import Slot, Stream, Wrapper, largest_by_call
from conformance.wording import counted

_NOT_IN_THE_MODEL = "the fault is in the code that calls the model, not in the model"
_MOST_LAYER_PAIRS = 15
_MOST_PARTS = 12


def wrapper_fault(label: str, summary: str, remedy: str, node: str | None = None, **fields: Any) -> Change:
    """Return a fault of the code around a stream. `fields` are those of `Stream` that it replaces."""

    def edited(program: Program) -> Program:
        assert isinstance(program, Stream)
        return replace(program, **fields)

    nodes = (node,) if node else ()
    effect = EditProgram(edited)
    return Change(
        "state", label, (), summary, remedy, LIKELIEST, nodes=nodes, effect=effect, unrepairable=_NOT_IN_THE_MODEL
    )


def of_streams(declare: Callable[[Stream, Situation], Iterator[Change]]) -> Callable[[Situation], Iterator[Change]]:
    """Register a function that yields changes for a stream with states. Other programs get none."""

    @wraps(declare)
    def declared(situation: Situation) -> Iterator[Change]:
        if isinstance(situation.program, Stream) and situation.program.first:
            yield from declare(situation.program, situation)

    return edit(declared)


def errors_by_call(stream: Stream, outputs: Tensors, observed: Tensors) -> Array:
    """Return the largest error of each call."""
    logs = [errors(observed[name], outputs[name]) for name in stream.per_call if name in observed]
    return largest_by_call(logs) if logs else np.zeros(0)


def with_slots(states: Tensors, others: Tensors, slots: Sequence[Slot]) -> Tensors:
    """Return `states` with these slots taken from `others`."""
    return _moved(states, others, [(slot, slot) for slot in slots])


def _moved(states: Tensors, others: Tensors, moves: Sequence[tuple[Slot, Slot]]) -> Tensors:
    result = {port: tensor.copy() for port, tensor in states.items()}
    for source, target in moves:
        result[target.port].flat[target.places] = others[source.port].flat[source.places]
    return result


def parts_of(stream: Stream) -> dict[str, list[Slot]]:
    """Return the distinct sets of slots that a wrapper might treat apart from the rest, by what to call them."""
    parts: dict[str, list[Slot]] = {}
    for slot in stream.slots:
        if slot.node:
            parts.setdefault(slot.role, []).append(slot)
    for slot in stream.slots:
        parts.setdefault(f"the input {slot.port}", []).append(slot)
    for slot in stream.slots:
        if slot.node:
            parts.setdefault(f'the state of "{slot.node}"', []).append(slot)
    distinct = {frozenset(stream.slots): ""}
    for words, slots in parts.items():
        distinct.setdefault(frozenset(slots), words)
    return {words: parts[words] for words in list(distinct.values())[1 : 1 + _MOST_PARTS]}


def _first(history: Sequence[Tensors]) -> Tensors:
    return history[0]


def _zeros(history: Sequence[Tensors]) -> Tensors:
    return {port: np.zeros_like(tensor) for port, tensor in history[0].items()}


def _late(history: Sequence[Tensors], calls: int) -> Tensors:
    return history[max(0, len(history) - 1 - calls)]


def _only_once(history: Sequence[Tensors]) -> Tensors:
    return history[min(1, len(history) - 1)]


def _in_part(wrapper: Wrapper, slots: Sequence[Slot], history: Sequence[Tensors]) -> Tensors:
    return with_slots(history[-1], wrapper(history), slots)


@of_streams
def not_handed_on(stream: Stream, situation: Situation) -> Iterator[Change]:
    """Yield states that are fed back never, late or only once."""
    feed = (
        "Pass each call's state outputs as the next call's state inputs. If the wrapper does, the runtime drops them."
    )
    never = "not-carried-between-calls"
    yield wrapper_fault(
        never, "The state is never fed back: every call starts from the first state.", feed, wrapper=_first
    )
    if any(tensor.any() for tensor in stream.first.values()):
        yield wrapper_fault(
            f"{never}.zero", "The state is never fed: every call starts from zeros.", feed, wrapper=_zeros
        )
    copy = "Copy the state after the call that made it, and check any double buffering."
    for calls in (1, 2):
        summary = f"The state is fed back {counted(calls, 'call')} late."
        yield wrapper_fault(f"fed-late.{calls}", summary, copy, wrapper=partial(_late, calls=calls))
    yield wrapper_fault(
        "fed-once", "The state is fed back only once: later calls get the first call's.", feed, wrapper=_only_once
    )
    for number, (words, slots) in enumerate(parts_of(stream).items()):
        part = words if len(words) == 1 else f"part-{number}"
        never_fed = partial(_in_part, _first, slots)
        late = partial(_in_part, partial(_late, calls=1), slots)
        yield wrapper_fault(f"{never}.{part}", f"Of the states, {words} is never fed back.", feed, wrapper=never_fed)
        yield wrapper_fault(f"fed-late.{part}", f"Of the states, {words} is fed back 1 call late.", copy, wrapper=late)


def _exchanged(pairs: Sequence[tuple[Slot, Slot]], history: Sequence[Tensors]) -> Tensors:
    if len(history) == 1:
        return history[0]
    return _moved(history[-1], history[-1], [*pairs, *((second, first) for first, second in pairs)])


def _copied(moves: Sequence[tuple[Slot, Slot]], history: Sequence[Tensors]) -> Tensors:
    return history[0] if len(history) == 1 else _moved(history[-1], history[-1], moves)


@of_streams
def mixed_up(stream: Stream, situation: Situation) -> Iterator[Change]:
    """Yield states that are fed back to the wrong input or layer."""
    remedy = "Pair the state outputs with the state inputs by name, not by position."
    layers: dict[str, dict[str, Slot]] = {}
    for slot in stream.slots:
        if slot.node:
            layers.setdefault(slot.node, {})[slot.role] = slot
    pairs = {}
    for node, slots in layers.items():
        if len(slots) == 2 and _alike(*slots.values()):
            pairs[node] = slots["h"], slots["c"]
    summary = "h and c are swapped when they are fed back."
    if pairs:
        every = list(pairs.values())
        yield wrapper_fault("fed-h-c-swapped", summary, remedy, wrapper=partial(_exchanged, every))
        yield wrapper_fault("fed-h-as-c", "h is fed back as both h and c.", remedy, wrapper=partial(_copied, every))
        backwards = [(c, h) for h, c in every]
        yield wrapper_fault("fed-c-as-h", "c is fed back as both h and c.", remedy, wrapper=partial(_copied, backwards))
    if len(pairs) > 1:
        for number, (node, pair) in enumerate(pairs.items()):
            yield wrapper_fault(f"fed-h-c-swapped.{number}", summary, remedy, node, wrapper=partial(_exchanged, [pair]))

    for number, (one, other) in enumerate(list(combinations(layers, 2))[:_MOST_LAYER_PAIRS]):
        roles = [
            role for role in layers[one] if role in layers[other] and _alike(layers[one][role], layers[other][role])
        ]
        choices = {"states": roles} | {role: [role] for role in roles if len(roles) > 1}
        for words, chosen in choices.items():
            if chosen:
                yield wrapper_fault(
                    f"fed-layers-swapped.{number}.{words}",
                    f'"{one}" and "{other}" are fed each other\'s {words}.',
                    remedy,
                    wrapper=partial(_exchanged, [(layers[one][role], layers[other][role]) for role in chosen]),
                )
    whole = [slot for slot in stream.slots if not slot.node and slot.places.size == stream.first[slot.port].size]
    alike = [pair for pair in combinations(whole, 2) if _alike(*pair)]
    for number, pair in enumerate(alike[:_MOST_LAYER_PAIRS]):
        summary = f"The inputs {pair[0].port} and {pair[1].port} are fed each other's state."
        yield wrapper_fault(f"fed-ports-swapped.{number}", summary, remedy, wrapper=partial(_exchanged, [pair]))


def _alike(one: Slot, other: Slot) -> bool:
    return one.places.size == other.places.size
