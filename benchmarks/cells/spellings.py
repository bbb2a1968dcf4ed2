"""Every spelling of the benchmark, as a network and a model that computes it."""

from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks.cells import exported
from conformance.graphs.building.builder import GraphBuilder
from conformance.graphs.building.primitives import add_primitives
from conformance.reference.layer import Layer
from testing.cells.by_hand import Style, written
from testing.cells.network import Network
from testing.cells.writing import Graph, by_onnxruntime

BY_HAND = {
    "a matrix for each gate, in a Loop": (Network("zrn", states=True), Style("loop", matrices="by gate")),
    "a product over [x, h], a forget constant": (Network("igfo", one_bias=True), Style(matrices="joined", forget=1.0)),
    "reset before, over [x, r * h]": (
        Network("rzn", reset_after=False, one_bias=True),
        Style("scan", "Gemm", "joined", "Slice"),
    ),
    "Einsum, n + z * (h - n)": (Network("zrn", depth=2), Style("scan", "Einsum", blend="difference")),
    "1x1 Conv, a single step": (Network("ifgo", steps=0, states=True, inputs=6), Style(product="Conv", cut="Gather")),
    "weights on the left, backward": (Network("h", directions="b"), Style(product="left")),
    "one sigmoid over all gates": (Network("iofg", states=True), Style("loop", curves="together")),
    "sigmoid and tanh spelled out": (Network("zrn"), Style(curves="spelled", cut="Slice")),
    "hoisted product, two Loops": (Network("ifgo", directions="fb"), Style("loop", matrices="hoisted")),
    "masked with Where, two Scans": (Network("zrn", directions="fb", lengths=True), Style("scan")),
    "masked by multiplying": (Network("ifgo", states=True, lengths=True), Style("loop", mask="Mul")),
    "z weights the candidate": (Network("zrn", update_keeps=False), Style(blend="difference")),
}
OUR_SCAN = {
    "our Scan, LSTM with lengths": Network("iofg", directions="fb", lengths=True),
    "our Scan, GRU that resets before": Network("zrn", reset_after=False),
}
OPTIMISED = (
    "torchscript LSTMCell unrolled",
    "torchscript ReLU RNNCell unrolled",
    "dynamo GRUCell unrolled, bidirectional",
    "keras GRU",
    "keras LSTM, unrolled, hard sigmoid",
)


def our_scan(network):
    (sides,) = network.layers
    W, R = (np.stack([getattr(side, name) for side in sides]) for name in "WR")
    B = np.stack([np.append(side.Wb, side.Rb) for side in sides])
    direction = "bidirectional" if len(sides) == 2 else "forward"
    layer = Layer(network.cell, W, R, B, direction=direction, reset_after=network.reset_after)
    g, built = Graph(), GraphBuilder(np.dtype(np.float32))
    inputs = {"X": g.input("x", ["batch", "time", network.inputs]), "W": g.name(W), "R": g.name(R), "B": g.name(B)}
    if network.lengths:
        inputs["sequence_lens"] = g.input("lengths", ["batch"], np.int64)
    add_primitives(built, layer, inputs, {"Y": "Y"}, layout=1)
    g.nodes += built.nodes
    g.output(g.Reshape("Y", [0, 0, -1]), "y", ["batch", "time", network.hidden * len(sides)])
    model = g.model()
    model.graph.initializer.extend(built.initializers)
    return model


def by_onnxsim(model, network):
    """With fixed sizes, so that a first state of zeros is folded into the first step."""
    import onnxsim

    return onnxsim.simplify(model, overwrite_input_shapes={"x": list(network.feed()["x"].shape)})[0]


def spellings(cache):
    """By name: a network, and a function that gives its model or raises ImportError."""
    found = {name: (network, partial(exported.load, name, cache)) for name, (network, *_) in exported.EXPORTED.items()}
    for name in OPTIMISED:
        network, load = found[name]
        found[f"onnxruntime's optimiser on {name}"] = network, lambda load=load: by_onnxruntime(load())
        found[f"onnxsim on {name}"] = network, lambda load=load, network=network: by_onnxsim(load(), network)
    found |= {name: (network, partial(our_scan, network)) for name, network in OUR_SCAN.items()}
    found |= {f"by hand: {name}": (pair[0], partial(written, *pair)) for name, pair in BY_HAND.items()}
    return found


def unrolled(steps):
    return written(replace(Network("ifgo"), steps=steps, layers=[]), Style(product="Gemm"))
