"""Judging one spelling, and one fault planted in it. Repairs are run on onnxruntime, with inputs of their own."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import onnx

import conformance
from conformance.diagnosis.deployed.inspection import inspect
from testing.port import run_onnx
from testing.scoring import by_kind, of_a_known_fault

FORMS = {"RNN", "GRU", "LSTM", "Loop", "Scan"}
DIRECTIONS = {"f": "forward", "b": "reverse", "fb": "bidirectional"}


def agrees(model, compute, feed):
    wanted = compute(feed)
    return all(np.allclose(tensor, wanted[name], 1e-4, 1e-4) for name, tensor in run_onnx(model, feed).items())


def is_recognised(network, model):
    found = inspect(model)
    wanted = [
        (network.cell, sides[0].W.shape[1], network.hidden, DIRECTIONS[network.directions]) for sides in network.layers
    ]
    layers = [(layer.cell, layer.input_size, layer.hidden_size, layer.direction) for layer in found.layers]
    return layers == wanted and not found.others


def form_of(model):
    """Its inputs, its outputs, and which of the operators that make a form it has."""
    return list(model.graph.input), list(model.graph.output), {node.op_type for node in model.graph.node} & FORMS


def outcome(model, fault):
    """The scorer's word or, where there is a repair, the word for that; and the report."""
    feed = fault.network.feed()
    outputs = fault.run(feed)
    with tempfile.TemporaryDirectory() as folder:
        saved = {port.name: outputs[port.name] for port in model.graph.output}
        result = conformance.diagnose(model, feed, saved, fix=Path(folder, "fixed.onnx"))
        fixed = result.fixed and onnx.load(result.fixed)
    word = of_a_known_fault(result.diagnosis, partial(by_kind, fault.kind))
    if word != "named" or not fixed:
        return word, str(result)
    is_right = form_of(fixed) == form_of(model) and agrees(fixed, fault.run, fault.network.feed(seed=1))
    return ("repaired" if is_right else "BADLY REPAIRED"), str(result)
