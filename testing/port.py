"""The other side: onnxruntime where ONNX can express a layer, and a plain NumPy loop where it has quirks.

This shares no code with the package. A node's quirks, for each direction, say how its loop departs from ONNX.
"""

import os

import numpy as np

from testing.models import DEFAULT_FUNCTIONS, GATES, Node, graph_model, recurrent_node

FUNCTIONS = {
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Tanh": np.tanh,
    "Relu": lambda x: np.maximum(x, 0),
    "Softsign": lambda x: x / (1 + abs(x)),
    "Softplus": lambda x: np.log1p(np.exp(x)),
    "LeakyRelu": lambda x, alpha: np.where(x < 0, alpha * x, x),
    "Elu": lambda x, alpha: np.where(x < 0, alpha * (np.exp(x) - 1), x),
    "Affine": lambda x, alpha, beta: alpha * x + beta,
    "HardSigmoid": lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1),
}


def session_for(model):
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def run_onnx(model, inputs):
    session = session_for(model)
    return dict(zip([output.name for output in session.get_outputs()], session.run(None, inputs), strict=True))


def looped_node(gates, sides):
    """A node that runs in the loop. Each side is W, R, Wb and Rb, with their blocks in the order of `gates`."""
    op = next(op for op, stored in GATES.items() if sorted(stored) == sorted(gates))
    order = [gates.index(gate) for gate in GATES[op]]

    def reordered(tensor):
        return tensor.reshape(len(gates), -1)[order].reshape(tensor.shape)

    W, R, Wb, Rb = (np.stack([reordered(tensor) for tensor in tensors]) for tensors in zip(*sides, strict=True))
    direction, weights = "bidirectional" if len(sides) == 2 else "forward", {"W": W, "R": R, "B": np.hstack([Wb, Rb])}
    functions = [list(DEFAULT_FUNCTIONS[op]) for _ in sides]
    return Node("", op, direction, weights, functions, {}, [{"loop": True} for _ in sides])


def run_model(model):
    """The saved outputs."""
    X, outputs = model.inputs["X"], {}
    for depth, node in enumerate(model.nodes):
        with np.errstate(all="ignore"):
            computed = run_node(node, model.feed(depth) | {"X": X})
        outputs |= {"Y": computed["Y"]} | {f"Y_{state}{depth}": computed[state] for state in node.states}
        X = np.concatenate(list(computed["Y"].swapaxes(0, 1)), axis=-1)
    if model.head is not None:
        outputs["logits"] = np.concatenate(list(computed["h"]), axis=-1) @ model.head
    return {name: outputs[name] for name in model.saved}


def run_node(node, feed):
    for edit in node.before:
        feed = feed | edit(feed)
    feed = {role: np.ascontiguousarray(tensor) for role, tensor in feed.items() if tensor is not None}
    compute = _run_loop if any(node.quirks) else _run_onnxruntime
    outputs = compute(node, feed)
    if leaked := node.quirks[0].get("leaked"):
        outputs = compute(node, feed | {state: outputs[state] for state in leaked})
    for edit in node.after:
        outputs = outputs | edit(outputs)
    return outputs


def _run_onnxruntime(node, feed):
    ranks = {"Y": 4} | {f"Y_{state}": 3 for state in node.states}
    made, weights = recurrent_node(node, {role: role for role in feed}, list(ranks))
    outputs = run_onnx(graph_model([made], feed, ranks, weights), feed)
    return {name[-1]: tensor for name, tensor in outputs.items()}


def _run_loop(node, feed):
    """Sums are in float32 or wider, and each step's state is stored in the model's type."""
    X = feed["X"]
    T, N, D, H = *X.shape[:2], len(node.sides), node.hidden
    zeros = np.zeros((D, N, H), X.dtype)
    outputs = {"Y": np.zeros((T, D, N, H), X.dtype), "h": zeros.copy(), "c": zeros.copy()}
    for side in node.sides:
        step, quirks = _cell(node, side, X.dtype), node.quirks[side]
        backward = (node.direction == "reverse" or side == 1) != quirks.get("flipped", False)
        # Operands may be quantised over the whole batch, so their rows run together. They then take no lengths.
        for row in [slice(None)] if "operands" in quirks else range(N):
            length = feed["lengths"][row] if "lengths" in feed and "no_lengths" not in quirks else T
            initial = tuple(feed.get(state, zeros)[side, row] for state in "hc")
            Y, final = _run_row(step, X[:, row], length, initial, backward, quirks)
            outputs["Y"][:, side, row], (outputs["h"][side, row], outputs["c"][side, row]) = Y, final
    return outputs


def _run_row(step, X, length, initial, backward, quirks):
    T, zero = len(X), np.zeros_like(initial[0])
    times, padding = list(range(length)), list(range(length, T))
    if backward:
        times = list(range(T))[::-1] if quirks.get("start") == "padding" else times[::-1]
        padding.reverse()
    Y, state, history = np.zeros((T, *zero.shape), X.dtype), initial, [initial]
    for count, time in enumerate(times):
        if count and count in quirks.get("restarts", ()):
            fresh = (zero, zero) if quirks.get("restart_from_zero") else initial
            state = tuple((fresh if name in quirks["lost"] else state)[k] for k, name in enumerate("hc"))
        state = step(X[time], *state, count == 0)
        history.append(state)
        Y[time] = state[1 if quirks.get("shows_c") else 0] if time < length else 0
    running, padded = state, quirks.get("padded")
    if not padded and quirks.get("final") != "running":
        padding = []
    for time in padding:
        running = step(X[time], *running, False)
        Y[time] = {"repeat": state, "running": running, "frozen": step(X[time], *state, False), None: (0,)}[padded][0]
    if quirks.get("output_reversed"):
        Y[:length] = Y[:length][::-1].copy()
    finals = {"running": running, "first": history[1], "stale": history[-2], None: state}
    return Y, (finals | {"padded": state if length == T else (zero, zero)})[quirks.get("final")]


def _cell(node, side, dtype):
    quirks, H = node.quirks[side], node.hidden
    settings = node.attributes | quirks
    weights = {name: tensor[side].astype(np.promote_types(dtype, np.float32)) for name, tensor in node.weights.items()}
    W, R = weights["W"], weights["R"]
    Wb, stored_Rb = np.split(weights.get("B", np.zeros(2 * len(W), np.float32)), 2)
    Pi, Po, Pf = np.split(weights.get("P", np.zeros(3 * H, np.float32)), 3)
    formulas = FUNCTIONS | quirks.get("approximations", {})
    f = [lambda x, given=given: formulas[given[0]](x, *given[1:]) for given in node.functions[side]]
    operand, stored = (quirks.get(name, lambda value: value) for name in ("operands", "stored_state"))

    def by_gate(value, matrix, bias):
        return (operand(value) @ matrix.T + bias).reshape(*value.shape[:-1], -1, H).swapaxes(0, -2)

    def clip(place, value):
        limited = "clip" in settings and place in quirks.get("clipped", ["inputs"])
        return np.clip(value, -settings["clip"], settings["clip"]) if limited else value

    def candidate(value):
        return f[1](f[1](value)) if quirks.get("candidate_twice") else f[1](value)

    def step(x, h, c, first):
        Rb = stored_Rb * (np.arange(len(W)) < quirks.get("first_bias_rows", len(W))) if first else stored_Rb
        from_x, from_h = by_gate(x, W, Wb), by_gate(h, R, Rb)
        total = from_x + from_h
        if node.op == "RNN":
            h = f[0](clip("inputs", total[0]))
        elif node.op == "GRU":
            z, r = f[0](clip("inputs", total[:2]))
            inner = r * from_h[2] if settings.get("linear_before_reset") else (r * h) @ R[2 * H :].T + Rb[2 * H :]
            z = 1 - z if quirks.get("update_flipped") else z
            h = z * h + (1 - z) * candidate(clip("inputs", from_x[2] + inner))
        else:
            i, forget = f[0](clip("inputs", total[0] + Pi * c)), f[0](clip("inputs", total[2] + Pf * c))
            if settings.get("input_forget"):
                i, forget = (1 - forget, forget) if quirks.get("keeps_forget") else (i, 1 - i)
            previous, c = (
                c,
                clip("cell", (forget + quirks.get("after_forget", 0)) * c + i * candidate(clip("inputs", total[3]))),
            )
            o = f[0](clip("inputs", total[1] + Po * (previous if quirks.get("old_peephole") else c)))
            h = o * f[2](clip("output", c))
        return stored(h).astype(dtype), c.astype(dtype)

    return _unit_by_unit(step) if quirks.get("in_place") else step


def _unit_by_unit(step):
    """The step of a loop that overwrites h as it goes, so that each unit sees the new values of those before it."""

    def in_place(x, h, c, first):
        h, c = h.copy(), c.copy()
        for unit in range(h.shape[-1]):
            h[..., unit], c[..., unit] = (state[..., unit] for state in step(x, h, c, first))
        return h, c

    return in_place
