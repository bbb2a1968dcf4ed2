"""What each part of a case's id means."""

import re

from conformance.suite.cases.base import Case
from conformance.suite.cases.seeded import SeededCase

_SIZES = {"t": "sequence length", "n": "batch size", "i": "input size", "h": "hidden size"}
_NUMBER = r"([\d.e+-]+)"
# The first pattern that fits a whole part gives its meaning.
_MEANINGS = {
    "rnn": "a plain RNN",
    "lstm": "an LSTM",
    "gru-before": "a GRU with linear_before_reset=0, ONNX's default",
    "gru-after": "a GRU with linear_before_reset=1, as in PyTorch",
    "stream": "a sequence fed in chunks, with the state carried over",
    "step": "one step for each call, with the state fed back",
    "mask": "one step for each call, with finished rows masked",
    r"shard(\d+)": r"the batch split into \1 parts, across devices",
    "gradient": "gradients are checked",
    "training": "a short training run is checked",
    "mixed": "the state moves between host and device at each step",
    "ode|join": "the name of the computation",
    "tagger|matcher|enhancer|crnn": "a whole model around a recurrent layer",
    "embedding|conv|embedding-conv": "the other kinds of layer in that model",
    "linear-attention": "linear attention, whose state is a matrix for each head",
    "(linear|gated|delta|gated_delta)": r"update_rule=\1",
    r"decay\.key": "a decay for each element of the key, and not one for each head",
    f"decay{_NUMBER}": r"the decay's logarithm is scaled by \1",
    r"beta\.shared": "one beta for all heads",
    r"fused\.(\w+)": r"the node normalises query and key, and applies beta's sigmoid and the decay's \1",
    r"(queries|values)(\d+)": r"\2 heads of \1 for each key head",
    f"qscale{_NUMBER}": r"scale=\1",
    r"samples([\d,]+)": r"samples of the lengths \1, packed end to end (cu_seqlens)",
    "states": "the state after every token is an output",
    "floatstate": "the node's state is float32",
    r"heads(\d+)x(\d+)x(\d+)": r"\1 key heads, with keys of \2 and values of \3 elements",
    "causal-conv": "a causal depthwise convolution, whose state is its last samples",
    "silu": "activation=silu",
    "nlc": "channels_last=1",
    r"(channels|taps)(\d+)": r"\2 \1",
    r"dilation(\d+)": r"dilation=\1",
    r"prefill(\d+)": r"besides the whole sequence, \1 tokens in one call and then one token in each",
    "microsoft": "onnxruntime's own node, in the domain com.microsoft",
    "deltanet": "onnxruntime's GatedDeltaNet node, in the domain com.microsoft",
    "reverse": "direction=reverse",
    "bidir": "bidirectional",
    r"x(\d+)": r"\1 stacked layers",
    r"proj(\d+)": r"proj_size=\1",
    "layout1": "the batch comes first (layout=1)",
    "nobias": "no bias",
    "nostate": "no initial state",
    "([hc])0": r"only initial_\1 is given",
    "full": "sequence_lens that pad no row",
    "ragged": "padded rows, sorted by length",
    "unsorted|scattered": "padded rows, not sorted by length",
    "short": "every row is padded",
    "empty": "a row has length 0",
    "junk": "the padding holds large values",
    r"len([\d,]+)": r"the rows have the lengths \1",
    f"clip{_NUMBER}": r"clip=\1",
    "peep": "peepholes",
    "coupled": "input_forget=1",
    r"out\.(.+)": r"only these outputs are requested: \1",
    r"fed\.(.+)": r"these weights are graph inputs, not initializers: \1",
    "dynamic": "dynamic shapes",
    f"scale{_NUMBER}": r"the weights are scaled by \1",
    f"preact{_NUMBER}": r"the gates' inputs reach \1",
    f"cell{_NUMBER}": r"the cell state reaches \1",
    f"state{_NUMBER}": r"the initial h reaches \1",
    f"xscale{_NUMBER}": r"the inputs are scaled by \1",
    f"rowscale{_NUMBER}": r"one row is scaled by \1",
    "nan": "a NaN in the input",
    "inf": "an infinity in the input",
    r"nan\.(\w+)": r"a NaN in \1",
    r"inf\.(\w+)": r"an infinity in \1",
    r"repeats(\d+)": r"the call is repeated \1 times",
    r"threads(\d+)": r"\1 threads share the session",
    "transposed|swapped|strided|pitched|reversed|unaligned": "how the input arrays lie in memory",
    "overridden": "an input overrides an initializer",
    r"written\.attributes": "default attributes are written out",
    r"written\.names": "omitted inputs and outputs have empty names",
    "packed": "the states are packed in one tensor",
    "frozen": "some parameters are frozen",
    r"updates(\d+)": r"\1 training updates",
    f"rate{_NUMBER}": r"learning rate \1",
    r"op(\d+)": r"ONNX opset \1",
    r"seed(\d+)": r"other random numbers, from seed \1",
    r"(b?)f(16|32|64)": r"\1float\2",
    "(sig|tanh|relu|hardsig|leaky|thresholded|scaledtanh|elu|soft|affine).*": "the activations in ONNX's order "
    "(sig is Sigmoid)",
}


def explained(case: Case) -> dict[str, str]:
    """Return the meaning of each part of the id. Empty for a case that was given a name."""
    if not isinstance(case, SeededCase) or case.name:
        return {}
    return {part: _meaning(part) for part in case.id_parts}


def _meaning(part: str) -> str:
    for pattern, meaning in _MEANINGS.items():
        if found := re.fullmatch(pattern, part):
            return found.expand(meaning)
    return ", ".join(f"{_SIZES[letter]} {size}" for letter, size in re.findall(r"([tnih])(\d+)", part))
