"""Padded steps of Y that hold whatever the memory held."""

from dataclasses import replace

import numpy as np

from conformance.attribution.problem import Problem
from conformance.causes import Change
from conformance.causes.layer.sequence import UNWRITTEN, filled_with


def without_unwritten_steps(problem: Problem) -> tuple[Problem, Change] | None:
    """Return the problem with zeros at the padded steps, and the change that had filled them.

    Return None unless most of those steps, or most past the longest row, hold something.
    """
    if problem.call is None or (Y := problem.observed_states) is None:
        return None
    feed = problem.call.feed
    time, row_lengths = np.arange(feed.steps)[:, None, None, None], feed.row_lengths[:, None]
    for lengths in (row_lengths, feed.row_lengths.max(initial=0)):
        padded = np.broadcast_to(time >= lengths, Y.shape)
        if np.count_nonzero(Y[padded]) > max(1, 0.8 * padded.sum()):
            values = np.unique(Y[padded])
            is_constant, everywhere = len(values) == 1 and np.isfinite(values[0]), np.all(lengths == row_lengths)
            change = filled_with(values[0], bool(everywhere)) if is_constant else UNWRITTEN
            return replace(problem, observed=problem.observed | {"Y": np.where(padded, 0.0, Y)}), change
    return None
