"""The kernel without bugs, cut into the small steps that a bug replaces."""

from types import SimpleNamespace

import numpy as np

INPUTS = ("X", "W", "R", "B", "lengths", "h", "c", "P")
DEFAULT_FUNCTIONS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
PARAMETERS = {
    "Affine": (1.0, 0.0),
    "LeakyRelu": (0.01,),
    "ThresholdedRelu": (1.0,),
    "ScaledTanh": (1.0, 1.0),
    "HardSigmoid": (0.2, 0.5),
    "Elu": (1.0,),
}


class Kernel:
    """One node of one session. It computes in float32, or float64 if given that."""

    kinds = ()
    keys = ()

    def __init__(self, operator, attributes, input_names, output_names):
        self.operator, self.attributes = operator, attributes
        self.input_names, self.output_names = input_names, output_names
        self.H = attributes["hidden_size"]
        direction = attributes.get("direction", b"forward")
        self.backward = {b"forward": [False], b"reverse": [True], b"bidirectional": [False, True]}[direction]
        self.batch_first = attributes.get("layout", 0) == 1
        self.reset_after = attributes.get("linear_before_reset", 0) != 0
        self.coupled = attributes.get("input_forget", 0) != 0
        names = [name.decode() for name in attributes.get("activations", [])]
        lists = [iter(attributes.get("activation_alpha", [])), iter(attributes.get("activation_beta", []))]
        self.functions = []
        for name in names or DEFAULT_FUNCTIONS[operator] * len(self.backward):
            given = [next(values, default) for values, default in zip(lists, PARAMETERS.get(name, ()), strict=False)]
            self.functions.append((getattr(self, name.lower()), given))
        self.kept = {}  # whatever a bug remembers between calls

    @staticmethod
    def bind(session, inputs):
        return session.constants | inputs

    def run(self, *inputs):
        call = SimpleNamespace(**(dict.fromkeys(INPUTS) | dict(zip(INPUTS, inputs, strict=False))))
        call.given, call.dtype = dict(vars(call)), call.X.dtype
        with np.errstate(all="ignore"):
            self.read(call)
            self.compute(call)
            return self.write(call)

    # Inputs and outputs.

    def load(self, name, tensor):
        return np.array(tensor, np.float64 if tensor.dtype == np.float64 else np.float32, order="C")

    def read(self, call):
        for name in ("X", "W", "R", "B", "h", "c", "P"):
            if call.given[name] is not None:
                tensor = self.load(name, call.given[name])
                setattr(call, name, tensor.swapaxes(0, 1) if self.batch_first and name in "Xhc" else tensor)
        call.T, call.N, call.I = call.X.shape
        D, real = len(self.backward), call.X.dtype
        call.lengths = np.full(call.N, call.T) if call.lengths is None else call.lengths.astype(np.int64)
        if call.B is None:
            call.B = np.zeros((D, 2 * call.W.shape[1]), real)
        for name in "hc":
            if getattr(call, name) is None:
                setattr(call, name, self.zeros(name, (D, call.N, self.H), real))

    def zeros(self, name, shape, dtype):
        return np.zeros(shape, dtype)

    def write(self, call):
        outputs = [call.Y, call.h, call.c]
        if self.batch_first:
            outputs = [np.moveaxis(tensor, -2, 0) for tensor in outputs]
        return [tensor.astype(call.dtype, order="C") for tensor in outputs]

    # The recurrence.

    def compute(self, call):
        call.Y = self.zeros("Y", (call.T, len(self.backward), call.N, self.H), call.X.dtype)
        for side in range(len(self.backward)):
            self.sweep(call, side)

    def sweep(self, call, side):
        call.side = side
        call.Wb, call.Rb = np.split(call.B[side], 2)
        projected = self.project(call)
        h, c = call.h[side], call.c[side]
        for t in self.times(call):
            live = (t < call.lengths)[:, None]
            new_h, new_c = self.step(call, t, projected[t], h, c)
            self.emit(call, t, live, new_h)
            h, c = self.keep(live, new_h, h), self.keep(live, new_c, c)
        call.h[side], call.c[side] = h, c

    def times(self, call):
        return range(call.T)[::-1] if self.backward[call.side] else range(call.T)

    def project(self, call):
        W = call.W[call.side]
        return self.product(call.X.reshape(-1, call.I), W).reshape(call.T, call.N, len(W)) + call.Wb

    def product(self, rows, matrix):
        return rows @ matrix.T

    def recurrent(self, call, h, block):
        return self.product(h, call.R[call.side, block]) + call.Rb[block]

    def emit(self, call, t, live, h):
        np.copyto(call.Y[t, call.side], h, where=live)

    def keep(self, live, new, old):
        return np.where(live, new, old)

    def step(self, call, t, x, h, c):
        if self.operator == "RNN":
            return self.activate(call, 0, self.clip(x + self.recurrent(call, h, slice(None)))), c
        if self.operator == "GRU":
            return self.gru(call, x, h), c
        return self.lstm(call, x, h, c)

    def gru(self, call, x, h):
        gates, last = slice(2 * self.H), slice(2 * self.H, None)
        both = self.activate(call, 0, self.clip(x[:, gates] + self.recurrent(call, h, gates)))
        z, r = both[:, : self.H], both[:, self.H :]
        inner = r * self.recurrent(call, h, last) if self.reset_after else self.recurrent(call, r * h, last)
        return (1 - z) * self.activate(call, 1, self.clip(x[:, last] + inner)) + z * h

    def lstm(self, call, x, h, c):
        i, o, f, g = (x + self.recurrent(call, h, slice(None))).reshape(call.N, 4, self.H).swapaxes(0, 1)
        i = self.activate(call, 0, self.clip(i + self.peephole(call, 0, c)))
        f = 1 - i if self.coupled else self.activate(call, 0, self.clip(f + self.peephole(call, 2, c)))
        c = self.cell_state(f * c + i * self.activate(call, 1, self.clip(g)))
        o = self.activate(call, 0, self.clip(o + self.peephole(call, 1, c)))
        return o * self.activate(call, 2, c), c

    def peephole(self, call, gate, c):
        return 0 if call.P is None else call.P[call.side, gate * self.H : (gate + 1) * self.H] * c

    def cell_state(self, c):
        return c

    def clip(self, x):
        limit = self.attributes.get("clip")
        return x if limit is None else np.clip(x, -limit, limit)

    # Activations.

    def activate(self, call, role, x):
        function, parameters = self.functions[call.side * len(DEFAULT_FUNCTIONS[self.operator]) + role]
        return function(x, *parameters)

    def sigmoid(self, x):
        return 1 / (1 + np.exp(-x))

    def tanh(self, x):
        return np.tanh(x)

    def relu(self, x):
        return np.maximum(x, 0)

    def affine(self, x, alpha, beta):
        return alpha * x + beta

    def leakyrelu(self, x, alpha):
        return np.where(x < 0, alpha * x, x)

    def thresholdedrelu(self, x, alpha):
        return np.where(x > alpha, x, 0)

    def scaledtanh(self, x, alpha, beta):
        return alpha * np.tanh(beta * x)

    def hardsigmoid(self, x, alpha, beta):
        return np.clip(alpha * x + beta, 0, 1)

    def elu(self, x, alpha):
        return np.where(x < 0, alpha * np.expm1(x), x)

    def softsign(self, x):
        return x / (1 + np.abs(x))

    def softplus(self, x):
        return np.logaddexp(x, 0)


class LiteralKernel(Kernel):
    """As sound, but it follows the specification's formulas to the letter."""

    def peephole(self, call, gate, c):
        return 0 * c if call.P is None else super().peephole(call, gate, c)

    def thresholdedrelu(self, x, alpha):
        return np.where(x >= alpha, x, 0)
