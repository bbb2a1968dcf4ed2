"""Where a series of steps leaves its reference, and in what manner."""

from collections.abc import Mapping

import numpy as np

from conformance.attribution.verdicts import Divergence
from conformance.reference.layer import Tensors
from conformance.reference.tolerance import errors

_JUMP = 8  # growth of the error in one step that accumulating rounding does not reach


def departure(observed: Tensors, expected: Tensors, tolerances: Mapping[str, float]) -> Divergence | None:
    """Return the earliest step at which a series in `tolerances` leaves its reference. Steps are the first axis."""
    places = []
    for name, tolerance in tolerances.items():
        if observed[name].shape != expected[name].shape:
            continue
        error = errors(observed[name], expected[name])
        by_step = error.reshape(len(error), -1).max(axis=1)
        if not (by_step > tolerance).any():
            continue
        step = int(np.argmax(by_step > tolerance))
        now, before = by_step[step], by_step[:step].max(initial=0.0)
        if np.isinf(now):
            pattern = "it turns NaN or infinite"
        elif not step:
            pattern = f"it is off from the start, by {now:.1e}"
        elif now > _JUMP * before:
            pattern = f"a jump: the error goes from {before:.1e} to {now:.1e} in one step"
        else:
            pattern = f"a drift, as from rounding: the error grows gradually to {now:.1e}"
        within = np.unravel_index(error[step].argmax(), error[step].shape)
        places.append(Divergence(name, pattern, step=step, index=(step, *map(int, within)) if within else ()))
    return min(places, key=lambda place: place.step or 0, default=None)
