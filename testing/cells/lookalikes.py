"""Graphs with gates and no recurrence, and recurrent cells that are none of the three."""

import numpy as np

from testing.cells.by_hand import Cell
from testing.cells.writing import Graph

WIDTH = 8


class Blocks(Graph):
    def __init__(self):
        super().__init__()
        self.random = np.random.default_rng(0)

    def dense(self, x, inputs=WIDTH, outputs=WIDTH):
        return self.Add(self.MatMul(x, self.random.normal(size=(inputs, outputs))), self.random.normal(size=outputs))

    def both(self, a, b):
        return self.Add(self.dense(a), self.dense(b))

    def vector(self, name):
        return self.input(name, ["batch", WIDTH])

    def sequence(self, name):
        return self.input(name, ["batch", 5, WIDTH])

    def blend(self, gate, first, second):
        return self.Add(self.Mul(gate, first), self.Mul(self.Sub(1.0, gate), second))


def glu(g):
    value, gate = g.Split(g.dense(g.vector("x"), outputs=2 * WIDTH), axis=1, results=2)
    return g.Mul(value, g.Sigmoid(gate))


def swiglu(g):
    gate = g.dense(x := g.vector("x"))
    return g.dense(g.Mul(g.Mul(gate, g.Sigmoid(gate)), g.dense(x)))


def gated_tanh_unit(g):
    x = g.vector("x")
    return g.Mul(g.Tanh(g.dense(x)), g.Sigmoid(g.dense(x)))


def conditioned_wavenet_block(g):
    x, condition = g.vector("x"), g.vector("condition")
    return g.Add(x, g.dense(g.Mul(g.Tanh(g.both(x, condition)), g.Sigmoid(g.both(x, condition)))))


def highway(g, layers=1, is_tied=False):
    x = g.vector("x")
    for _ in range(layers):
        if is_tied:
            g.random = np.random.default_rng(0)
        x = g.blend(g.Sigmoid(g.dense(x)), g.Tanh(g.dense(x)), x)
    return x


def highway_stack(g):
    return highway(g, 4)


def tied_highway_stack(g):
    return highway(g, 4, is_tied=True)


def highway_with_a_carry_gate(g):
    x = g.vector("x")
    return g.Add(g.Mul(g.Sigmoid(g.dense(x)), g.Tanh(g.dense(x))), g.Mul(g.Sigmoid(g.dense(x)), x))


def squeeze_and_excitation(g):
    x = g.input("x", ["batch", WIDTH, 4, 4])
    squeezed = g.Relu(g.Conv(g.GlobalAveragePool(x), g.random.normal(size=(2, WIDTH, 1, 1))))
    return g.Mul(x, g.Sigmoid(g.Conv(squeezed, g.random.normal(size=(WIDTH, 2, 1, 1)))))


def channel_attention(g):
    x, shared = g.sequence("x"), g.random.normal(size=(WIDTH, WIDTH))
    pooled = [g.MatMul(pool(x, axes=[1]), shared) for pool in (g.ReduceMean, g.ReduceMax)]
    return g.Mul(x, g.Sigmoid(g.Add(*pooled)))


def self_attention(g, x=None):
    x = x or g.sequence("x")
    scores = g.Softmax(g.MatMul(g.dense(x), g.Transpose(g.dense(x), perm=[0, 2, 1])))
    return g.Add(x, g.dense(g.MatMul(scores, g.dense(x))))


def tied_transformer(g):
    x = g.sequence("x")
    for _ in range(4):
        g.random = np.random.default_rng(0)
        x = g.LayerNormalization(self_attention(g, x), np.ones(WIDTH))
        x = g.Add(x, g.dense(g.Relu(g.dense(x))))
    return x


def additive_attention(g):
    keys, query = g.sequence("keys"), g.vector("hidden")
    scores = g.dense(g.Tanh(g.both(keys, g.Unsqueeze(query, [1]))), outputs=1)
    return g.ReduceSum(g.Mul(g.Softmax(scores, axis=1), keys), [1], keepdims=0)


def attention_gate(g):
    x, forced_states = g.vector("x"), g.vector("guide")
    return g.Mul(x, g.Sigmoid(g.dense(g.Relu(g.both(x, forced_states)), outputs=1)))


def gated_multimodal_unit(g):
    a, b = g.vector("text"), g.vector("image")
    return g.blend(g.Sigmoid(g.both(a, b)), g.Tanh(g.dense(a)), g.Tanh(g.dense(b)))


def two_towers(g):
    joined = g.Concat(g.vector("user"), g.vector("item"), axis=1)
    return g.Sigmoid(g.dense(g.Tanh(g.dense(joined, 2 * WIDTH)), outputs=1))


def film(g):
    x, condition = g.vector("x"), g.vector("condition")
    return g.Relu(g.Add(g.Mul(g.dense(x), g.dense(condition)), g.dense(condition)))


def residual_stack(g):
    x = g.vector("x")
    for _ in range(3):
        x = g.Relu(g.Add(x, g.dense(g.Relu(g.dense(x)))))
    return x


def gated_residual_network(g):
    x, context = g.vector("x"), g.vector("context")
    inner = g.dense(g.Elu(g.both(x, context)))
    return g.LayerNormalization(g.Add(x, g.Mul(g.Sigmoid(g.dense(inner)), g.dense(inner))), np.ones(WIDTH))


def dense_at_each_time(g):
    x, context, steps = g.sequence("x"), g.vector("context"), []
    for time in range(5):
        g.random = np.random.default_rng(0)
        steps.append(g.Tanh(g.both(g.Gather(x, time, axis=1), context)))
    return g.Concat(*steps, axis=1)


def running_sum_in_a_scan(g):
    body = Graph(g)
    total, x = body.input("", [None, WIDTH]), body.input("", [None, WIDTH])
    gate = body.Sigmoid(body.Add(body.MatMul(x, g.random.normal(size=(WIDTH, WIDTH))), x))
    body.output(body.Add(total, body.Mul(gate, x)), shape=[None, WIDTH])
    return g.Scan(g.vector("total"), g.sequence("x"), body=body.body(), num_scan_inputs=1, scan_input_axes=[1])


def mixture_of_experts(g):
    x = g.vector("x")
    first, second = g.Split(g.Softmax(g.dense(x, outputs=2)), axis=1, results=2)
    return g.Tanh(g.Add(g.Mul(first, g.dense(x)), g.Mul(second, g.dense(x))))


LOOKALIKES = (
    glu, swiglu, gated_tanh_unit, conditioned_wavenet_block, highway, highway_stack, tied_highway_stack,
    highway_with_a_carry_gate, squeeze_and_excitation, channel_attention, self_attention, tied_transformer,
    additive_attention, attention_gate, gated_multimodal_unit, two_towers, film, residual_stack,
    gated_residual_network, dense_at_each_time, running_sum_in_a_scan, mixture_of_experts,
)  # fmt: skip


def lookalike(build):
    g = Blocks()
    g.output(build(g), "y")
    return g.model()


class Normalised(Cell):
    """A layer norm before each activation."""

    def curve(self, g, name, x):
        return super().curve(g, name, g.LayerNormalization(x, np.ones(self.network.hidden)))


class NormalisedState(Cell):
    """A layer norm on the h that is handed on."""

    def step(self, g, *given):
        h, *rest = super().step(g, *given)
        return [g.LayerNormalization(h, np.ones(self.network.hidden)), *rest]


class Projected(Cell):
    def step(self, g, *given):
        h, *rest = super().step(g, *given)
        return [g.MatMul(h, np.random.default_rng(0).normal(size=(self.network.hidden,) * 2)), *rest]


class MinimalGated(Cell):
    """A GRU with one gate for both jobs."""

    def gates(self, g, sums):
        return dict.fromkeys("zr", super().gates(g, sums)["z"])


class Leaky(Cell):
    """An RNN that moves only a part of the way to its new state."""

    def step(self, g, x, h):
        return [g.Add(g.Mul(h, 0.7), g.Mul(super().step(g, x, h)[0], 0.3))]


OTHER_CELLS = (
    (Normalised, "ifgo"), (Normalised, "zrn"), (Normalised, "h"), (NormalisedState, "ifgo"), (NormalisedState, "zrn"),
    (Projected, "ifgo"), (MinimalGated, "zrn"), (Leaky, "h"),
)  # fmt: skip
