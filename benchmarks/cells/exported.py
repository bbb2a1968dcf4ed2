"""The spellings that real exporters write. Each is a network, its exporter's module, and that module's options."""

from importlib import import_module

import onnx

from testing.cells.network import Network

FROM_TORCH, FROM_KERAS = "testing.cells.from_torch", "benchmarks.cells.from_keras"
STEP = {"steps": 0, "states": True}
TORCH = {
    "LSTMCell step": (Network("ifgo", **STEP), {}),
    "GRUCell step": (Network("rzn", **STEP), {}),
    "RNNCell step": (Network("h", **STEP), {}),
    "LSTMCell unrolled": (Network("ifgo"), {}),
    "GRUCell unrolled, two layers of equal width": (Network("rzn", depth=2, inputs=6), {}),
    "GRUCell unrolled, bidirectional": (Network("rzn", directions="fb"), {}),
    "LSTMCell unrolled, masked": (Network("ifgo", states=True, lengths=True), {}),
    "ReLU RNNCell unrolled": (Network("h", candidate="relu"), {}),
}
EXPORTED = {}
for name, (network, options) in TORCH.items():
    EXPORTED[f"torchscript {name}"] = (network, FROM_TORCH, options)
    EXPORTED[f"dynamo {name}"] = (network, FROM_TORCH, options | {"dynamo": True})
EXPORTED |= {
    "torchscript LSTMCell unrolled, opset 9": (Network("ifgo", states=True), FROM_TORCH, {"opset": 9}),
    "torchscript scripted GRU": (Network("rzn", states=True), FROM_TORCH, {"module": "Scripted"}),
    "dynamo nn.RNN, two bidirectional layers": (
        Network("h", depth=2, directions="fb"),
        FROM_TORCH,
        {"module": "Plain", "dynamo": True},
    ),
    "keras GRU": (Network("zrn"), FROM_KERAS, {}),
    "keras GRU of any length, two layers": (Network("zrn", depth=2), FROM_KERAS, {"any_length": True}),
    "keras GRU, bidirectional": (Network("zrn", directions="fb"), FROM_KERAS, {}),
    "keras GRU, masking": (Network("zrn"), FROM_KERAS, {"masking": True}),
    "keras GRU, bidirectional, masking": (Network("zrn", directions="fb"), FROM_KERAS, {"masking": True}),
    "keras GRU, reset before": (Network("zrn", reset_after=False, one_bias=True), FROM_KERAS, {}),
    "keras GRU, unrolled": (Network("zrn"), FROM_KERAS, {"unroll": True}),
    "keras LSTM, unrolled, hard sigmoid": (
        Network("ifgo", one_bias=True, gate="hard_sigmoid"),
        FROM_KERAS,
        {"unroll": True},
    ),
    "keras LSTM, masking": (Network("ifgo", one_bias=True), FROM_KERAS, {"masking": True}),
    "keras RNN(LSTMCell), softsign": (
        Network("ifgo", one_bias=True, candidate="softsign"),
        FROM_KERAS,
        {"generic": True},
    ),
    "keras SimpleRNN": (Network("h", one_bias=True), FROM_KERAS, {}),
}


def load(name, cache):
    """Raises ImportError if the model is not in the cache and its exporter is not installed."""
    network, module, options = EXPORTED[name]
    path = cache / ("".join(letter if letter.isalnum() else "_" for letter in name) + ".onnx")
    if not path.exists():
        model = import_module(module).exported(network, **options)
        cache.mkdir(parents=True, exist_ok=True)
        onnx.save(model, path)
    return onnx.load(path)
