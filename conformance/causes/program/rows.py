"""A port that takes the rows of a batch one after another, and forgets to reset its state between them."""

from collections.abc import Iterator

import numpy as np

from conformance.causes.change import RAREST, Change
from conformance.causes.effects import answering
from conformance.causes.registry import Situation, edit
from conformance.reference.layer import Feed
from conformance.reference.program import LayerCall, Run

_MOST_ROWS = 64  # each is a call of its own


@edit
def not_reset_between_rows(situation: Situation) -> Iterator[Change]:
    calls = situation.calls
    if calls and not situation.repeated and all(1 < call.feed.batch <= _MOST_ROWS for call in calls):
        yield Change(
            "state",
            "carried-across-rows",
            (),
            "The state is not reset between sequences: each row of the batch starts where the row before it ended.",
            "Start each sequence from the initial state.",
            RAREST,
            nodes=tuple(situation.by_node),
            effect=answering(lambda: _row_after_row),
            unrepairable="the rows of a batch are independent in ONNX",
        )


def _row_after_row(call: LayerCall) -> Run:
    feed, replies = call.feed, []
    h, c = (None if state is None else state[:, :1] for state in (feed.initial_h, feed.initial_c))
    for row in range(feed.batch):
        lengths = None if feed.lengths is None else feed.lengths[row : row + 1]
        replies.append((yield call._replace(feed=Feed(feed.X[:, row : row + 1], lengths, h, c))))
        h, c = replies[-1]["Y_h"], replies[-1].get("Y_c")
    return {name: np.concatenate([reply[name] for reply in replies], axis=-2) for name in replies[0]}
