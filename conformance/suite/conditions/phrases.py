"""A case's keys in words: "B is a graph input but W and R are not" for fed = "B"."""

from collections.abc import Sequence
from typing import Any

from conformance.exporters.registry import maker_of, title_of
from conformance.suite.conditions.ranges import number
from conformance.wording import listed

VALUES_SHOWN = 5
CELL_NAMES = {"rnn": "RNN", "gru-before": "reset-before GRU", "gru-after": "reset-after GRU", "lstm": "LSTM"}
# For a feature that is on or off: what to say when it holds, and when it does not.
_SWITCHES = {
    "bias": ("there is a bias", "there is no bias"),
    "peepholes": ("there are peepholes", "there are no peepholes"),
    "coupled": ("input_forget is 1", "input_forget is 0"),
    "clipped": ("clip is set", "clip is not set"),
    "padded": ("rows are padded", "no row is padded"),
    "empty_rows": ("a row has length 0", "no row has length 0"),
    "projected": ("the LSTM has a projection", "there is no projection"),
    "other_activations": ("the activations are not the defaults", "the activations are the defaults"),
    "directional_activations": ("each direction has its own activations", "the directions share their activations"),
    "omitted_parameters": ("an alpha or beta is omitted", "no alpha or beta is omitted"),
    "packed": ("the states are packed in one tensor", "each state is a tensor of its own"),
    "overridable": ("a feed overrides an initializer", "no initializer is overridden"),
}
_VALUES = {
    ("activations", ""): "the activations are the defaults",
    ("clip", 0): "clip is not set",
    ("layout", 0): "time comes first (layout=0)",
    ("layout", 1): "the batch comes first (layout=1)",
    ("initial", "all"): "initial states are given",
    ("initial", "none"): "no initial state is given",
    ("initial", "h"): "only initial_h is given",
    ("initial", "c"): "only initial_c is given",
    ("lengths", "none"): "sequence_lens is omitted",
    ("lengths", "full"): "every length is the whole sequence",
    ("lengths", "ragged"): "the lengths differ and are sorted",
    ("lengths", "unsorted"): "the lengths differ",
    ("lengths", "short"): "every length is less than the whole sequence",
    ("lengths", "empty"): "a row has length 0",
    ("lengths", "junk"): "the padding holds large values",
    ("outputs", "all"): "every output is asked for",
    ("fed", ""): "the weights are initializers",
    ("fed", "WRB"): "W, R and B are graph inputs",
    ("export", "node"): "the model uses the operator",
    ("export", "scan"): "the model is a Scan of primitive operators",
    ("export", None): "torch runs its own module",
    ("mode", "cudnn"): "cuDNN is on",
    ("mode", "no-cudnn"): "cuDNN is off",
    ("dtype", "tf32"): "TF32 is on",
    ("written_out", "none"): "defaults are left out",
    ("written_out", "attributes"): "default attributes are written out",
    ("written_out", "names"): "omitted inputs and outputs have empty names",
    ("non_finite", "none"): "every input is finite",
    ("non_finite", "nan"): "X holds a NaN",
    ("non_finite", "inf"): "X holds an infinity",
    ("non_finite", "nan-padding"): "the padding holds NaN",
    ("non_finite", "inf-padding"): "the padding holds infinities",
    ("non_finite", "nan-h"): "initial_h holds a NaN",
    ("non_finite", "nan-c"): "initial_c holds a NaN",
    ("non_finite", "inf-c"): "initial_c holds an infinity",
}
_SUBJECTS = {
    "direction": "the direction is",
    "dtype": "the type is",
    "shapes": "shapes are",
    "opset": "the opset is",
    "lengths": "the lengths are",
    "activations": "the activations are",
    "initial": "the initial states given are",
    "outputs": "the outputs asked for are",
    "fed": "the weights that are graph inputs are",
    "non_finite": "the value that is not finite is",
    "functions": "an activation is",
    "family": "the family is",
    "memory": "the inputs are",
    "steps": "the number of steps is",
    "batch": "the batch size is",
    "layers": "the number of layers is",
}
_MOST_PHRASES = 2  # of one key. More values are listed after its subject


def phrase(key: str, values: Sequence[Any]) -> str:
    """Return the words for a key that has one of these values."""
    if key == "cell":
        return f"the cell is {_any_cell(values)}"
    special = [_special_phrase(key, value) for value in values]
    if all(special) and len(special) <= _MOST_PHRASES:
        return " or ".join(special)
    return f"{subject(key)} {any_of(values)}"


def subject(key: str) -> str:
    return _SUBJECTS.get(key, f"{key} is")


def any_of(values: Sequence[Any]) -> str:
    words = [_written(value) for value in values]
    if len(words) == 1 or len(words) > VALUES_SHOWN:
        return listed(words, VALUES_SHOWN)
    return f"{', '.join(words[:-1])} or {words[-1]}"


def _written(value: Any) -> str:
    if value in ("", None):
        return "none"
    return number(value) if isinstance(value, int | float) else str(value)


def _special_phrase(key: str, value: Any) -> str:
    """Return a value's special phrase, or nothing for one that is simply named."""
    if isinstance(value, bool):
        on, off = _SWITCHES.get(key, (f"{key} is on", f"{key} is off"))
        return on if value else off
    if (key, value) in _VALUES:
        return _VALUES[key, value]
    if key == "fed":
        return _fed(value)
    if key == "outputs":
        return f"only {value.replace('+', ' and ')} {'are' if '+' in value else 'is'} asked for"
    if key == "export" and maker_of(value):
        return f"the model comes from {title_of(value)}"
    return ""


def _any_cell(cells: Sequence[str]) -> str:
    names = {"rnn": "an RNN", "gru-before": "a reset-before GRU", "gru-after": "a reset-after GRU", "lstm": "an LSTM"}
    if "gru-before" in cells and "gru-after" in cells:
        names |= {"gru-before": "a GRU", "gru-after": "a GRU"}
    return any_of(list(dict.fromkeys(name for cell, name in names.items() if cell in cells)))


def _fed(fed: str) -> str:
    others = " and ".join(name for name in "WRB" if name not in fed)
    if len(fed) == 1:
        return f"{fed} is a graph input but {others} are not"
    return f"{' and '.join(fed)} are graph inputs but {others} is not"
