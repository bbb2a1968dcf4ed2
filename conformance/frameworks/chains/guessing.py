"""The chains that a file's weights could make, where it does not say."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations, islice, product
from typing import NamedTuple

import numpy as np

from conformance.frameworks.chains.chain import Links, input_width, is_bare
from conformance.frameworks.chains.links import (
    FUNCTIONS,
    UNIT_LENGTH,
    ChainLink,
    Dense,
    Embedding,
    Function,
    Recurrent,
    Reduction,
    SkipEnd,
    SkipStart,
)
from conformance.frameworks.chains.parts import ModelParts, plain_link
from conformance.reference.activations import Activation
from conformance.reference.layer import Array

_MOST_WALKS = 5000  # square layers can stand in any order, so their orders grow factorially
_MOST_FREE_CHOICES = 2  # with more hidden dense layers than this, all are taken to have one activation
_NEARLY = 1e-2  # of a sum or a length that should be 1: printed or half-precision values are this far off

_NAMED = {name: Function(function, name=name) for name, function in FUNCTIONS.items()}
_NAMED["leaky_relu"] = Function(Activation("LeakyRelu"), name="leaky_relu")
_AFTER_DENSE = ("relu", "tanh", "sigmoid", "leaky_relu", "gelu", "elu", "silu")
_AFTER_RECURRENT = ("relu", "tanh")
_REDUCTIONS = [Reduction(name=name) for name in ("final state", "last step", "mean over time", "maximum over time")]
_SKIPS = {name: (SkipStart(name=name), SkipEnd(name=name)) for name in ("the input", "the recurrent layers' input")}


class _Ending(NamedTuple):
    """What may follow a chain's last dense layer."""

    functions: tuple[str, ...]
    could_give: Callable[[Array], object]  # these outputs
    is_telling: bool = False  # no other ending is likely to give such outputs


def _rows_sum_to_one(y: Array) -> bool:
    return y.shape[-1] > 1 and y.min() >= 0 and np.allclose(y.sum(axis=-1), 1, atol=_NEARLY)


def _rows_have_unit_length(y: Array) -> bool:
    lengths = np.linalg.norm(y, axis=-1)
    return y.shape[-1] > 1 and bool(y.any()) and np.allclose(lengths[lengths > 0], 1, atol=_NEARLY)


_ENDINGS = (
    _Ending(("softmax",), _rows_sum_to_one, is_telling=True),
    _Ending(("log_softmax",), lambda y: y.max() <= 0 and _rows_sum_to_one(np.exp(y)), is_telling=True),
    _Ending(("relu", UNIT_LENGTH), lambda y: y.min() == 0 and _rows_have_unit_length(y), is_telling=True),
    _Ending((UNIT_LENGTH,), _rows_have_unit_length, is_telling=True),
    _Ending(("relu",), lambda y: y.min() == 0, is_telling=True),
    _Ending((), lambda y: True),
    _Ending(("sigmoid",), lambda y: y.min() >= 0 and y.max() <= 1),
    _Ending(("tanh",), lambda y: y.min() >= -1 and y.max() <= 1),
    _Ending(("softplus",), lambda y: y.min() >= 0),
)


def orders(parts: ModelParts, keys: Sequence[str]) -> list[Links]:
    """Return every way in which the sizes let all the stacks, and any plain layers, feed each other.

    The recurrent layers alone come first; then the longer, and those nearer to the order of the file's `keys`.
    """
    blocks: list[Links] = [*parts.stacks]
    for layer in parts.plain:
        if not layer.is_embedding:
            blocks.append((plain_link(layer, as_embedding=False),))
        if layer.bias is None:
            blocks.append((plain_link(layer, as_embedding=True),))
    place = {key: at for at, key in enumerate(keys)}
    blocks.sort(key=lambda block: place[block[0].keys[0]])

    def merit(order: Links) -> tuple[bool, int, int]:
        exchanged = sum(place[a.keys[0]] > place[b.keys[0]] for a, b in combinations(order, 2))
        return not is_bare(order), -len(order), exchanged

    walks = islice(_walks((), blocks), _MOST_WALKS)
    return sorted((walk for walk in walks if set(parts.recurrent) <= set(walk)), key=merit)


def _walks(start: Links, blocks: list[Links]) -> Iterator[Links]:
    for block in blocks:
        if start and (isinstance(block[0], Embedding) or _width_after(start[-1]) != input_width(block)):
            continue
        yield start + block
        # One matrix may be offered both as a dense layer and as an embedding.
        yield from _walks(start + block, [other for other in blocks if other[0].name != block[0].name])


def _width_after(link: ChainLink) -> int:
    if isinstance(link, Recurrent):
        return link.width
    assert isinstance(link, Dense | Embedding)
    return int(link.matrix.shape[1])


def with_heads(order: Links) -> Iterator[Links]:
    """Yield the order as it is, and with time reduced after the last recurrent layer, where a head follows.

    Where no layer follows, a division by the length is offered as the head.
    """
    yield order
    end = max(at for at, link in enumerate(order) if isinstance(link, Recurrent)) + 1
    if end == len(order):
        order = (*order, _NAMED[UNIT_LENGTH])
        yield order
    for reduction in _REDUCTIONS:
        yield (*order[:end], reduction, *order[end:])


def could_give(order: Links, observed: Array | None) -> bool:
    """Return whether one of `with_heads` could have given this Y. None stands for states alone, which show no head."""
    if observed is None:
        return isinstance(order[-1], Recurrent)
    return order[-1] is not _NAMED[UNIT_LENGTH] or _rows_have_unit_length(observed)


def completions(order: Links, observed: Array | None, skips: bool | None) -> Iterator[Links]:
    """Yield the order with each usual choice of activations and skip connection. `skips` is what the file says."""
    if is_bare(order):
        yield order
        return
    choices = [_functions_after(order, at, observed) for at in range(len(order))]
    hidden = [at for at, link in enumerate(order[:-1]) if isinstance(link, Dense)]
    tied = hidden[1:] if len(hidden) > _MOST_FREE_CHOICES else []
    for at in tied:
        choices[at] = [()]
    for chosen in map(list, product(*choices)):
        for at in tied:
            chosen[at] = chosen[hidden[0]]
        links: Links = ()
        for link, functions in zip(order, chosen, strict=True):
            links += (link, *(_NAMED[name] for name in functions))
        if skips:
            keep, add = _SKIPS["the input"]
            yield (keep, *links, replace(add, is_stated=True))
        else:
            yield links
        if skips is None:
            yield from _with_skips(links)


def telling_ending(observed: Array | None) -> Links:
    """Return the functions that these outputs have evidently come from, such as a softmax. Most show none."""
    likeliest = _endings(observed)[0]
    return tuple(_NAMED[name] for name in likeliest.functions if likeliest.is_telling)


def _functions_after(order: Links, at: int, observed: Array | None) -> list[tuple[str, ...]]:
    link, following = order[at], order[at + 1 : at + 2]
    if isinstance(link, Dense) and not following:
        return [ending.functions for ending in _endings(observed)]
    if isinstance(link, Dense):
        return [(), *((name,) for name in _AFTER_DENSE)]
    if isinstance(link, Recurrent | Reduction) and following and isinstance(following[0], Dense | Function):
        return [(), *((name,) for name in _AFTER_RECURRENT)]
    return [()]


def _endings(observed: Array | None) -> list[_Ending]:
    if observed is None or not observed.size or not np.isfinite(observed).all():
        return [ending for ending in _ENDINGS if not ending.functions]
    return [ending for ending in _ENDINGS if ending.could_give(observed)]


def _with_skips(links: Links) -> Iterator[Links]:
    keep, add = _SKIPS["the input"]
    if not isinstance(links[0], Embedding):
        yield (keep, *links, add)
    places = [at for at, link in enumerate(links) if isinstance(link, Recurrent)]
    first, end = places[0], places[-1] + 1
    is_final_state = end < len(links) and links[end] is _REDUCTIONS[0]
    if input_width(links[first:]) == _width_after(links[end - 1]) and not is_final_state:
        keep, add = _SKIPS["the recurrent layers' input"]
        yield (*links[:first], keep, *links[first:end], add, *links[end:])
