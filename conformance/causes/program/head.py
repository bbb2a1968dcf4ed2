"""What happens after the last layer: dropout that was left on, and a head that lost its bias."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from conformance.causes.change import RAREST, Change
from conformance.causes.effects import EditOutputs
from conformance.causes.registry import Situation, edit
from conformance.errors import ConformanceError
from conformance.reference.layer import Array, Tensors
from conformance.reference.program import LayerCall, drive

_LEAST_KEPT = 5  # values that show the factor; the zeros are read off the outputs, so they are no evidence
_LEAST_RATE = 0.01
_MOST_DEVIATIONS = 4  # between the share of zeros and the rate that the factor implies


@edit
def dropout(situation: Situation) -> Iterator[Change]:
    """Yield dropout, if some values are zero and the others are larger by just the factor that makes up for it."""
    dropped = {}
    for name in situation.wrong:
        seen, declared = situation.observed[name], situation.declared[name]
        if seen.shape == declared.shape and (mask := (seen == 0) & (declared != 0)).any():
            dropped[name] = mask
    if not dropped:
        return
    right = situation.evaluate(situation.program)
    seen = np.concatenate([situation.observed[name][right[name] != 0] for name in dropped])
    wanted = np.concatenate([right[name][right[name] != 0] for name in dropped])
    kept = seen != 0
    if kept.sum() < _LEAST_KEPT:
        return
    with np.errstate(all="ignore"):
        rate = 1 - float(np.vdot(wanted[kept], wanted[kept]) / np.vdot(wanted[kept], seen[kept]))
    if not _LEAST_RATE <= rate < 1 or abs(1 - kept.mean() - rate) > _MOST_DEVIATIONS * _deviation(rate, len(kept)):
        return
    factors = {name: ~mask / (1 - rate) for name, mask in dropped.items()}
    yield Change(
        "wiring",
        "dropout",
        (),
        f"Dropout is left on, with a rate of {rate:.2g}: some values are zero, and the rest are scaled up.",
        "Compute the outputs in evaluation mode: model.eval() in torch, training=False in Keras.",
        RAREST,
        fitted=True,
        effect=EditOutputs(lambda outputs: outputs | {name: outputs[name] * factors[name] for name in factors}),
        unrepairable="dropout is random",
    )


def _deviation(rate: float, count: int) -> float:
    return float(np.sqrt(rate * (1 - rate) / count))


def _after_softmax(output: Array, of_bias: Array) -> Array:
    ratios = output / of_bias
    return np.asarray(ratios / ratios.sum(axis=-1, keepdims=True))


# By the head's activation: its output without the bias, from its output with it and its output for the bias alone.
_WITHOUT_BIAS: dict[str, Callable[[Array, Array], Array]] = {
    "none": lambda y, b: y - b,
    "sigmoid": lambda y, b: y * (1 - b) / (y * (1 - b) + (1 - y) * b),
    "tanh": lambda y, b: (y - b) / (1 - y * b),
    "softmax": _after_softmax,
    "log-softmax": lambda y, b: np.log(_after_softmax(np.exp(y), np.exp(b))),
}


@edit
def head_without_bias(situation: Situation) -> Iterator[Change]:
    """Yield a dense head that has lost its bias.

    With zeros from the recurrent layers, a dense head gives its bias alone, the same in every row.
    """
    if not situation.calls:
        return
    try:
        at_zero = drive(situation.program(), _zeros)
    except (ConformanceError, ValueError):
        return
    biases = {name: np.asarray(at_zero[name], dtype=np.float64) for name in situation.wrong}
    if not biases or not all(map(_is_bias, biases.values())):
        return
    for without in _WITHOUT_BIAS.values():
        yield Change(
            "wiring",
            "head-bias-lost",
            (),
            "The dense layer after the recurrent ones lacks its bias.",
            "Load that layer's bias, and add it.",
            RAREST,
            effect=EditOutputs(partial(_without_biases, without, biases)),
            unrepairable="that dense layer is outside the recurrent nodes",
        )


def _zeros(call: LayerCall) -> Tensors:
    _, layer, feed = call
    state = np.zeros((layer.directions, feed.batch, layer.output_size))
    outputs = {"Y": np.zeros((feed.steps, *state.shape)), "Y_h": state}
    if layer.cell == "lstm":
        outputs["Y_c"] = np.zeros((layer.directions, feed.batch, layer.hidden_size))
    return outputs


def _is_bias(tensor: Array) -> bool:
    if not tensor.any():
        return False
    if tensor.ndim < 2:
        return True
    for axis, size in enumerate(tensor.shape):
        rows = np.moveaxis(tensor, axis, -1).reshape(-1, size)
        if np.allclose(rows, rows[0]):
            return True
    return False


def _without_biases(without: Callable[[Array, Array], Array], biases: Tensors, outputs: Tensors) -> Tensors:
    with np.errstate(all="ignore"):
        return outputs | {name: without(outputs[name], bias) for name, bias in biases.items()}
