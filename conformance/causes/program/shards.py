"""A batch that is split over several calls, and gathered wrongly."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import permutations

import numpy as np

from conformance.causes.change import LIKELIEST, Change
from conformance.causes.effects import EditOutputs
from conformance.causes.registry import Situation, edit
from conformance.reference.layer import Array, Tensors

_MOST_REORDERED = 4  # beyond this many shards, only the reversed order is tried
_BATCH = -2  # the axis
_SCOPES = {"Outputs and states": ("Y", "Y_h", "Y_c"), "The states": ("Y_h", "Y_c"), "The outputs": ("Y",)}

Gather = Callable[[list[Array]], Array]


@edit
def gathered_wrongly(situation: Situation) -> Iterator[Change]:
    """Yield the ways to join a batch's shards wrongly."""
    if not situation.repeated or "Y" not in situation.declared:
        return
    sizes = [call.feed.batch for call in situation.by_node[situation.repeated[0]]]
    if any(tensor.ndim < 3 or tensor.shape[_BATCH] != sum(sizes) for tensor in situation.declared.values()):
        return
    for subject, names in _SCOPES.items():
        for label, words, gather in _gathers(sizes):
            yield Change(
                "state",
                label,
                (),
                f"{subject} {words}.",
                "Join every shard on the batch axis, in the order of the split.",
                LIKELIEST,
                effect=EditOutputs(partial(_regathered, gather, names, sizes)),
                unrepairable="the shards are gathered outside the model",
                topic="shard",
            )


def _regathered(gather: Gather, names: tuple[str, ...], sizes: list[int], outputs: Tensors) -> Tensors:
    ends = np.cumsum(sizes)[:-1]
    return outputs | {name: gather(np.split(outputs[name], ends, _BATCH)) for name in names if name in outputs}


def _gathers(sizes: list[int]) -> Iterator[tuple[str, str, Gather]]:
    yield "wrong-axis", "are joined on the wrong axis: the shards' buffers follow each other whole", _end_to_end
    if len(set(sizes)) == 1:
        for axis, name in ((0, "first"), (-1, "hidden")):
            words = f"are joined on the wrong axis: the {name} one, not the batch"
            yield "wrong-axis", words, partial(np.concatenate, axis=axis)
    usual = tuple(range(len(sizes)))
    orders = list(permutations(usual))[1:] if len(sizes) <= _MOST_REORDERED else [usual[::-1]]
    for order in orders:
        yield "out-of-order", f"have their shards out of order: {list(order)}", partial(_in_order, order)
    for shard in usual:
        words = f"hold only one device's part of the batch: shard {shard}"
        yield "one-share", words, partial(_in_order, (shard,))
        yield "one-share", f"{words}, repeated", partial(_repeated, shard)
        yield "one-share", f"{words}, among zeros", partial(_among_zeros, shard, sum(sizes[:shard]))
        if shard:
            yield "one-share", f"{words}, then zeros", partial(_among_zeros, shard, 0)


def _end_to_end(pieces: list[Array]) -> Array:
    return np.concatenate([piece.ravel() for piece in pieces]).reshape(np.concatenate(pieces, _BATCH).shape)


def _in_order(order: tuple[int, ...], pieces: list[Array]) -> Array:
    return np.concatenate([pieces[at] for at in order], _BATCH)


def _repeated(shard: int, pieces: list[Array]) -> Array:
    rows = sum(piece.shape[_BATCH] for piece in pieces)
    return pieces[shard].take(np.arange(rows), axis=_BATCH, mode="wrap")


def _among_zeros(shard: int, start: int, pieces: list[Array]) -> Array:
    whole = np.zeros_like(np.concatenate(pieces, _BATCH))
    whole[..., start : start + pieces[shard].shape[_BATCH], :] = pieces[shard]
    return whole
