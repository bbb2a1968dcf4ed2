"""Stands in for a faulty export script: exchanges the GRU's update and reset gates in kws.onnx."""

import numpy as np
import onnx
from onnx import numpy_helper

model = onnx.load("kws.onnx")
(gru,) = (node for node in model.graph.node if node.op_type == "GRU")
for tensor in model.graph.initializer:
    if tensor.name in gru.input[1:4]:
        weights = numpy_helper.to_array(tensor)
        gates = weights.reshape(-1, 3, weights.size // (6 if weights.ndim == 2 else 3))
        tensor.CopyFrom(numpy_helper.from_array(np.reshape(gates[:, [1, 0, 2]], weights.shape), tensor.name))
onnx.save(model, "kws.onnx")
