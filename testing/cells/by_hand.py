"""Spellings that no exporter here writes. A `Style` picks one way for each part of a cell, and any mix works."""

from dataclasses import dataclass

import numpy as np

from testing.cells.writing import Graph

CHOICES = {
    "form": ("unrolled", "loop", "scan"),
    "product": ("MatMul", "Gemm", "Einsum", "Conv", "left"),
    "matrices": ("apart", "joined", "by gate", "hoisted"),
    "cut": ("Split", "Slice", "Gather"),
    "curves": ("plain", "together", "spelled"),
    "blend": ("usual", "difference"),
    "mask": ("Where", "Mul", "input"),
    "forget": (0.0, 1.0),
}


@dataclass(frozen=True)
class Style:
    form: str = "unrolled"
    product: str = "MatMul"
    matrices: str = "apart"
    cut: str = "Split"
    curves: str = "plain"
    blend: str = "usual"
    mask: str = "Where"  # "input" compares the lengths once, before the steps
    forget: float = 0.0


class Cell:
    def __init__(self, network, side, style):
        self.network, self.side, self.style = network, side, style
        self.Wb = side.Wb - style.forget * np.repeat([gate == "f" for gate in network.gates], network.hidden)

    def dense(self, g, x, W, bias):
        product = self.style.product
        if product == "Gemm":
            return g.Gemm(x, W, bias, transB=1)
        if product == "Conv":
            return g.Squeeze(g.Conv(g.Unsqueeze(x, [2]), W[..., None], bias), [2])
        if product == "Einsum":
            return g.Add(g.Einsum(W, x, equation="oi,ni->no"), bias)
        if product == "left":
            return g.Transpose(g.Add(g.MatMul(W, g.Transpose(x)), bias[:, None]))
        return g.Add(bias, g.MatMul(x, W.T))

    def cut(self, g, tensor, gates):
        H, count = self.network.hidden, len(gates)
        if self.style.cut == "Split":
            parts = g.Split(tensor, axis=1, results=count)
        elif self.style.cut == "Slice":
            parts = [g.Slice(tensor, [at * H], [at * H + H], [-1]) for at in range(count)]
        else:
            blocks = g.Reshape(tensor, [-1, count, H])
            parts = [g.Gather(blocks, at, axis=1) for at in range(count)]
        return dict(zip(gates, parts, strict=True))

    def rows(self, tensor, gates):
        blocks = dict(zip(self.network.gates, np.split(tensor, len(self.network.gates)), strict=True))
        return np.concatenate([blocks[gate] for gate in gates])

    def product(self, g, x, W, bias, gates):
        if self.style.matrices == "by gate":
            return {gate: self.dense(g, x, self.rows(W, gate), self.rows(bias, gate)) for gate in gates}
        return self.cut(g, self.dense(g, x, self.rows(W, gates), self.rows(bias, gates)), gates)

    def from_x(self, g, x, gates):
        if self.style.matrices == "hoisted":
            return self.cut(g, x, self.network.gates)
        return self.product(g, x, self.side.W, self.Wb, gates)

    def sums(self, g, x, h, gates):
        side = self.side
        if self.style.matrices == "joined":
            return self.product(g, g.Concat(x, h, axis=1), np.hstack([side.W, side.R]), self.Wb + side.Rb, gates)
        from_x, from_h = self.from_x(g, x, gates), self.product(g, h, side.R, side.Rb, gates)
        return {gate: g.Add(from_h[gate], from_x[gate]) for gate in gates}

    def curve(self, g, name, x):
        if self.style.curves == "spelled" and name == "sigmoid":
            return g.Reciprocal(g.Add(1.0, g.Exp(g.Neg(x))))
        if self.style.curves == "spelled" and name == "tanh":
            return g.Sub(g.Mul(g.Sigmoid(g.Mul(x, 2.0)), 2.0), 1.0)
        if name == "linear":
            return x
        if name == "hard_sigmoid":
            return g.HardSigmoid(x, alpha=1 / 6)
        return getattr(g, name.capitalize())(x)

    def gates(self, g, sums):
        if self.style.forget and "f" in sums:
            sums["f"] = g.Add(sums["f"], self.style.forget)
        if self.style.curves == "together":
            return self.cut(g, self.curve(g, self.network.gate, g.Concat(*sums.values(), axis=1)), list(sums))
        return {gate: self.curve(g, self.network.gate, total) for gate, total in sums.items() if gate != "g"}

    def step(self, g, x, h, c=None):
        network = self.network
        sums = self.sums(g, x, h, network.gates.replace("n", ""))
        if network.cell == "rnn":
            return [self.curve(g, network.candidate, sums["h"])]
        gates = self.gates(g, sums)
        if network.cell == "lstm":
            c = g.Add(g.Mul(self.curve(g, network.candidate, sums["g"]), gates["i"]), g.Mul(c, gates["f"]))
            return [g.Mul(self.curve(g, network.candidate, c), gates["o"]), c]
        if network.reset_after:
            inner = g.Mul(self.product(g, h, self.side.R, self.side.Rb, "n")["n"], gates["r"])
            total = g.Add(inner, self.from_x(g, x, "n")["n"])
        else:
            total = self.sums(g, x, g.Mul(gates["r"], h), "n")["n"]
        n, z = self.curve(g, network.candidate, total), gates["z"]
        kept, other = (h, n) if network.update_keeps else (n, h)
        if self.style.blend == "difference":
            return [g.Add(other, g.Mul(z, g.Sub(kept, other)))]
        return [g.Add(g.Mul(z, kept), g.Mul(g.Sub(1.0, z), other))]

    def masked_step(self, g, states, x, time, live):
        """The output, and then the states. `live` is this step's mask, if that was made before the steps."""
        new = self.step(g, x, *states)
        if not self.network.lengths:
            return [new[0], *new]
        live = live or g.Unsqueeze(g.Less(time, "lengths"), [1])
        if self.style.mask != "Mul":
            return [g.Where(live, new[0], 0.0), *(g.Where(live, *pair) for pair in zip(new, states, strict=True))]
        ones = g.Cast(live, to=1)
        held = [
            g.Add(g.Mul(ones, after), g.Mul(g.Sub(1.0, ones), before))
            for after, before in zip(new, states, strict=True)
        ]
        return [g.Mul(held[0], ones), *held]

    def run(self, g, x, states):
        """x and the output are [N, T, width]."""
        network, style, backward = self.network, self.style, self.side.backward
        if style.matrices == "hoisted":
            x = g.Add(g.MatMul(x, self.side.W.T), self.Wb)
        if not network.steps:
            return [None, *self.step(g, x, *states)]
        steps = g.Gather(g.Shape(x), 1)
        times = g.Range(0, steps, 1)
        sequences = [x]
        if network.lengths and style.mask == "input":
            sequences.append(g.Greater(g.Unsqueeze("lengths", [1, 2]), g.Unsqueeze(times, [1])))
        if style.form == "unrolled":
            shown = {}
            for time in sorted(range(network.steps), reverse=backward):
                frame, live = [*(g.Gather(sequence, time, axis=1) for sequence in sequences), None][:2]
                shown[time], *states = self.masked_step(g, states, frame, time, live)
            return [g.Concat(*(g.Unsqueeze(shown[time], [1]) for time in sorted(shown)), axis=1), *states]
        body = Graph(g)
        if style.form == "loop":
            time, going = body.input("", [], np.int64), body.input("", [], bool)
            body.output(going, shape=[], dtype=bool)
        carried = [body.input("", [None, network.hidden]) for _ in states]
        if style.form == "loop":
            time = body.Sub(body.Sub(steps, 1), time) if backward else time
            slices = [body.Gather(sequence, time, axis=1) for sequence in sequences]
        else:
            time = body.input("", [], np.int64)
            slices = [body.input("", [None, None], dtype) for dtype in (np.float32, bool)[: len(sequences)]]
        shown, *new = self.masked_step(body, carried, slices[0], time, [*slices, None][1])
        for value in (*new, shown):
            body.output(value, shape=[None, network.hidden])
        if style.form == "loop":
            *states, y = g.Loop(steps, np.array(True), *states, body=body.body(), results=len(states) + 1)
            y = g.Slice(y, [-1], [-(2**62)], [0], [-1]) if backward else y
        else:
            count = 1 + len(sequences)
            options = {"scan_input_axes": [0, 1, 1][:count], "scan_input_directions": [int(backward)] * count}
            options |= {"scan_output_directions": [int(backward)], "num_scan_inputs": count}
            *states, y = g.Scan(*states, times, *sequences, body=body.body(), results=len(states) + 1, **options)
        return [g.Transpose(y, perm=[1, 0, 2]), *states]


def written(network, style, cell=Cell):
    g, H = Graph(), network.hidden
    time = [network.steps if style.form == "unrolled" else "time"] if network.steps else []
    x = g.input("x", ["batch", *time, network.inputs])
    if network.states:
        firsts = [g.input(f"{name}0", ["batch", H]) for name in network.state_names]
    else:
        firsts = [g.ConstantOfShape(g.Concat(g.Gather(g.Shape(x), [0]), [H], axis=0))] * len(network.state_names)
    if network.lengths:
        g.input("lengths", ["batch"], np.int64)
    for sides in network.layers:
        y, *states = zip(*(cell(network, side, style).run(g, x, firsts) for side in sides), strict=True)
        x = g.Concat(*y, axis=2) if network.steps else states[0][0]
    if network.steps:
        g.output(x, "y", ["batch", *time, H * len(network.directions)])
    for name, finals in zip(network.state_names, states, strict=True):
        g.output(g.Concat(*finals, axis=1), name, ["batch", H * len(finals)])
    return g.model()
