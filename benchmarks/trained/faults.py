"""The named faults of the random models, and those that kernels written by hand add to them."""

import numpy as np

from testing import faults
from testing.faults import ALL, Fault, inputs, quirk, weights
from testing.models import GATES


def gate_stride(node, feed, random):
    G, H = len(GATES[node.op]), node.hidden
    rows = (np.arange(G)[:, None] * (H - 1) + np.arange(H)).ravel()
    yield Fault("weight-layout.short-stride", weights(ALL, lambda tensor: tensor[rows]), False)


def scale(node, feed, random):
    factor = random.choice([0.1, 0.5, 0.8, 127 / 128, 1.25, 3])
    for label, names in (("inputs", "W"), ("recurrent-weights", "R"), ("weights", "WR")):
        yield Fault(f"scale.{label}", weights(names, lambda tensor: tensor * factor), False)


def cell(node, feed, random):
    yield Fault("activation.twice.candidate", quirk(candidate_twice=True), False)
    if node.op == "LSTM":
        yield Fault("bias.forget-after-gate", quirk(after_forget=1), False)


def frames(node, feed, random):
    if len(feed["X"]) > 1:
        late = inputs(lambda feed: {"X": np.concatenate([0 * feed["X"][:1], feed["X"][:-1]])})
        yield Fault("wiring.frames-late-1", late, False, lowest_only=True)


def layout_or_stride(node, feed, random):
    yield from faults.weight_layout(node, feed, random)
    yield from gate_stride(node, feed, random)


GENERATORS = (layout_or_stride, *faults.GENERATORS[1:], scale, cell, frames)
