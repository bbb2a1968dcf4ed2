"""Runtimes that decline or approximate, made of the real onnxruntime."""

import numpy as np

from tests.faulty_backends import Sound


class Refusing(Sound):
    @classmethod
    def prepare(cls, model, device="CPU"):
        raise NotImplementedError("no recurrent operators yet")


class Noisy(Sound):
    def run(self, inputs):
        random = np.random.default_rng(0)
        return [y + random.uniform(-3e-4, 3e-4, y.shape).astype(y.dtype) for y in super().run(inputs)]


class ResetAlwaysBefore(Sound):
    def edit(self, node, graph):
        for attribute in node.attribute:
            if attribute.name == "linear_before_reset":
                attribute.i = 0
