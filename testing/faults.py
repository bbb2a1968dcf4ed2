"""The faults that have a name. Each generator yields those that suit a node, as edits of a copy of it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from testing.models import DEFAULT_FUNCTIONS, GATES


class Fault(NamedTuple):
    name: str  # what the diagnosis should call it
    edit: Callable  # (node, directions)
    one_sided: bool = True  # whether it can befall one direction alone
    weight: float = 1.0  # how often it is drawn, among those of its generator
    lowest_only: bool = False  # whether it befalls what enters the model, and so only the first layer


def weights(names, change):
    """Pass each direction's W, R, Wb, Rb or P through `change`."""

    def edit(node, sides):
        for side in sides:
            parts = {name: tensor[side] for name, tensor in node.weights.items()}
            if "B" in parts:
                parts["Wb"], parts["Rb"] = np.split(parts["B"], 2)
            for name in names:
                if name in parts:
                    parts[name][...] = np.array(change(parts[name])).reshape(parts[name].shape)

    return edit


def quirk(**values):
    return lambda node, sides: [node.quirks[side].update(values) for side in sides]


def attribute(name, value):
    """An attribute where it holds for the whole node, and a quirk otherwise."""

    def edit(node, sides):
        if len(sides) < len(node.sides):
            return quirk(**{name: value})(node, sides)
        return node.attributes.update({name: value})

    return edit


def blocks(tensor, count):
    return tensor.reshape(count, len(tensor) // count, -1)


def weight_layout(node, feed, random):
    G, H, width = len(GATES[node.op]), node.hidden, node.weights["W"].shape[2]
    layouts = {"transposed": lambda M: M.reshape(M.shape[::-1]).T, "reshaped": lambda M: M.T}
    if G > 1:
        layouts["gates-transposed"] = lambda M: M.reshape(G, -1, H).swapaxes(1, 2)
        layouts["gates-reshaped"] = lambda M: blocks(M, G).swapaxes(1, 2)
        yield Fault("weight-layout.interleaved", weights(ALL, lambda M: M.reshape(H, G, -1).swapaxes(0, 1)))
        yield Fault("weight-layout.deinterleaved", weights(ALL, lambda M: blocks(M, G).swapaxes(0, 1)))
    for layout, change in layouts.items():
        for scope in ("WR", "W", "R"):
            label = layout if scope == "WR" else f"{layout}.{scope}"
            yield Fault(f"weight-layout.{label}", weights(scope, change), weight=0.5)

    def rejoin(first, second):
        def edit(node, sides):
            for side in sides:
                one, other = node.weights[first][side], node.weights[second][side]
                other[...], one[...] = np.split(np.hstack([one, other]), [other.shape[1]], axis=1)

        return edit

    yield Fault("weight-layout.swapped" if width == H else "weight-layout.joined-h-first", rejoin("W", "R"))
    if width != H:
        yield Fault("weight-layout.joined-x-first", rejoin("R", "W"))

    def as_cudnn_reads_it(node, sides):
        W, R, B = (node.weights[name] for name in "WRB")
        flat = np.concatenate([part.ravel() for part in (W[0], R[0], B[0], W[1], R[1], B[1])])
        for part in (W[0], R[0], W[1], R[1], B[0], B[1]):
            part[...], flat = flat[: part.size].reshape(part.shape), flat[part.size :]

    if len(node.sides) == 2 and "B" in node.weights:
        yield Fault("weight-layout.buffer-by-direction-as-biases-last", as_cudnn_reads_it, one_sided=False)


ALL = ("W", "R", "Wb", "Rb")


def gate_order(node, feed, random):
    return gates_read_as(node, "".join(random.permutation(list(GATES[node.op]))))


def gates_read_as(node, read_as):
    stored = GATES[node.op]
    order = [read_as.index(gate) for gate in stored]
    scopes = {"": ALL, ".W": ["W"], ".R": ["R"]}
    if "B" in node.weights:
        scopes |= {".WR": "WR", ".B": ALL[2:], ".Wb": ["Wb"], ".Rb": ["Rb"]}
    if read_as == stored:
        return
    for label, names in scopes.items():
        edit = weights(names, lambda tensor: blocks(tensor, len(stored))[order])
        yield Fault(f"gate-order.{read_as}{label}", edit, weight=1 if label else 8)


def bias(node, feed, random):
    if "B" not in node.weights:
        return

    def halves(change):
        return weights("B", lambda B: change(*np.split(B, 2)))

    for verb, factor in (("dropped", 0), ("doubled", 2)):
        for label, name in (("", "B"), (".Wb", "Wb"), (".Rb", "Rb")):
            yield Fault(f"bias.{verb}{label}", weights([name], lambda half, factor=factor: half * factor))
    yield Fault("bias.input-twice", halves(lambda Wb, Rb: [Wb, Wb]))
    if node.op == "GRU":
        yield Fault("bias.halves-swapped", halves(lambda Wb, Rb: [Rb, Wb]), weight=2)
        yield Fault("bias.merged-outside", halves(lambda Wb, Rb: [Wb + Rb, 0 * Rb]), weight=2)
        yield Fault("bias.inner-dropped", weights(["Rb"], lambda Rb: Rb * (np.arange(len(Rb)) < 2 * node.hidden)))


def forget_constant(node, feed, random):
    if node.op == "LSTM" and "B" in node.weights:
        yield added_to_forget_gate(node, random.choice([1, 1, -1, round(random.uniform(0.3, 3), 2)]))


def added_to_forget_gate(node, value):
    added = value * np.repeat([0, 0, 1, 0], node.hidden)
    return Fault(f"bias.forget{value:+.3g}", weights(["Wb"], lambda Wb: Wb + added))


def reset_gate(node, feed, random):
    if node.op == "GRU":
        after = 1 - node.attributes.get("linear_before_reset", 0)
        yield Fault(f"reset-gate.{'after' if after else 'before'}", attribute("linear_before_reset", after))


def update_gate(node, feed, random):
    if node.op == "GRU":
        yield Fault("update-gate.flipped", quirk(update_flipped=True))


def functions(change):
    def edit(node, sides):
        for side in sides:
            node.functions[side] = change(node.functions[side])

    return edit


def function_at(position, function):
    return functions(lambda listed: [function if k == position else kept for k, kept in enumerate(listed)])


def activation(node, feed, random):
    others = {"relu": ("Relu",), "softsign": ("Softsign",), "sigmoid": ("Sigmoid",), "identity": ("Affine", 1.0, 0.0)}
    for label, function in others.items():
        yield Fault(f"activation.candidate-{label}", function_at(int(node.op != "RNN"), function))
        if node.op == "LSTM":
            yield Fault(f"activation.output-{label}", function_at(2, function), weight=0.5)
    declared = {function[0] for listed in node.functions for function in listed}
    if node.op != "RNN" and "HardSigmoid" not in declared:
        for label, slope in (("0.2", 0.2), ("1/6", 1 / 6)):
            yield Fault(f"activation.gate-hardsigmoid{label}", function_at(0, ("HardSigmoid", slope, 0.5)), weight=2)
    if "HardSigmoid" in declared:
        edit = functions(lambda listed: [(f[0], 1 / 6, f[2]) if len(f) == 3 else f for f in listed])
        yield Fault("activation.slope1/6", edit, weight=4)
    if any(listed != DEFAULT_FUNCTIONS[node.op] for listed in node.functions):
        yield Fault("activation.ignored", functions(lambda _: DEFAULT_FUNCTIONS[node.op]), weight=6)
        defaults = {"LeakyRelu": (0.01,), "Elu": (1.0,), "HardSigmoid": (0.2, 0.5)}
        edit = functions(lambda listed: [(f[0], *defaults.get(f[0], ())) for f in listed])
        yield Fault("activation.default-parameters", edit, weight=4)
        if node.functions[0] != node.functions[-1]:
            yield Fault("activation.shared", functions(lambda _: node.functions[0]), one_sided=False, weight=4)


def clip(node, feed, random):
    if "clip" in node.attributes:
        yield Fault("clip.ignored", attribute("clip", 1e30), weight=2)
    if "clip" in node.attributes and node.op == "LSTM":
        for places in ("cell", "inputs+output", "inputs+cell"):
            yield Fault(f"clip.{places}", quirk(clipped=places.split("+")))


def peephole(node, feed, random):
    if "P" in node.weights:
        yield Fault("peephole.ignored", weights("P", np.zeros_like))
        yield Fault("peephole.previous-cell", quirk(old_peephole=True))
        for read_as in ("ifo", "fio"):
            order = [read_as.index(gate) for gate in "iof"]
            yield Fault(f"peephole.{read_as}", weights("P", lambda P, order=order: blocks(P, 3)[order]))


def coupled_gates(node, feed, random):
    if "input_forget" in node.attributes:
        yield Fault("coupled-gates.ignored", attribute("input_forget", 0))
        yield Fault("coupled-gates.from-forget", quirk(keeps_forget=True))


def inputs(change):
    return lambda node, sides: node.before.append(change)


def outputs(change):
    return lambda node, sides: node.after.append(change)


def direction(node, feed, random):
    def declare(name):
        return lambda node, sides: setattr(node, "direction", name)

    def take_weights(order):
        return lambda node, sides: node.weights.update({name: tensor[order] for name, tensor in node.weights.items()})

    if node.direction == "forward":
        yield Fault("direction.reversed", declare("reverse"))
        return
    yield Fault(
        "direction.output-left-reversed", lambda node, _: node.quirks[node.sides[-1]].update(output_reversed=1), False
    )
    if node.direction == "reverse":
        yield Fault("direction.not-reversed", declare("forward"))
        yield Fault("direction.input-not-reversed", quirk(flipped=True, output_reversed=True), weight=0.3)
        return
    yield Fault("direction.time-flipped@backward", lambda node, _: node.quirks[1].update(flipped=True), False)
    yield Fault("direction.weights-swapped", take_weights([1, 0]), False)
    yield Fault("direction.weights-shared", take_weights([0, 0]), False, 0.5)
    yield Fault("direction.swapped", outputs(lambda out: {k: np.flip(v, -3) for k, v in out.items()}), False)
    summed = outputs(lambda out: {"Y": out["Y"].sum(axis=1, keepdims=True).repeat(2, axis=1)})
    yield Fault("direction.merged-sum", summed, False, 0.5)


def axes(node, feed, random):
    T, N, _ = feed["X"].shape

    def reshape_x(change):
        return inputs(lambda feed: {"X": change(feed["X"])})

    def reshape_y(order):
        return outputs(lambda out: {"Y": out["Y"].transpose(order).reshape(out["Y"].shape)})

    def along_the_batch(node, sides):
        node.before.append(lambda feed: {"X": feed["X"].swapaxes(0, 1)})
        node.after.insert(0, lambda out: {"Y": out["Y"].swapaxes(0, 2)})

    yield Fault("axes.X-NTI-as-TNI", reshape_x(lambda X: X.swapaxes(0, 1).reshape(X.shape)), False)
    yield Fault("axes.X-TNI-as-NTI", reshape_x(lambda X: X.reshape(N, len(X), -1).swapaxes(0, 1)), False)
    yield Fault("axes.Y-NTDH-as-TDNH", reshape_y([2, 0, 1, 3]), False)
    if len(node.sides) == 2:
        yield Fault("axes.Y-TNDH-as-TDNH", reshape_y([0, 2, 1, 3]), False)
    if T == N:
        yield Fault("axes.batch-is-time", along_the_batch, False, 3)


def padding(node, feed, random):
    if "lengths" not in feed:
        return
    yield Fault("padding.lengths-ignored", quirk(no_lengths=True), weight=2)
    for padded in ("repeat", "running", "frozen"):
        yield Fault(f"padding.steps-{padded}", quirk(padded=padded))
    for final in ("running", "padded"):
        yield Fault(f"padding.final-{final}", quirk(final=final), weight=0.5)
    if node.direction != "forward":
        yield Fault("padding.reverse-from-padding", quirk(start="padding"), False, 2)


def state(node, feed, random):
    T, is_lstm = len(feed["X"]), node.op == "LSTM"

    def ignore(states):
        def edit(node, sides):
            kept = np.array([side not in sides for side in node.sides])[:, None, None]
            node.before.append(lambda feed: {name: feed[name] * kept for name in states if name in feed})

        return edit

    def swap(tensors):
        return {"h": tensors["c"], "c": tensors["h"]}

    if "h" in feed:
        yield Fault("state.initial-ignored", ignore(node.states), weight=3)
        if is_lstm:
            yield from (Fault(f"state.initial-ignored.{name}", ignore(name)) for name in "hc")
            yield Fault("state.h-c-swapped.initial", inputs(swap), False, 2)
        if len(node.sides) == 2:
            edit = inputs(lambda feed: {name: feed[name][::-1] for name in node.states})
            yield Fault("state.initial-directions-swapped", edit, False)
    elif "B" in node.weights and node.op == "GRU":
        yield Fault("state.omitted-skips-inner-bias", quirk(first_bias_rows=2 * node.hidden), False)
    if is_lstm:
        yield Fault("state.h-c-swapped.final", outputs(swap), False)
    yield Fault("state.leaked", quirk(leaked=node.states), False)
    yield Fault("state.final-stale", quirk(final="stale"), weight=0.3)
    if T > 1:
        yield from state_lost_every(node, int(random.integers(1, T)), T)


def state_lost_every(node, chunk, T):
    for lost in ("hc", "h", "c") if node.op == "LSTM" else ("hc",):
        name = f"state.not-carried-every-{chunk}"
        if lost != "hc":
            name += f".{lost}"
        yield Fault(name, quirk(restarts=range(0, T, chunk), lost=lost), False, len(lost) - 0.5)


# In the order in which they are planted, which is that of a port: load the weights, compute, hand the outputs on.
GENERATORS = (
    weight_layout, gate_order, bias, forget_constant, reset_gate, update_gate, activation, clip, peephole,
    coupled_gates, direction, axes, padding, state,
)  # fmt: skip
