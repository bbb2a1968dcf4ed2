"""A small way to write ONNX graphs by hand."""

import tempfile
from itertools import count
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper


class Graph:
    """`graph.MatMul(x, W)` adds a node. Arrays and Python floats among its inputs become initializers."""

    def __init__(self, outer=None):
        self.nodes, self.inputs, self.outputs = [], [], []
        self.tensors = {} if outer is None else outer.tensors
        self._numbers = count() if outer is None else outer._numbers

    def name(self, value):
        if isinstance(value, str):
            return value
        array = np.asarray(value)
        if array.dtype == np.float64:
            array = array.astype(np.float32)
        key = (array.dtype, array.shape, array.tobytes())
        if key not in self.tensors:
            self.tensors[key] = numpy_helper.from_array(array, f"w{next(self._numbers)}")
        return self.tensors[key].name

    def __getattr__(self, operator):
        def add(*inputs, results=None, **attributes):
            outputs = [f"v{next(self._numbers)}" for _ in range(results or 1)]
            self.nodes.append(helper.make_node(operator, list(map(self.name, inputs)), outputs, **attributes))
            return outputs if results else outputs[0]

        return add

    def input(self, name, shape, dtype=np.float32):
        name = name or f"v{next(self._numbers)}"
        self.inputs.append(_declared(name, shape, dtype))
        return name

    def output(self, value, name=None, shape=None, dtype=np.float32):
        self.nodes.append(helper.make_node("Identity", [value], [name or f"v{next(self._numbers)}"]))
        self.outputs.append(_declared(self.nodes[-1].output[0], shape, dtype))

    def body(self):
        return helper.make_graph(self.nodes, "body", self.inputs, self.outputs)

    def model(self):
        graph = helper.make_graph(self.nodes, "by hand", self.inputs, self.outputs, list(self.tensors.values()))
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def _declared(name, shape, dtype):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)


def by_onnxruntime(model):
    """The model as onnxruntime's optimiser rewrites it."""
    with tempfile.TemporaryDirectory() as folder:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.optimized_model_filepath, options.log_severity_level = str(Path(folder, "model.onnx")), 4
        onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        return onnx.load(options.optimized_model_filepath)
