"""What a set of data cannot test, so that a clean result is not read as more than it is."""

from collections.abc import Sequence

from conformance.reference.layer import Array
from conformance.reference.program import LayerCall


def blind_spots(calls: Sequence[LayerCall], invisible_kinds: Sequence[str] = ()) -> list[str]:
    """Return a note on what these calls cannot test, if there is anything."""
    spots = _of_calls(calls)
    spots += [f"{kind.replace('-', ' ')} (a mistake there would give the same outputs)" for kind in invisible_kinds]
    if not spots:
        return []
    return [f"These data cannot test: {'; '.join(spots)}."]


def _of_calls(calls: Sequence[LayerCall]) -> list[str]:
    if not calls:
        return []
    spots = []
    if any(call.layer.hidden_size == 1 for call in calls):
        also = ", and some GRU formulas equal" if any(call.layer.cell == "gru" for call in calls) else ""
        spots.append(f"weight layout (a hidden size of 1 makes transposes invisible{also})")
    if all(call.feed.batch == 1 for call in calls):
        spots.append("the order of batch and time in memory (the batch has one row)")
    if all(call.feed.steps == 1 for call in calls):
        is_repeated = len({call.node for call in calls}) < len(calls)
        spots.append("direction (each call has one step)" if is_repeated else "direction (there is one step)")
        spots += _unused_from_zero(calls)
    if any(call.layer.B is not None and not call.layer.B.any() for call in calls):
        spots.append("bias (it is all zero)")
    lengths = [(call.feed.lengths == call.feed.steps).all() for call in calls if call.feed.lengths is not None]
    if lengths and all(lengths):
        spots.append("padding (every row has full length)")
    return spots


def _unused_from_zero(calls: Sequence[LayerCall]) -> list[str]:
    """Return what a single step from a zero state never uses."""
    spots = []
    if all(_is_zero(call.feed.initial_h) for call in calls):
        spots.append("the recurrent weights R (they only ever multiply a zero state)")
    with_cells = [call for call in calls if call.layer.cell == "lstm" and not call.layer.coupled]
    if with_cells and all(_is_zero(call.feed.initial_c) for call in with_cells):
        spots.append("the forget gate (it only ever multiplies a zero cell state)")
    return spots


def _is_zero(state: Array | None) -> bool:
    return state is None or not state.any()
