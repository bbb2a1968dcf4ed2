"""A causal convolution as each kind of node, and a float32 port that keeps a window of samples."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from onnx import helper

from testing.operators.case import Case, Graph, chunk_of, misread, miswritten, normal, sigmoid

FAULTS = [
    "weight-layout.taps-reversed", "state.history-reversed", "state.history-reversed.past", "state.ignored",
    "state.transposed", "state.carried-across-rows", "state.not-carried-every-8", "activation.ignored", "bias.dropped",
    "wiring.dilation-ignored",
]  # fmt: skip


@dataclass(frozen=True)
class Spec:
    form: str = "opset 27"
    batch: int = 2
    channels: int = 5
    length: int = 11
    taps: int = 4
    dilation: int = 1
    has_silu: bool = True
    has_past: bool = True
    shows_state: bool = True


def drawn(random):
    form = str(random.choice(["opset 27", "opset 29", "contrib", "channels last"]))
    sizes = [int(random.choice(choices)) for choices in ([1, 2, 3], [3, 8, 32], [2, 11, 30], [2, 3, 4, 4])]
    dilation = 1 if form == "opset 27" else int(random.choice([1, 1, 2, 3]))
    return Spec(form, *sizes, dilation, *(bool(random.random() < 0.7) for _ in range(3)))


def case_of(spec, random):
    def laid_out(length):
        values = normal(random, spec.batch, spec.channels, length)
        return values.swapaxes(1, 2).copy() if spec.form == "channels last" else values

    weight, bias = normal(random, spec.channels, 1, spec.taps) / 2, normal(random, spec.channels) / 2
    inputs = {"x": laid_out(spec.length)} | (
        {"past": laid_out((spec.taps - 1) * spec.dilation)} if spec.has_past else {}
    )
    port, graph = partial(_port, spec, weight, bias, inputs), Graph()
    attributes = {"activation": "silu" if spec.has_silu else "none"}
    attributes |= {"dilation": spec.dilation} if spec.dilation > 1 else {}
    attributes |= {"channels_last": 1} if spec.form == "channels last" else {}
    names = ["x", graph.store("conv.weight", weight), graph.store("conv.bias", bias), *["past"] * spec.has_past]
    domain = "" if "opset" in spec.form else "com.microsoft"
    graph.nodes.append(
        helper.make_node("CausalConvWithState", names, ["y", "present"], "conv", None, domain, **attributes)
    )
    model = graph.model(inputs, port(""), int(spec.form[-2:]) if "opset" in spec.form else 21)
    return Case(str(spec), model, inputs, port, FAULTS)


def _port(spec, weight, bias, inputs, fault):
    is_last, history = spec.form == "channels last", (spec.taps - 1) * spec.dilation
    is_swapped = is_last != (fault == "state.transposed")
    x = inputs["x"].swapaxes(1, 2) if is_last else inputs["x"]
    past = np.zeros((spec.batch, spec.channels, history), np.float32)
    if spec.has_past and fault != "state.ignored":
        past = inputs["past"].reshape(past.shape)
        past = misread(past) if is_swapped else past
    if "history-reversed" in fault:
        past = past[..., ::-1]
    taps = weight[:, 0, ::-1] if fault == "weight-layout.taps-reversed" else weight[:, 0]
    y, present = np.zeros(x.shape, np.float32), np.zeros(past.shape, np.float32)
    for row in range(spec.batch):
        window = present[row - 1] if row and fault == "state.carried-across-rows" else past[row]
        for t in range(spec.length):
            if chunk_of(fault) and t and not t % chunk_of(fault):
                window = 0 * window
            window = np.column_stack([window, x[row, :, t]])
            seen = window[:, -spec.taps :] if fault == "wiring.dilation-ignored" else window[:, :: spec.dilation]
            y[row, :, t], window = (seen * taps).sum(1) + bias * (fault != "bias.dropped"), window[:, 1:]
        present[row] = window
    if spec.has_silu and fault != "activation.ignored":
        y = y * sigmoid(y)
    if fault == "state.history-reversed":
        present = present[..., ::-1]
    present = miswritten(present) if is_swapped else present
    if is_last:
        y, present = y.swapaxes(1, 2), present.reshape(spec.batch, history, spec.channels)
    return {"y": y} | ({"present": present} if spec.shows_state else {})
