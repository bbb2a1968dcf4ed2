"""What a set of data cannot test, so that a clean result is not read as more than it is."""

from collections.abc import Sequence

from conformance.reference.program import LayerCall


def blind_spots(calls: Sequence[LayerCall], invisible_kinds: Sequence[str] = ()) -> list[str]:
    spots = []
    if any(call.layer.hidden_size == 1 for call in calls):
        spots.append("weight layout (a hidden size of 1 makes transposes invisible, and some GRU formulas equal)")
    if all(call.feed.batch == 1 for call in calls):
        spots.append("the order of batch and time in memory (the batch has one row)")
    if all(call.feed.steps == 1 for call in calls):
        spots.append("direction (there is one step)")
        if not any(call.feed.initial_h is not None and call.feed.initial_h.any() for call in calls):
            spots.append("R and the forget gate (one step from a zero state never uses them)")
    if any(call.layer.B is not None and not call.layer.B.any() for call in calls):
        spots.append("bias (it is all zero)")
    if any(call.feed.lengths is not None and (call.feed.lengths == call.feed.steps).all() for call in calls):
        spots.append("padding (every row has full length)")
    spots += [f"{kind.replace('-', ' ')} (another reading fits as well)" for kind in invisible_kinds]
    return [f"These data cannot test: {'; '.join(spots)}."] if spots else []
