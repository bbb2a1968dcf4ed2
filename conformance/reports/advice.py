"""What the author of a runtime or an exporter is told: the rule that the fault breaks.

A model's owner is told `Cause.remedy` instead, by `diagnose`.
"""

from conformance.causes.cause import Cause

# By the start of a cause's name: the longest that fits is taken, and a kind alone is the shortest.
_SPECIFIED = {
    "gate-order": "the gate blocks of W, R and B are z,r,h for a GRU and i,o,f,c for an LSTM",
    "weight-layout": "W is [directions, gates x hidden, inputs] and R is [directions, gates x hidden, hidden], "
    "with each gate's rows in one block",
    "bias": "B is all of Wb and then all of Rb, and both are added, whether B is an initializer or an input",
    "bias.merged": "with linear_before_reset=1 the candidate is g(X Wh + r * (H Rh + Rbh) + Wbh), and with 0 it is "
    "g(X Wh + (r * H) Rh + Rbh + Wbh)",
    "bias.forget": "the forget gate gets its blocks of Wb and Rb, and no constant",
    "reset-gate": "linear_before_reset=0, the default, gives (r * H) Rh + Rbh, and any other value r * (H Rh + Rbh)",
    "update-gate": "the new state is (1 - z) * candidate + z * H",
    "activation": "the list of activations has the forward direction's functions, and then the backward one's",
    "activation.missing-parameters": "an omitted alpha or beta has the default of the operator of the same name",
    "activation.default-parameters": "activation_alpha and activation_beta are consumed in the order of the functions",
    "activation.parameters": "activation_alpha and activation_beta are consumed in the order of the functions",
    "clip": "clip bounds the input of each activation to [-clip, +clip], and without it nothing is bounded",
    "peephole": "P holds Pi, Po and Pf; i and f add theirs times the previous c, and o times the new c",
    "coupled-gates": "input_forget=1 couples the input and forget gates, and 0 leaves them apart",
    "direction": "a reverse pass runs from a row's last step to its first, and Y holds each step at its own time",
    "padding": "sequence_lens gives each row's length, so later steps reach neither Y_h, Y_c nor a reverse pass",
    "state": "each call starts from initial_h and initial_c, or from zeros, and Y_h and Y_c are its last states",
    "axes": "with layout=0, X is [steps, batch, inputs] and Y is [steps, directions, batch, hidden]; with layout=1 "
    "the batch comes first in every tensor",
    "wiring": "the outputs are Y, Y_h and Y_c in that order, and an omitted one keeps its place with an empty name",
    "wiring.frame": "step t of Y comes from step t of X, for every step",
    "wiring.dropout": "the operators are deterministic, and have no dropout",
    "wiring.first-row": "each row of the batch is computed from its own inputs and state",
    "scale": "X, W, R and B enter the equations as they are given",
}
_OF_STATES = {
    "state": "each sample starts from its own past state, or from zeros, and the present state is its last",
    "axes": "the tensors have the shapes that its schema gives",
}
_OF_ATTENTION = _OF_STATES | {
    "state.read": "a token decays the state, writes to it, and only then reads it",
    "head-order": "neighbouring heads share a key head: head h uses h // group",
    "decay": "a token first multiplies the state by exp(decay), along the key axis",
    "update-gate": "the delta rule adds outer(key, beta * (value - key @ state)) to the decayed state",
    "activation": "beta is used as it is given",
    "scale": "the output is scale * query @ state, and scale is 1/sqrt(key size) unless it is stated",
    "scale.normalisation": "query and key are used as they are given",
}
# The same for the other operators, which a cause has as its node.
_SPECIFIED_FOR = {
    "LinearAttention": _OF_ATTENTION | {"state.transposed": "the state is [batch, heads, key size, value size]"},
    "GatedDeltaNet": _OF_ATTENTION
    | {
        "state.transposed": "the state is [batch, heads, value size, key size]",
        "activation": "beta goes through a sigmoid only with beta_activation=sigmoid, and then once",
        "scale.normalisation": "query and key are normalised only with qk_l2_norm=1",
    },
    "CausalConvWithState": _OF_STATES
    | {
        "state.transposed": "the state has its axes in the input's order",
        "state.history": "the state holds the last (taps - 1) x dilation samples, the oldest first",
        "weight-layout": "the last tap multiplies the newest sample",
        "wiring.dilation": "the taps lie `dilation` samples apart",
        "activation": "x * sigmoid(x) follows the bias if activation is silu or swish, and else nothing does",
        "bias": "each channel's bias is added once",
    },
}
# Where ONNX's specification is not the source.
_OTHER_RULES = {
    "non-finite": "NaN and infinity should spread as in IEEE arithmetic, from a row's live steps and within that row.",
    "non-finite.overflow": "An activation should be finite wherever its exact value is.",
    "call": "Outputs should depend on the values of this call's inputs, and on nothing else.",
    "call.input-changed": "A call should leave its inputs as they were.",
    "call.result-overwritten": "A result should keep its values when the session is called again.",
    "export": "An exporter should write a graph that computes what the model does, or raise an error.",
    "export.frozen-size": "An exporter should keep a size that was declared dynamic, or raise an error.",
    "gradient": "Each input, state and parameter that asks for a gradient should get the loss's derivative.",
}
_OF_KERNELS = ("call", "non-finite")  # no model can cause these, so their own remedies speak to the author
_OR_REFUSE = " A runtime that lacks this should refuse the model."


def rule_broken(cause: Cause) -> str:
    """Return the rule that a cause breaks, or nothing for a reading that the specification allows."""
    specified = _SPECIFIED_FOR.get(cause.node or "", _SPECIFIED)
    source = "ONNX" if specified is _SPECIFIED else f"The schema of {cause.node}"
    starts = [start for start in (*specified, *_OTHER_RULES) if cause.change.startswith(start)]
    if cause.allowed or not starts:
        return ""
    start = max(starts, key=len)
    rule = _OTHER_RULES.get(start) or f"{source} specifies that {specified[start]}."
    if cause.kind in _OF_KERNELS:
        return f"{rule} {cause.remedy}".rstrip()
    if cause.change.endswith("ignored"):
        return rule + _OR_REFUSE
    return rule
