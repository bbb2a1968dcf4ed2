"""A model, its inputs, and a port into which one fault can be planted."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import onnx
from onnx import helper, numpy_helper

from testing.cases import distance

VISIBLE = 1e-3  # of the outputs' size


@dataclass
class Case:
    label: str
    model: onnx.ModelProto
    inputs: dict
    port: Callable  # from a fault's name, or "", to the outputs
    faults: list  # that can be planted, each under the name that a diagnosis has for it

    def visible_faults(self):
        sound = self.port("")
        with np.errstate(all="ignore"):
            moved = {fault: distance(self.port(fault), sound) for fault in self.faults}
        return [fault for fault, size in moved.items() if VISIBLE < size < np.inf]


@dataclass
class Graph:
    """Collects the nodes of a model."""

    nodes: list = field(default_factory=list)
    stored: list = field(default_factory=list)

    def op(self, operator, *inputs, **attributes):
        name = f"{operator.lower()}{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def store(self, name, values):
        self.stored.append(numpy_helper.from_array(np.asarray(values), name))
        return name

    def integers(self, values):
        return self.store(f"integers{len(self.stored)}", np.array(values, np.int64))

    def reshaped(self, tensor, *shape):
        return self.op("Reshape", tensor, self.integers(shape))

    def model(self, inputs, outputs, opset):
        def declared(arrays):
            return [
                helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
                for name, array in arrays.items()
            ]

        graph = helper.make_graph(self.nodes, "graph", declared(inputs), declared(outputs), self.stored)
        imports = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=imports, ir_version=10)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def normal(random, *shape):
    return random.normal(size=shape).astype(np.float32)


def misread(state):
    """Return the state as code reads it that takes its last two axes to lie the other way round."""
    *rest, rows, columns = state.shape
    return state.reshape(*rest, columns, rows).swapaxes(-1, -2)


def miswritten(state):
    return state.swapaxes(-1, -2).reshape(state.shape)


def chunk_of(fault):
    return int(fault.rpartition("-")[2]) if "-every-" in fault else 0
