"""onnxruntime with a fault in linear attention or in the causal convolution."""

import numpy as np
from onnx import helper, numpy_helper

from tests.faulty_backends import Sound


class OtherScale(Sound):
    def edit(self, node, graph):
        if node.op_type == "LinearAttention" and all(attribute.name != "scale" for attribute in node.attribute):
            node.attribute.append(helper.make_attribute("scale", 0.77))


class ReversedTaps(Sound):
    def edit(self, node, graph):
        for tensor in graph.initializer if node.op_type == "CausalConvWithState" else ():
            if tensor.name == node.input[1]:
                tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor)[..., ::-1], tensor.name))


class IgnoredState(Sound):
    def run(self, inputs):
        given = zip(self.session.get_inputs(), inputs, strict=True)
        return super().run([np.zeros_like(tensor) if port.name == "past_state" else tensor for port, tensor in given])


class TwoNamelessFaults(Sound):
    """Bends its output if the convolution is dilated, and if its channels come last."""

    def edit(self, node, graph):
        values = {attribute.name: attribute.i for attribute in node.attribute}
        self.is_wrong = values.get("dilation", 1) > 1 or values.get("channels_last")

    def run(self, inputs):
        output, state = super().run(inputs)
        return [np.sin(3 * output) if self.is_wrong else output, state]
