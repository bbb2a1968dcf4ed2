"""Counts work as it is done, so that a search can be bounded with no clock to sway its verdict.

A unit is about a microsecond on one core. `python -m benchmarks.search` shows what the longest searches then take.
"""

from contextvars import ContextVar

from conformance.reference.layer import Layer

_LOOP = 600  # for setting up one direction of a layer
_STEP = 48  # for one turn of the loop over time, which runs in Python
_FURTHER_CALL = 12  # in each turn, for each further matrix or activation among a batch's members
_STEPS_TO_PREPARE = 12  # each of those costs as much as so many turns do
_MEMBER = 12.0  # for the tables of one member of a batch
_POSITION = 0.2  # for one step of one row
_GATE = 0.025  # for one gate of one unit there
_PRODUCT = 5e-5  # for one weight there
_READING = 2e-4  # for fetching one weight from memory

_DONE: ContextVar[int] = ContextVar("work", default=0)


def count(work: float) -> None:
    _DONE.set(_DONE.get() + round(work))


def counted() -> int:
    """Return the work that this thread has done so far."""
    return _DONE.get()


def loop_work(steps: int, weights: int, further_calls: int = 0) -> float:
    """Return the work of one direction's loop, whatever its members. Each step fetches so many `weights`."""
    return _LOOP + steps * (_STEP + _READING * weights) + (steps + _STEPS_TO_PREPARE) * _FURTHER_CALL * further_calls


def member_work(layer: Layer, positions: int, units: int | None = None) -> float:
    """Return the work for one member in one direction, over so many steps and rows, of all units or of some."""
    gates = len(layer.gates) * (units or layer.hidden_size)
    return _MEMBER + positions * (_POSITION + gates * (_GATE + _PRODUCT * (layer.input_size + layer.output_size)))
