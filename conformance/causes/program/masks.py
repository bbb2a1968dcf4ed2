"""A cell that is driven step by step, and has to keep a row's state where that row's features are all zero."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from conformance.causes.change import LIKELIEST, Change
from conformance.causes.effects import Edit, EditCalls, answering, replying
from conformance.causes.registry import Situation, edit
from conformance.reference.layer import Array, Feed, Tensors
from conformance.reference.program import LayerCall, Run

# From one step's features [N, I], to the rows that are computed.
_LIVE_ROWS: dict[str, tuple[str, Callable[[Array], Array]]] = {
    "ignored": ("The mask is ignored: an all-zero step is computed like any other.", lambda x: np.ones(len(x))),
    "any": ("A step is skipped when any feature is zero, not only when all are.", lambda x: np.asarray(x.all(axis=1))),
    "sum": ("A step is skipped when its features sum to zero.", lambda x: x.sum(axis=1) != 0),
    "batch": ("A step is skipped only when it is zero in every row of the batch.", lambda x: np.full(len(x), x.any())),
}


@edit
def masks(situation: Situation) -> Iterator[Change]:
    """Yield the ways to get the mask of all-zero steps wrong."""
    if not situation.repeated or not all(_is_masked(call.feed) for call in situation.calls):
        return

    def change(label: str, summary: str, effect: Edit) -> Change:
        return Change(
            "padding",
            f"mask-{label}",
            (),
            summary,
            "Keep a row's state exactly when all of its features are zero.",
            LIKELIEST,
            nodes=situation.repeated[:1],
            effect=effect,
            unrepairable="the mask is applied outside the recurrent node",
        )

    for label, (summary, live_rows) in _LIVE_ROWS.items():
        yield change(label, summary, EditCalls(partial(_with_rows, live_rows)))
    yield change("zeroes", "An all-zero step sets the state to zero instead of keeping it.", replying(_zeroed))
    if situation.calls[0].layer.cell == "lstm":
        yield change("h-only", "An all-zero step keeps h, but the cell state moves on.", answering(lambda: _c_moves_on))


def _is_masked(feed: Feed) -> bool:
    """Return whether the feed is one step whose all-zero rows, and no others, have length 0."""
    return feed.steps == 1 and feed.lengths is not None and np.array_equal(feed.lengths, feed.X[0].any(axis=1))


def _with_rows(live_rows: Callable[[Array], Array], call: LayerCall) -> LayerCall:
    return call._replace(feed=replace(call.feed, lengths=live_rows(call.feed.X[0])))


def _zeroed(call: LayerCall, outputs: Tensors) -> Tensors:
    return {name: tensor * call.feed.row_lengths[:, None] for name, tensor in outputs.items()}


def _c_moves_on(call: LayerCall) -> Run:
    masked = yield call
    unmasked = yield call._replace(feed=replace(call.feed, lengths=None))
    return masked | {"Y_c": unmasked["Y_c"]}
