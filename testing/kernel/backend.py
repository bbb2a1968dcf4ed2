"""ONNX's standard backend interface, with just the ordinary operators that surround a recurrent node."""

import numpy as np
from onnx import helper, numpy_helper

RECURRENT = ("RNN", "GRU", "LSTM")
OPERATORS = {
    "Abs": np.abs,
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "Gather": lambda data, indices, axis=0: np.take(data, indices, axis),
    "Greater": np.greater,
    "Identity": np.copy,
    "ReduceSum": lambda data, axes: data.sum(tuple(axes), keepdims=True),
    "Reshape": lambda data, shape: data.reshape([size or data.shape[at] for at, size in enumerate(shape)]),
    "Transpose": lambda data, perm: data.transpose(perm).copy(),
    "Unsqueeze": lambda data, axes: np.expand_dims(data, tuple(axes)),
    "Where": np.where,
}


class Backend:
    thread_safe = True
    overrides_initializers = True

    def __init__(self, kernel):
        self.kernel = kernel

    def prepare(self, model, device="CPU"):
        return Session(model.graph, self.kernel)


class Session:
    def __init__(self, graph, kernel):
        self.kernel = kernel
        self.constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
        self.inputs = [value.name for value in graph.input if value.name not in self.constants]
        self.outputs = [value.name for value in graph.output]
        self.nodes = [(self.operator(node), list(node.input), list(node.output)) for node in graph.node]
        self.overrides = {}

    def operator(self, node):
        attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
        if node.op_type in RECURRENT:
            return self.kernel(node.op_type, attributes, list(node.input), list(node.output)).run
        if node.op_type not in OPERATORS:
            raise NotImplementedError(f"no kernel for {node.op_type}")
        return lambda *inputs: [OPERATORS[node.op_type](*inputs, **attributes)]

    def run(self, inputs):
        if not isinstance(inputs, dict):
            inputs = dict(zip(self.inputs, inputs, strict=True))
        values = self.kernel.bind(self, inputs)
        for operator, taken, given in self.nodes:
            values.update(zip(given, operator(*(values[name] if name else None for name in taken)), strict=False))
        return [values[name] for name in self.outputs]
