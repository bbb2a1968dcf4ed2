"""Linear attention as each kind of node, bare or inside a layer, and a float32 port that goes head by head."""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
from onnx import helper

from testing.operators.case import Case, Graph, chunk_of, misread, miswritten, normal, sigmoid

FORMS = ("opset 27", "opset 29", "contrib", "delta net", "packed delta net")
OTHER_SCALE = 1.7


@dataclass(frozen=True)
class Spec:
    form: str = "opset 27"
    rule: str = "gated_delta"
    lengths: tuple = (9, 9)
    query_heads: int = 2
    key_heads: int = 2
    heads: int = 2
    key_size: int = 4
    value_size: int = 6
    decay_per_key: bool = False
    has_past: bool = True
    shows_state: bool = True
    is_layer: bool = False  # projections, a normaliser and gates stand around the node
    repeats: str = ""  # "grouped" or "tiled", if the layer repeats its query and key heads before the node
    is_fused: bool = False  # the node normalises, and applies beta's sigmoid

    @property
    def is_delta_net(self):
        return "delta net" in self.form


def drawn(random):
    form, keys, group = random.choice(FORMS), int(random.choice([1, 2, 2, 3])), int(random.choice([1, 2, 2, 3]))
    rule = random.choice(["linear", "gated", "delta", "gated_delta", "gated_delta", "gated_delta"])
    is_layer, length = bool(random.random() < 0.5) and form != "packed delta net", int(random.choice([5, 12, 40, 70]))
    lengths = (length,) * int(random.integers(1, 4))
    if form == "packed delta net":
        lengths = (length, *random.integers(1, length, 2).tolist())
    shares_keys = form not in ("opset 27", "contrib") or (is_layer and random.random() < 0.6)
    key_size = int(random.choice([4, 8, 16]))
    return Spec(
        str(form),
        str(rule),
        lengths,
        query_heads=keys if shares_keys else keys * group,
        key_heads=keys,
        heads=keys * group if shares_keys else keys,
        key_size=key_size,
        value_size=int(random.choice([key_size, key_size, 6, 12])),
        decay_per_key=bool(random.random() < 0.4),
        has_past=bool(random.random() < 0.7) or form == "delta net",
        shows_state=bool(random.random() < 0.6),
        is_layer=is_layer,
        repeats=str(random.choice(["grouped", "tiled"])) if shares_keys and form in ("opset 27", "contrib") else "",
        is_fused="delta net" in form and not is_layer and bool(random.random() < 0.5),
    )


def case_of(spec, random):
    widths = {"query": spec.query_heads * spec.key_size, "key": spec.key_heads * spec.key_size}
    widths["value"] = spec.heads * spec.value_size
    if "gated" in spec.rule:
        widths["decay"] = spec.heads * (spec.key_size if spec.decay_per_key else 1)
    if "delta" in spec.rule:
        widths["beta"] = spec.heads
    positions = (sum(spec.lengths),) if spec.form == "packed delta net" else (len(spec.lengths), spec.lengths[0])
    weights, inputs = {}, {}
    if spec.is_layer:
        inputs["x"] = normal(random, *positions, 12)
        weights = {name: normal(random, 12, width) / 3 for name, width in widths.items()}
        weights["out"] = normal(random, max(spec.query_heads, spec.heads) * spec.value_size, 12) / 3
    else:
        inputs = {name: _bare(spec, name, normal(random, *positions, width)) for name, width in widths.items()}
    if spec.has_past:
        matrix = (spec.value_size, spec.key_size) if spec.is_delta_net else (spec.key_size, spec.value_size)
        inputs["past"] = normal(random, len(spec.lengths), spec.heads, *matrix) / 2
    port = partial(_port, spec, weights, inputs)
    return Case(str(spec), _model(spec, weights, inputs, list(widths), port("")), inputs, port, _faults(spec))


def _bare(spec, name, values):
    """Return an input as a layer would make it."""
    if name == "key" and not spec.is_fused:  # short enough to keep the delta rule stable, but not of length 1
        return values / np.float32(1.5 * spec.key_size**0.5)
    if name == "decay":
        return -np.logaddexp(0, values - 1)
    return sigmoid(values) if name == "beta" and not spec.is_fused else values


def _faults(spec):
    faults = ["head-order.grouped" if spec.repeats == "tiled" else "head-order.tiled", "state.read-before-write"]
    faults += ["state.ignored", "state.transposed", "state.transposed.past", "state.carried-across-rows"]
    faults += [f"state.not-carried-every-{chunk}" for chunk in (3, 10, 32, 64) if 2 * chunk > spec.lengths[0] // 2]
    faults += ["scale.query.left-out", "scale.query.value-size", "scale.query.all-heads", "scale.query"]
    is_normalised = spec.is_layer or spec.is_fused
    faults.append("scale.normalisation-lost" if is_normalised else "scale.normalisation-added")
    if "gated" in spec.rule:
        faults += ["decay.after-write", "decay.not-exponentiated", "decay.after-retrieval", "decay.base-two"]
        faults += ["decay.other-axis"] * (spec.decay_per_key and spec.key_size == spec.value_size)
    return faults + ["activation.beta-sigmoid-twice", "update-gate.beta-ignored"] * ("delta" in spec.rule)


def _model(spec, weights, inputs, roles, outputs):
    graph, given = Graph(), {name: name for name in inputs}
    positions = outputs["y"].shape[:-1]
    if spec.is_layer:
        given |= {name: graph.op("MatMul", "x", graph.store(f"{name}.weight", weights[name])) for name in roles}
        for name in ("query", "key"):
            given[name] = graph.reshaped(_normalised_heads(graph, spec, given[name], positions), *positions, -1)
        if "decay" in given:
            given["decay"] = graph.op("Neg", graph.op("Softplus", given["decay"]))
        if "beta" in given:
            given["beta"] = graph.op("Sigmoid", given["beta"])
    results = ["read", "present"]
    if spec.is_delta_net:
        for name, size in (("query", spec.key_size), ("key", spec.key_size), ("value", spec.value_size)):
            given[name] = graph.reshaped(given[name], *positions, -1, size)
        if "decay" in given and spec.decay_per_key:
            given["decay"] = graph.reshaped(given["decay"], *positions, -1, spec.key_size)
        if spec.form == "packed delta net":
            given["starts"] = graph.store("starts", np.cumsum([0, *spec.lengths], dtype=np.int32))
        order, attributes = ("query", "key", "value", "starts", "decay", "beta", "past"), {}
        if spec.is_fused:
            attributes = {"qk_l2_norm": 1} | ({"beta_activation": "sigmoid"} if "beta" in given else {})
    else:
        order = ("query", "key", "value", "past", "decay", "beta")
        attributes = {"q_num_heads": spec.query_heads, "kv_num_heads": spec.key_heads}
        if spec.repeats:
            attributes = dict.fromkeys(attributes, spec.heads)
        elif spec.heads > spec.key_heads:
            attributes["v_num_heads"] = spec.heads
    operator = "GatedDeltaNet" if spec.is_delta_net else "LinearAttention"
    names, domain = [given.get(role, "") for role in order], "" if "opset" in spec.form else "com.microsoft"
    graph.nodes.append(
        helper.make_node(operator, names, results, "mixer", None, domain, update_rule=spec.rule, **attributes)
    )
    read = graph.reshaped("read", *positions, -1)
    last = graph.op("MatMul", read, graph.store("out.weight", weights["out"])) if spec.is_layer else read
    graph.nodes.append(helper.make_node("Identity", [last], ["y"]))
    return graph.model(inputs, outputs, int(spec.form[-2:]) if "opset" in spec.form else 21)


def _normalised_heads(graph, spec, tensor, positions):
    heads = graph.reshaped(tensor, *positions, -1, spec.key_size)
    squares = graph.op("ReduceSum", graph.op("Mul", heads, heads), graph.integers([-1]))
    heads = graph.op("Div", heads, graph.op("Sqrt", squares))
    if not spec.repeats:
        return heads
    axis, copies = -2 if spec.repeats == "grouped" else -3, spec.heads // spec.key_heads
    spread = [copies, 1] if spec.repeats == "grouped" else [copies, 1, 1]
    return graph.op("Expand", graph.op("Unsqueeze", heads, graph.integers([axis])), graph.integers(spread))


def _port(spec, weights, inputs, fault):
    given = {name: inputs["x"] @ matrix for name, matrix in weights.items() if name != "out"} or dict(inputs)
    positions, total = given["query"].shape[:-1], sum(spec.lengths)
    q, k = (given[name].reshape(total, -1, spec.key_size) for name in ("query", "key"))
    if (spec.is_layer or spec.is_fused) != ("normalisation" in fault):
        q, k = (x / np.sqrt((x * x).sum(-1, keepdims=True) + np.float32(1e-12)) for x in (q, k))
    tokens = {"q": q, "k": k, "v": given["value"].reshape(total, spec.heads, -1)}
    if "decay" in given:
        g = (-np.logaddexp(0, given["decay"]) if spec.is_layer else given["decay"]).reshape(total, spec.heads, -1)
        tokens["g"] = {"decay.not-exponentiated": g, "decay.base-two": 2**g}.get(fault, np.exp(g))
    if "beta" in given:
        beta = (sigmoid(given["beta"]) if spec.is_layer or spec.is_fused else given["beta"]).reshape(total, -1)
        tokens["beta"] = {"activation.beta-sigmoid-twice": sigmoid(beta), "update-gate.beta-ignored": beta**0}.get(
            fault, beta
        )

    past = np.zeros((len(spec.lengths), spec.heads, spec.key_size, spec.value_size), np.float32)
    if spec.has_past and fault != "state.ignored":
        is_misread = fault in ("state.transposed", "state.transposed.past")
        past = inputs["past"].reshape(past.shape)
        past = misread(past) if spec.is_delta_net != is_misread else past
    read, present = _recurrence(spec, tokens, past, fault)
    y = read.reshape(*positions, -1)
    outputs = {"y": y @ weights["out"] if spec.is_layer else y}
    if spec.shows_state:
        present = miswritten(present) if spec.is_delta_net != (fault == "state.transposed") else present
        outputs["present"] = present.reshape(present.swapaxes(-1, -2).shape if spec.is_delta_net else present.shape)
    return outputs


def _recurrence(spec, tokens, past, fault):
    out_heads, is_tiled = max(spec.heads, spec.query_heads), (spec.repeats == "tiled") != ("head-order" in fault)

    def serving(head, count, among):
        return head % count if is_tiled else head // (among // count)

    scale = {
        "scale.query.left-out": 1.0,
        "scale.query.value-size": spec.value_size**-0.5,
        "scale.query.all-heads": (spec.key_size * (spec.heads if spec.repeats else spec.query_heads)) ** -0.5,
        "scale.query": OTHER_SCALE * spec.key_size**-0.5,
    }.get(fault, spec.key_size**-0.5)
    read, present = np.zeros((len(tokens["q"]), out_heads, spec.value_size), np.float32), past.copy()
    for row, (start, end) in enumerate(pairwise(np.cumsum([0, *spec.lengths]))):
        for head in range(spec.heads):
            S = present[row - 1, head] if row and fault == "state.carried-across-rows" else past[row, head]
            readers = [h for h in range(out_heads) if serving(h, spec.heads, out_heads) == head]
            for t in range(start, end):
                if chunk_of(fault) and t > start and not (t - start) % chunk_of(fault):
                    S = 0 * S
                key = tokens["k"][t, serving(head, spec.key_heads, spec.heads)]
                S, before = _step(S, key, {name: x[t, head] for name, x in tokens.items() if name not in "qk"}, fault)
                for reader in readers:
                    query = tokens["q"][t, serving(reader, spec.query_heads, out_heads)]
                    read[t, reader] = scale * query @ (before if fault == "state.read-before-write" else S)
            present[row, head] = S
    return read, present


def _step(S, key, token, fault):
    """Return one head's state after a token, and before the token was written."""
    g = token.get("g", np.ones(1, np.float32))
    g = g[None, :] if fault == "decay.other-axis" else g[:, None]
    decayed = S if fault == "decay.after-write" else g * S
    v = token["v"]
    if "beta" in token:
        v = token["beta"] * (v - (S if fault == "decay.after-retrieval" else decayed).T @ key)
    new = decayed + np.outer(key, v)
    return (g * new if fault == "decay.after-write" else new), decayed
