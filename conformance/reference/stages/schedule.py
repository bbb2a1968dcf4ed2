"""One direction's loop as index tables: what each step reads, and which step each output shows.

States are kept in a stack: slot 0 is zeros, slot 1 the initial state, and slot 2 + s the result of step s.
"""

from typing import NamedTuple

import numpy as np

from conformance.reference.convention import Stepping
from conformance.reference.layer import Array, Feed

ZERO, INITIAL, FIRST = 0, 1, 2


class Schedule(NamedTuple):
    """The index tables of one direction's loop."""

    reads: Array  # [T, N] the time index of the input of step s
    starts_from: Array  # [T, N] the slot of the state before step s
    shows: Array  # [T, N] the slot that Y holds at time t
    final: Array  # [N] the slot of the final state
    shown_at: Array  # [T, N] the time index at which Y holds the result of step s, or -1
    c_starts_from: Array  # as `starts_from` and `final`, for the cell state
    c_final: Array


def schedule(feed: Feed, declared_backward: bool, stepping: Stepping) -> Schedule:
    """Return the tables for one direction that steps in this way."""
    T, N = feed.steps, feed.batch
    backward = declared_backward != stepping.flipped
    lengths = np.full(N, T) if stepping.lengths_ignored else feed.row_lengths
    step, row = np.broadcast_arrays(np.arange(T)[:, None], np.arange(N))
    reads = writes = step
    valid = live = step < lengths
    if backward:
        within_length, whole = (lengths - 1 - step) % max(T, 1), T - 1 - step
        reads = within_length if stepping.reverse_start == "last" else whole
        writes = within_length if stepping.reverse_start == "flipped-input" else reads
        if stepping.reverse_start == "padding":
            valid, live = reads < lengths, np.ones((T, N), dtype=bool)
        if stepping.output_order == "processing":
            # The padding stays at the end even if it was processed first; "flipped" is the order that moves it.
            writes = np.where(valid, lengths - 1 - reads, reads) if stepping.reverse_start == "padding" else step
        elif stepping.output_order == "flipped":
            writes = T - 1 - writes
    if stepping.output_order == "reversed":
        writes = np.where(writes < lengths, lengths - 1 - writes, writes)
    masked = np.zeros((T, N), dtype=bool)
    if stepping.zero_steps != "computed":
        masked = ~feed.X[reads, row].any(axis=-1)
    live = live & ~masked
    advances = ~masked if "running" in (stepping.padded, stepping.final) else live

    of_step = FIRST + step
    after = np.maximum.accumulate(np.where(advances, of_step, INITIAL), axis=0)
    before = np.concatenate([np.full_like(after[:1], INITIAL), after[:-1]])
    restarting = before.copy()
    if every := stepping.restart_every:
        restarting[every :: T if stepping.restart_once else every] = ZERO if stepping.restart_from_zero else INITIAL
    held = np.maximum.accumulate(np.where(live, of_step, INITIAL), axis=0)
    previous = np.where(held == INITIAL, ZERO, held)
    padding = {
        "zero": ZERO,
        "repeat": previous,
        "held": np.where(backward, INITIAL, held),  # a masked reverse loop meets the padding first
        "previous": np.where(backward, ZERO, previous),
        "running": of_step,
        "frozen": of_step,
    }[stepping.padded]
    shown = np.where(valid, np.where(masked, previous if stepping.zero_steps == "held" else ZERO, of_step), padding)
    shows = np.empty((T, N), dtype=np.intp)
    shows[writes, row] = shown

    last = held[-1] if T else np.full(N, INITIAL)
    final = {
        "last": last,
        "running": after[-1] if T else last,
        "padded": np.where(lengths == T, last, ZERO),
        "first": np.minimum(last, FIRST),
        "stale": np.maximum(last - 1, INITIAL),
        "initial": np.full(N, INITIAL),
        "zero": np.full(N, ZERO),
    }[stepping.final]
    finals = [final if state in stepping.final_of else last for state in "hc"]
    if stepping.empty_rows == "zero":
        finals = [np.where(lengths == 0, ZERO, slots) for slots in finals]
    starts = [restarting if state in stepping.restarted else before for state in "hc"]
    return Schedule(reads, starts[0], shows, finals[0], np.where(shown == of_step, writes, -1), starts[1], finals[1])
