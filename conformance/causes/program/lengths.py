"""Lengths that the other side applies, and that the model lacks."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import permutations

import numpy as np

from conformance.causes.change import LIKELIEST, RAREST, Change
from conformance.causes.effects import EditCalls
from conformance.causes.registry import Situation, edit
from conformance.reference.layer import Array
from conformance.reference.program import LayerCall
from conformance.wording import listed

_MOST_GUESSES = 4


@edit
def lengths_applied(situation: Situation) -> Iterator[Change]:
    """Yield lengths at which the other side may stop each row. The padding shows what they are."""
    if not situation.calls or situation.calls[0].feed.lengths is not None:
        return
    node, _, feed = situation.calls[0]
    if feed.steps < 2:
        return
    # Zero inputs are left to the settings, which have them as skipped steps.
    skipped = _lengths_before(np.zeros(feed.X.shape[2]), feed.X)
    guesses: dict[tuple[int, ...], bool] = {}  # and whether to look for further faults on top
    tensors = [(output, True) for output in situation.observed.values()]
    for tensor, is_output in [*tensors, (feed.X, False)]:
        for lengths in _padded_lengths(tensor, feed.steps, feed.batch):
            if 0 < lengths.min() < feed.steps and not np.array_equal(lengths, skipped):
                guesses.setdefault(tuple(lengths.tolist()), is_output and not guesses)
    for guess, is_likeliest in list(guesses.items())[:_MOST_GUESSES]:
        change = Change(
            "padding",
            "lengths-applied",
            (),
            "The model has no sequence_lens and runs through the padding, but the outputs come from stopping each row "
            f"at its length ({listed(list(map(str, guess)), 8)}).",
            "Give the model the lengths: keep pack_padded_sequence in the exported code, or feed sequence_lens.",
            LIKELIEST,
            nodes=(node,),
            effect=EditCalls(partial(_given_lengths, lengths=np.array(guess), steps=feed.steps)),
            combines=is_likeliest,
            unrepairable="the model has no input for the lengths",
        )
        if len(set(guess)) == 1 and not is_likeliest:  # as when every row ends in one token, which is no padding
            change = change.but(rarity=RAREST, mimics="state", decided_by="rows of different lengths")
        yield change


def _padded_lengths(tensor: Array, T: int, N: int) -> Iterator[Array]:
    """Yield where the rows turn to zeros or to one repeated vector, for all axes that could be time and batch."""
    if not tensor.size:
        return
    for time, batch in permutations(range(tensor.ndim), 2):
        if (tensor.shape[time], tensor.shape[batch]) == (T, N):
            vectors = np.moveaxis(tensor, (time, batch), (0, 1)).reshape(T, N, -1)
            yield _lengths_before(np.zeros(vectors.shape[2]), vectors)
            ends = vectors[-2:].reshape(-1, vectors.shape[2])
            distinct, counts = np.unique(ends, axis=0, return_counts=True)
            if counts.max() > 1:
                yield _lengths_before(distinct[counts.argmax()], vectors)


def _lengths_before(padding: Array, vectors: Array) -> Array:
    is_live = (vectors != padding).any(axis=2)
    return np.asarray((is_live * np.arange(1, len(vectors) + 1)[:, None]).max(axis=0, initial=0))


def _given_lengths(call: LayerCall, lengths: Array, steps: int) -> LayerCall:
    fits = call.feed.lengths is None and (call.feed.steps, call.feed.batch) == (steps, len(lengths))
    return call._replace(feed=replace(call.feed, lengths=lengths)) if fits else call
