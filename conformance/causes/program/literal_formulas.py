"""Allowed readings that take the specification's formulas to the letter, where the reference does not."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from conformance.causes.change import LIKELIEST, Change
from conformance.causes.effects import EditLayers
from conformance.causes.registry import Situation, edit
from conformance.reference.activations import Activation
from conformance.reference.layer import Layer
from conformance.reference.program import LayerCall


def _with_zero_peepholes(layer: Layer) -> Layer:
    if layer.cell != "lstm" or layer.P is not None:
        return layer
    return replace(layer, P=np.zeros((layer.directions, 3 * layer.hidden_size)))


def _with_inclusive_thresholds(layer: Layer) -> Layer:
    def inclusive(function: Activation) -> Activation:
        alpha, _ = function.parameters
        if function.name != "ThresholdedRelu" or alpha is None:
            return function
        return replace(function, alpha=float(np.nextafter(alpha, -np.inf)))

    return replace(layer, activations=tuple(map(inclusive, layer.activations)))


ZERO_PEEPHOLES = Change(
    "peephole",
    "omitted-as-zero",
    (),
    "An omitted P is multiplied in as zeros, so an infinite cell state gives NaN.",
    "Leave the peephole terms out when there is no P, or keep the cell state finite.",
    LIKELIEST,
    per_direction=False,
    allowed=True,
    effect=EditLayers(_with_zero_peepholes),
    unrepairable="the model is right as it is, and an infinite cell state is a fault of its inputs",
    combines=True,
)
INCLUSIVE_THRESHOLD = Change(
    "activation",
    "threshold-inclusive",
    (),
    "ThresholdedRelu keeps a value that equals alpha, as the recurrent operators' formula says.",
    "Keep alpha clear of values that occur exactly, such as the clip.",
    LIKELIEST,
    per_direction=False,
    allowed=True,
    effect=EditLayers(_with_inclusive_thresholds),
    unrepairable="ONNX defines ThresholdedRelu at alpha in two ways, and a model cannot choose",
    combines=True,
)


@edit
def literal_formulas(situation: Situation) -> Iterator[Change]:
    """Yield each reading for the nodes at which it could give other outputs."""
    readings = [(INCLUSIVE_THRESHOLD, _has_threshold)]
    if any(np.isnan(situation.observed[name]).any() for name in situation.wrong):
        readings.append((ZERO_PEEPHOLES, _may_have_infinite_cell))
    for change, could_differ in readings:
        if nodes := tuple(dict.fromkeys(call.node for call in situation.calls if could_differ(call))):
            yield change.but(nodes=nodes)


def _may_have_infinite_cell(call: LayerCall) -> bool:
    _, layer, feed = call
    if layer.cell != "lstm" or layer.P is not None:
        return False
    sources = (feed.initial_c, feed.initial_h, feed.X, layer.B)
    return any(tensor is not None and not np.isfinite(tensor).all() for tensor in sources)


def _has_threshold(call: LayerCall) -> bool:
    return any(function.name == "ThresholdedRelu" for function in call.layer.activations)
