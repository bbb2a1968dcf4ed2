"""Small torch models, quantised by onnxruntime's own tools."""

import copy
import io
import logging

import numpy as np
import onnx
import onnxruntime
import torch
from onnx import numpy_helper
from onnxruntime import quantization

STEPS, BATCH = 4, 3


class Net(torch.nn.Module):
    """`cell` is LSTM, or LSTMCell or GRUCell in a loop."""

    def __init__(self, cell, width, hidden, seed=0):
        super().__init__()
        torch.manual_seed(seed)
        self.rnn, self.head = getattr(torch.nn, cell)(width, hidden), torch.nn.Linear(hidden, 5)
        for weight in self.rnn.parameters():  # trained weights are larger than fresh ones, and have tails
            weight.data = torch.randn_like(weight) * 1.2 / weight.shape[-1] ** 0.5 if weight.ndim == 2 else weight.data

    def forward(self, x):
        if isinstance(self.rnn, torch.nn.LSTM):
            return self.head(self.rnn(x)[0])
        state, steps = None, []
        for frame in x.unbind():
            state = self.rnn(frame, state)
            steps.append(state[0] if isinstance(state, tuple) else state)
        return self.head(torch.stack(steps))

    def with_gates_swapped(self):
        broken, H = copy.deepcopy(self), self.rnn.hidden_size
        for weight in broken.rnn.parameters():
            weight.data = torch.cat([weight.data[H : 2 * H], weight.data[:H], weight.data[2 * H :]])
        return broken

    def inputs(self, seed=0):
        return {"x": np.random.default_rng(seed).normal(size=(STEPS, BATCH, self.rnn.input_size)).astype(np.float32)}

    def exported(self):
        x, written = torch.tensor(self.inputs()["x"]), io.BytesIO()
        torch.onnx.export(self.eval(), (x,), written, input_names=["x"], output_names=["y"], dynamo=False)
        return onnx.load_from_string(written.getvalue())


class _Calibration(quantization.CalibrationDataReader):
    def __init__(self, net):
        self._inputs = (net.inputs(seed) for seed in range(100, 140))

    def get_next(self):
        return next(self._inputs, None)


def quantised(net, how, folder):
    """`how` is dynamic, reduced (in range), per-channel, fused (by onnxruntime's optimiser) or qdq.

    On x86 without VNNI, onnxruntime's sums overflow for all but reduced and fused.
    """
    source, result = folder / "float.onnx", folder / "int8.onnx"
    onnx.save(net.exported(), source)
    logging.disable(logging.WARNING)
    try:
        if how == "qdq":
            quantization.quantize_static(source, result, _Calibration(net))
        else:
            is_reduced = how in ("reduced", "fused")
            quantization.quantize_dynamic(source, result, per_channel=how == "per-channel", reduce_range=is_reduced)
    finally:
        logging.disable(logging.NOTSET)
    if how == "fused":
        options = onnxruntime.SessionOptions()
        options.optimized_model_filepath = str(folder / "fused.onnx")
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        onnxruntime.InferenceSession(result, options, ["CPUExecutionProvider"])
        result = folder / "fused.onnx"
    return onnx.load(result)


def outputs_of(model, inputs):
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    return {"y": session.run(None, inputs)[0]}


def damaged(model, fault):
    """The largest recurrent weight, or for `activation` the head's input, gets this fault."""
    model = copy.deepcopy(model)
    stored = {tensor.name: tensor for tensor in model.graph.initializer}
    codes = max((name for name in stored if name.endswith("_quantized")), key=lambda name: np.prod(stored[name].dims))
    stem = codes.removesuffix("_quantized")

    def change(name, how):
        old = numpy_helper.to_array(stored[name])
        stored[name].CopyFrom(numpy_helper.from_array(np.asarray(how(old.astype(np.float64))).astype(old.dtype), name))

    if fault == "scale":
        change(f"{stem}_scale", lambda scale: scale * 1.3)
    elif fault == "zero-point":
        change(f"{stem}_zero_point", lambda zero: zero + 5)
    elif fault == "saturation":
        change(codes, lambda values: np.clip(4 * values, -127, 127))
        change(f"{stem}_scale", lambda scale: scale / 4)
    else:
        product = next(node for node in reversed(model.graph.node) if node.op_type == "MatMul")
        change(
            next(node for node in model.graph.node if product.input[0] in node.output).input[1], lambda scale: scale / 8
        )
    return model
