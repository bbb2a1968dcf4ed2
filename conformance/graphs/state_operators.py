"""The nodes that are `RecurrentOperator`s: ONNX's LinearAttention and CausalConvWithState, and onnxruntime's three."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from conformance.graphs.nodes import by_role, node_attributes
from conformance.graphs.walking import ONNX_DOMAINS, all_nodes
from conformance.reference.layer import Array, Tensors
from conformance.reference.operators.base import RecurrentOperator, Rows, sigmoid
from conformance.reference.operators.causal_conv import CausalConv
from conformance.reference.operators.linear_attention import LinearAttention

CONTRIB_DOMAIN = "com.microsoft"
Call = Callable[[RecurrentOperator, Rows], Tensors]
Attributes = Mapping[str, Any]


def _rule_needs(attributes: Attributes) -> list[str]:
    """Return the inputs that the update rule takes beside query, key and value."""
    rules = {"linear": [], "gated": ["decay"], "delta": ["beta"], "gated_delta": ["decay", "beta"]}
    rule = attributes.get("update_rule", "gated_delta")
    if rule not in rules:
        raise ValueError(f"its update_rule {rule!r} is unknown")
    return rules[rule]


def _by_heads(given: Tensors, attributes: Attributes, count: int, heads: int) -> Tensors:
    """Return decay and beta, where the update rule takes them, with an axis for the tokens and one for the heads."""
    tokens = {}
    for name in _rule_needs(attributes):
        if name not in given:
            raise ValueError(f"its update rule needs {name}")
        width = given[name].size // count if count else heads
        tokens[name] = given[name].reshape((count, heads, width // heads) if name == "decay" else (count, width))
    return tokens


def _linear_attention(given: Tensors, attributes: Attributes, outputs: int, call: Call) -> list[Array]:
    batch, length, width = given["query"].shape
    heads = attributes.get("v_num_heads") or attributes["kv_num_heads"]
    key_size, value_size = width // attributes["q_num_heads"], given["value"].shape[2] // heads
    tokens = _by_heads(given, attributes, batch * length, heads)
    for name, size in (("query", key_size), ("key", key_size), ("value", value_size)):
        tokens[name] = given[name].reshape(batch * length, given[name].shape[2] // size, size)
    rows = Rows(tokens, _even_starts(batch, length), given.get("past_state"), wants_states=outputs > 2)
    results = call(LinearAttention(scale=attributes.get("scale") or key_size**-0.5), rows)
    state = (heads, key_size, value_size)
    shapes = [(batch, length, results["output"].shape[1] * value_size), (batch, *state), (batch, length, *state)]
    return [result.reshape(shape) for result, shape in zip(results.values(), shapes, strict=False)]


def _gated_delta_net(given: Tensors, attributes: Attributes, outputs: int, call: Call) -> list[Array]:
    past = given.get("initial_state")
    if "key" not in given:
        given = given | _unpacked(given["query"], *given["initial_state"].shape[1:])
    *positions, heads, value_size = given["value"].shape
    count, key_size = int(np.prod(positions)), given["key"].shape[-1]
    tokens = _by_heads(given, attributes, count, heads)
    tokens |= {name: given[name].reshape(count, *given[name].shape[-2:]) for name in ("query", "key", "value")}
    if "decay" in tokens:
        tokens["decay"] = _activated_decay(tokens["decay"], given, attributes)
    if "cu_seqlens" in given:
        starts = given["cu_seqlens"].tolist()
    else:
        batch = positions[0] if len(positions) == 2 else len(given["initial_state"])
        starts = _even_starts(batch, count // batch)
    operator = LinearAttention(
        scale=attributes.get("scale") or key_size**-0.5,
        normalised=("query", "key") if attributes.get("qk_l2_norm") else (),
        epsilon=1e-6 if attributes.get("gate_activation") in ("sigmoid", "kda") else 1e-12,  # as onnxruntime has it
        rate="sigmoid" if attributes.get("beta_activation") == "sigmoid" else "itself",
        transposes_past=True,
        transposes_present=True,
    )
    results = call(operator, Rows(tokens, starts, past))
    output = results["output"].reshape(*positions, *results["output"].shape[1:])
    return [output, results["present"].reshape(len(starts) - 1, heads, value_size, key_size)]


def _unpacked(packed: Array, heads: int, value_size: int, key_size: int) -> Tensors:
    """Return query, key and value, which lie side by side in each token."""
    width = (packed.shape[-1] - heads * value_size) // 2
    parts = zip(("query", "key", "value"), np.split(packed, [width, 2 * width], axis=-1), strict=True)
    return {
        name: part.reshape(*packed.shape[:-1], -1, value_size if name == "value" else key_size) for name, part in parts
    }


def _activated_decay(decay: Array, given: Tensors, attributes: Attributes) -> Array:
    activation = attributes.get("gate_activation", "none")
    if activation == "none":
        return decay
    speed = np.exp(given["a_log"])[:, None]
    shifted = decay + (given["dt_bias"].reshape(len(speed), -1) if "dt_bias" in given else 0)
    if activation in ("softplus", "qwen"):
        return np.asarray(-speed * np.logaddexp(0, shifted))
    return np.asarray(attributes.get("gate_lower_bound", -5.0) * sigmoid(speed * shifted))


def _causal_conv(given: Tensors, attributes: Attributes, outputs: int, call: Call) -> list[Array]:
    is_last, X = bool(attributes.get("channels_last")), given["input"]
    samples = X if is_last else X.swapaxes(1, 2)
    (batch, length), channels = samples.shape[:2], len(given["weight"])
    weights = {"taps": given["weight"][:, 0]} | ({"bias": given["bias"]} if "bias" in given else {})
    tokens = {"input": samples.reshape(batch * length, channels)}
    operator = CausalConv(
        dilation=attributes.get("dilation", 1),
        has_silu=attributes.get("activation", "none") != "none",
        transposes_past=is_last,
        transposes_present=is_last,
    )
    results = call(operator, Rows(tokens, _even_starts(batch, length), given.get("past_state"), weights))
    output, history = results["output"].reshape(samples.shape), (weights["taps"].shape[1] - 1) * operator.dilation
    if is_last:
        return [output, results["present"].reshape(batch, history, *X.shape[2:])]
    return [output.swapaxes(1, 2), results["present"].reshape(batch, channels, history)]


def _even_starts(batch: int, length: int) -> list[int]:
    return [row * length for row in range(batch + 1)]


@dataclass(frozen=True)
class NodeForm:
    """How one kind of node is read."""

    inputs: tuple[str, ...]  # the specification's names
    past: str  # the one of them that is the state
    compute: Callable[[Tensors, Attributes, int, Call], list[Array]]

    def given(self, node: onnx.NodeProto) -> dict[str, str]:
        return by_role(self.inputs, node.input)


FORMS = {
    "LinearAttention": NodeForm(
        ("query", "key", "value", "past_state", "decay", "beta"), "past_state", _linear_attention
    ),
    "GatedDeltaNet": NodeForm(
        ("query", "key", "value", "cu_seqlens", "decay", "beta", "initial_state", "a_log", "dt_bias"),
        "initial_state",
        _gated_delta_net,
    ),
    "CausalConvWithState": NodeForm(("input", "weight", "bias", "past_state"), "past_state", _causal_conv),
}
# The attributes that are read, and those that only tune a kernel.
_KNOWN_ATTRIBUTES = frozenset(
    "activation beta_activation channels_last chunk_size dilation gate_activation gate_lower_bound kv_num_heads "  # noqa: SIM905
    "q_num_heads qk_l2_norm scale update_rule v_num_heads".split()
)
_USUAL_VALUES = {"ndim": 1, "state_channels_last": -1}  # of the others, if not 0


def is_state_operator(node: onnx.NodeProto) -> bool:
    """Return whether the reference computes this node. With windows of states or several dimensions, it does not."""
    if node.op_type not in FORMS or node.domain not in (*ONNX_DOMAINS, CONTRIB_DOMAIN):
        return False
    if node.domain == CONTRIB_DOMAIN and any(node.output[2:]):
        return False
    others = {name: value for name, value in node_attributes(node).items() if name not in _KNOWN_ATTRIBUTES}
    return all(value == _USUAL_VALUES.get(name, 0) for name, value in others.items())


def state_operators(model: onnx.ModelProto) -> dict[str, onnx.NodeProto]:
    """Return such nodes by their labels, those inside If, Loop and Scan included."""
    return {label_of(node): node for node in all_nodes(model.graph) if is_state_operator(node)}


def label_of(node: onnx.NodeProto) -> str:
    return node.name or f"{node.op_type} {node.output[0]}"


def computed(node: onnx.NodeProto, values: Mapping[str, Array], call: Call) -> Sequence[Array]:
    """Return the outputs that the node names."""
    form, outputs = FORMS[node.op_type], len(node.output) - (not node.output[-1])
    given = {role: np.asarray(values[name]) for role, name in form.given(node).items()}
    try:
        results = form.compute(given, node_attributes(node), outputs, call)
    except KeyError as error:
        raise ValueError(f"it lacks {error}") from error
    return [result for name, result in zip(node.output, results, strict=False) if name]
