"""A node's `layout` attribute, ignored."""

from collections.abc import Iterator

from conformance.causes.change import LIKELIEST, Change
from conformance.causes.effects import answering
from conformance.causes.registry import Situation, edit
from conformance.errors import InputError
from conformance.reference.layer import Feed, time_first
from conformance.reference.program import LayerCall, Run


@edit
def layout_ignored(situation: Situation) -> Iterator[Change]:
    if not situation.layout or len(situation.calls) != 1:
        return
    (call,) = situation.calls
    try:
        _as_stored(call.feed).check(call.layer)
    except InputError:
        return
    yield Change(
        "axes",
        "layout-ignored",
        (),
        "The model has layout=1 (batch first), but its tensors are read and written as time first.",
        "Transpose the inputs and outputs around the node, and leave layout at 0.",
        LIKELIEST,
        nodes=(call.node,),
        effect=answering(lambda: _answer),
        combines=True,
        unrepairable="the model's inputs and outputs would have to change their shapes",
    )


def _as_stored(feed: Feed) -> Feed:
    h, c = (None if state is None else state.swapaxes(0, 1) for state in (feed.initial_h, feed.initial_c))
    return Feed(feed.X.swapaxes(0, 1), feed.lengths, h, c)


def _answer(call: LayerCall) -> Run:
    outputs = yield call._replace(feed=_as_stored(call.feed))
    return {name: time_first(name, tensor) for name, tensor in outputs.items()}
