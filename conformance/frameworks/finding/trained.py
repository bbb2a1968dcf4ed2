"""Which of a checkpoint's arrays are the model's own, as against the record of its training."""

import re
from collections.abc import Collection, Mapping, Sequence

from conformance.frameworks.finding.keys import chosen_by, is_optimiser_state, slashed
from conformance.reference.layer import Array

_PARAMETER = re.compile(r"(?i)weight|bias|kernel|gamma|beta(?!s)|embed|mean|std|var|scale(?!r)|shift|offset|alpha")
_RECORD = re.compile(
    r"(?i)(?:^|[/_])(?:loss(?:es)?|history|metrics?|acc(?:uracy)?|epochs?|steps?|lrs?|rng|scheduler|scaler|best|curves?"
    r"|logs?|config|args|hparams|hyper\w*|callbacks|loops)(?:[/_]|$)"
)
_RECORDS_AT_THE_TOP = re.compile(r"(?i)^(?:\w*scheduler\w*|config|args|hparams|hyper\w*|callbacks|loops|history)/")


def trained_keys(arrays: Mapping[str, Array], recurrent: Collection[str], modules: Sequence[str] = ()) -> list[str]:
    """Return the keys of the tensors that the model computes with, given the keys of its `recurrent` weights.

    A tensor counts unless it is known not to: a missed one would let a port pass without it. With `modules`, only
    the tensors inside those count.
    """
    keys = [key for module in modules for key in chosen_by(module, arrays)] if modules else list(arrays)
    return [key for key in dict.fromkeys(keys) if key in recurrent or _is_trained(key, arrays[key])]


def _is_trained(key: str, array: Array) -> bool:
    path = slashed(key)
    if is_optimiser_state(key) or _RECORDS_AT_THE_TOP.match(path) or not array.size:
        return False
    is_parameter = bool(_PARAMETER.search(path.rpartition("/")[2]))
    if array.dtype.kind in "iub":  # counters and indices; JSON gives integers for weights that are whole numbers
        return is_parameter and array.ndim > 0
    if array.ndim == 0 and array.dtype.name == "float64":  # a number of Python's, such as a rate, and no tensor
        return False
    return (is_parameter and "loss" not in path.lower()) or not _RECORD.search(path)
