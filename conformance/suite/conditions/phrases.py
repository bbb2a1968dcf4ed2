"""Conditions on a case in words, such as "GRUs with linear_before_reset=0 and padded rows"."""

from collections.abc import Sequence
from typing import Any

from conformance.exporters.registry import maker_of, title_of
from conformance.suite.conditions.condition import Condition
from conformance.suite.conditions.ranges import number

VALUES_SHOWN = 5
CELL_NAMES = {"rnn": "RNN", "gru-before": "reset-before GRU", "gru-after": "reset-after GRU", "lstm": "LSTM"}
OPERATOR_NAMES = {"linear-attention": "linear attention", "causal-conv": "causal convolution"}
PADDED_ROWS = "padded rows"
_RESETS = {"gru-before": "linear_before_reset=0", "gru-after": "linear_before_reset=1"}
_UNPADDED = {"none", "full"}
_ENOUGH_KINDS = 3  # of padding or of activations, to speak of them all if none of them passed

# Each phrase follows "with". For a feature that is on or off: what to say when it holds, and when it does not.
_SWITCHES = {
    "bias": ("a bias", "no bias"),
    "peepholes": ("peepholes", "no peepholes"),
    "coupled": ("input_forget=1", "input_forget=0"),
    "clipped": ("clip set", "no clip"),
    "padded": (PADDED_ROWS, "no padded rows"),
    "empty_rows": ("a row of length 0", "no row of length 0"),
    "projected": ("a projection", "no projection"),
    "other_activations": ("non-default activations", "the default activations"),
    "directional_activations": ("other activations in each direction", "the same activations in each direction"),
    "omitted_parameters": ("an activation's alpha or beta omitted", "no alpha or beta omitted"),
    "packed": ("the states packed in one tensor", "a tensor for each state"),
    "silu": ("activation=silu", "no activation"),
    "channels_last": ("channels_last=1", "channels_last=0"),
    "states": ("the states output", "no states output"),
    "float_state": ("a float32 state", "a state of the inputs' type"),
    "overridable": ("an input that overrides an initializer", "no initializer overridden"),
}
_VALUES = {
    ("family", "linear-attention"): "linear attention",
    ("family", "causal-conv"): "a causal convolution",
    ("node", "opset27"): "a node of opset 27",
    ("node", "opset29"): "a node of opset 29",
    ("node", "microsoft"): "a com.microsoft node",
    ("node", "deltanet"): "a GatedDeltaNet node",
    ("decay", "head"): "at most one decay for each head",
    ("decay", "key"): "a decay for each key element",
    ("beta", "head"): "no shared beta",
    ("beta", "shared"): "one beta for all heads",
    ("activations", ""): "the default activations",
    ("clip", 0): "no clip",
    ("layout", 0): "time first (layout=0)",
    ("layout", 1): "the batch first (layout=1)",
    ("initial", "all"): "initial states",
    ("initial", "none"): "no initial state",
    ("initial", "h"): "initial_h alone",
    ("initial", "c"): "initial_c alone",
    ("lengths", "none"): "no sequence_lens",
    ("lengths", "full"): "sequence_lens that pad no row",
    ("lengths", "ragged"): "rows sorted by length",
    ("lengths", "unsorted"): "rows of unsorted lengths",
    ("lengths", "scattered"): "rows of scattered lengths",
    ("lengths", "short"): "padding in every row",
    ("lengths", "empty"): "a row of length 0",
    ("lengths", "junk"): "large values in the padding",
    ("outputs", "all"): "every output requested",
    ("fed", ""): "the weights as initializers",
    ("export", "node"): "the ONNX operator",
    ("export", "scan"): "the cell written out in a Scan",
    ("export", None): "torch's own module",
    ("mode", "cudnn"): "cuDNN on",
    ("mode", "no-cudnn"): "cuDNN off",
    ("dtype", "tf32"): "TF32 on",
    ("written_out", "none"): "default attributes left out",
    ("written_out", "attributes"): "default attributes written out",
    ("written_out", "names"): "empty names for omitted inputs and outputs",
    ("non_finite", "none"): "finite inputs",
    ("non_finite", "nan"): "a NaN in X",
    ("non_finite", "inf"): "an infinity in X",
    ("non_finite", "nan-padding"): "NaN in the padding",
    ("non_finite", "inf-padding"): "infinities in the padding",
    ("non_finite", "nan-h"): "a NaN in initial_h",
    ("non_finite", "nan-c"): "a NaN in initial_c",
    ("non_finite", "inf-c"): "an infinity in initial_c",
}
# Where a key's values go. Any other key is followed by them.
_FRAMES = {
    "direction": "direction={}",
    "operator": "a {} node",
    "rule": "update_rule={}",
    "queries_per_key": "{} query heads for each key head",
    "values_per_key": "{} value heads for each key head",
    "dilation": "a dilation of {}",
    "taps": "a kernel size of {}",
    "channels": "a channel count of {}",
    "key_heads": "a key head count of {}",
    "key_size": "keys of size {}",
    "value_size": "values of size {}",
    "prefill": "a prefill length of {}",
    "clip": "clip={}",
    "dtype": "{} tensors",
    "shapes": "{} shapes",
    "lengths": "the lengths {}",
    "activations": "the activations {}",
    "functions": "the activation {}",
    "family": "the kind of case {}",
    "memory": "{} input arrays",
    "steps": "a sequence length of {}",
    "batch": "a batch size of {}",
    "layers": "a layer count of {}",
    "threads": "a thread count of {}",
    "repeats": "a call repeated {} times",
    "hidden_size": "a hidden_size of {}",
    "input_size": "an input_size of {}",
    "projection": "a proj_size of {}",
    "preactivation": "gate inputs of magnitude {}",
    "cell_state": "a cell state of magnitude {}",
    "hidden_state": "an initial h of magnitude {}",
    "input_scale": "inputs scaled by {}",
    "row_scale": "one row scaled by {}",
    "scale": "weights scaled by {}",
}


def models_with(conditions: Sequence[Condition]) -> str:
    """Return the models that meet all these conditions, as a plural noun."""
    cells = {cell for condition in conditions if condition.key == "cell" for cell in condition.values}
    features = [phrase(condition) for condition in conditions if condition.key != "cell"]
    if len(cells) == 1 and (reset := _RESETS.get(*cells)):
        return f"GRUs with {joined([reset, *features])}"
    noun = joined(_cell_names(cells, "s")) or "models"
    if not features:
        return noun
    return f"{noun}{',' if ' and ' in noun else ''} with {joined(features)}"


def phrase(condition: Condition) -> str:
    """Return one condition, in words that follow "with"."""
    key, values, right = condition.key, condition.values, set(condition.excluded or ())
    if condition.equals:
        return f"{key} equal to {condition.equals}"
    if condition.range:
        return _framed(key, condition.range.spelled())
    if key == "lengths" and len(values) >= _ENOUGH_KINDS and right <= _UNPADDED and _UNPADDED.isdisjoint(values):
        return PADDED_ROWS
    if key == "activations" and len(values) >= _ENOUGH_KINDS and right == {""}:
        return f'non-default activations (such as "{values[0]}")'
    return any_of(key, values)


def any_of(key: str, values: Sequence[Any]) -> str:
    """Return the words for a key that has one of these values."""
    if key == "cell":
        return f"the cell {joined(_cell_names(set(values)), 'or')}"
    special = [words for value in values if (words := _special_phrase(key, value))]
    named = [_written(key, value) for value in values if not _special_phrase(key, value)]
    if len(named) > VALUES_SHOWN + 1:
        named[VALUES_SHOWN:] = [f"{len(named) - VALUES_SHOWN} others"]
    return joined([*special, *([_framed(key, joined(named, "or"))] if named else [])], "or")


def joined(words: Sequence[str], conjunction: str = "and") -> str:
    """Return "a, b and c". A comma sets the last apart if the items are lists themselves."""
    if len(words) < 2:
        return "".join(words)
    comma = "," if any(" or " in item or " and " in item for item in words[:-1]) else ""
    return f"{', '.join(words[:-1])}{comma} {conjunction} {words[-1]}"


def _cell_names(cells: set[str], ending: str = "") -> list[str]:
    names = {cell: f"{name}{ending}" for cell, name in CELL_NAMES.items()}
    for cell, reset in _RESETS.items():
        names[cell] = f"GRU{ending}" if cells >= set(_RESETS) else f"GRU{ending} ({reset})"
    return list(dict.fromkeys(name for cell, name in names.items() if cell in cells))


def _framed(key: str, values: str) -> str:
    return _FRAMES.get(key, f"{key} {{}}").format(values)


def _written(key: str, value: Any) -> str:
    if value in ("", None):
        return "none"
    if key == "activations":
        return f'"{value}"'
    return number(value) if isinstance(value, int | float) else str(value)


def _special_phrase(key: str, value: Any) -> str:
    """Return a value's special phrase, or nothing for one that is simply named."""
    if isinstance(value, bool):
        on, off = _SWITCHES.get(key, (f"{key} on", f"{key} off"))
        return on if value else off
    if (key, value) in _VALUES:
        return _VALUES[key, value]
    if key == "fed":
        only = "" if value == "WRB" else "only "
        return f"{only}{joined(value)} as {'graph inputs' if len(value) > 1 else 'a graph input'}"
    if key == "outputs":
        return f"only {value.replace('+', ' and ')} requested"
    if key == "export" and maker_of(value):
        return f"a graph from {title_of(value)}"
    return ""
