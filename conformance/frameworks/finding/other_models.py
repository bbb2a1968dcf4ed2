"""Weights of recurrent layers that are no plain RNN, GRU or LSTM, told by the names that their libraries use."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from conformance.frameworks.finding.keys import is_optimiser_state, slashed
from conformance.reference.layer import Array

_MATRIX = r"(weight_hh|w_hh|h2h|hh|recurrent_kernel)\w*(/weight)?"
_NORM = r"(\w*_)?(ln|norm|layer_?norm)"

# Each pattern has to match some name within one module. The first row that fits counts.
_KINDS = {
    "a gated delta net": ("a_log", r"(in_proj_(qkvz?|ba)|[bq]_proj|q_conv1d)/weight"),
    "a Mamba": ("a_log", r"(dt_proj|x_proj|in_proj|conv1d)/weight"),
    "an RWKV": (r"time_(decay|first|faaaa)|r_k", r"(receptance|r_proj)/weight"),
    "an xLSTM": (r"igate(_preact)?/weight", r"fgate(_preact)?/weight", r"(out|multihead_|group_)norm/weight"),
    "an sLSTM of an xLSTM": (r"_recurrent_kernel_",),
    "a Griffin's RG-LRU": (r"recurrent_param|a_param", r"(input|recurrent|a)_gate\w*(/w)?"),
    "a linear recurrent unit": ("nu_log", "theta_log"),
    "a state-space model such as S4 or S5": (r"log_(dt|step)|inv_dt", r"log_a_real|a_real|lambda_re|a_imag"),
    "a gated linear attention": (r"gk_proj/.*", r"q_proj/weight"),
    "a layer-norm LSTM or GRU": (
        _MATRIX,
        rf"({_NORM}_?(c|cell|c_t|hh|ih|h2h|i2h|[hi])|(cell|recurrent|state|kernel)_{_NORM})/(weight|gamma)",
    ),
}
_CONVOLVED = "a ConvGRU or ConvLSTM"
_CONVOLVED_CELL = re.compile(r"conv_?(gru|lstm|rnn)")
_CONVOLVED_GATES = (
    (rf"{_MATRIX}|wh[ifco]/weight",),
    (r"(conv_?(z|gates)\d?|update_gate)/weight", r"(conv_?([rq]|can)\d?|reset_gate)/weight"),
)


class OtherModel(NamedTuple):
    kind: str  # such as "a Mamba"
    telling: list[str]  # the keys that show it
    keys: list[str]  # all of its module


def other_models(arrays: Mapping[str, Array]) -> list[OtherModel]:
    """Return each module of the arrays that seems to be such a layer."""
    modules: dict[str, dict[str, str]] = {}
    for key in arrays:
        parts = slashed(key).lower().split("/")
        for depth in range(max(len(parts) - 3, 0), len(parts)) if not is_optimiser_state(key) else ():
            modules.setdefault("/".join(parts[:depth]), {})["/".join(parts[depth:])] = key
    found = []
    for path, keys in modules.items():
        # A framework's own layer, whose names end in _l0, has nothing inside it but its weights.
        cells = {name: key for name, key in keys.items() if not re.search(r"_l\d+(_reverse)?$", name)}
        kernels = {name: key for name, key in cells.items() if _is_window(arrays[key])}
        tried = [(kind, patterns, cells) for kind, patterns in _KINDS.items()]
        tried += [(_CONVOLVED, patterns, kernels) for patterns in _CONVOLVED_GATES]
        if _CONVOLVED_CELL.search(path) and not any(arrays[key].ndim == 2 for key in _within(path, arrays)):
            tried.append((_CONVOLVED, (r".*",), kernels))
        for kind, patterns, names in tried:
            telling = [next((key for name, key in names.items() if re.fullmatch(p, name)), None) for p in patterns]
            if all(telling):
                found.append(OtherModel(kind, list(filter(None, telling)), list(keys.values())))
                break
    return found


def _within(path: str, arrays: Mapping[str, Array]) -> list[str]:
    """Return the keys of the module in this path that is named like a convolved cell."""
    module = path[: list(_CONVOLVED_CELL.finditer(path))[-1].end()]
    return [key for key in arrays if slashed(key).lower().startswith(module)]


def _is_window(array: Array) -> bool:
    """Return whether it is the kernel of a convolution in two or more dimensions."""
    return array.ndim > 3 and sum(size > 1 for size in array.shape) > 2
