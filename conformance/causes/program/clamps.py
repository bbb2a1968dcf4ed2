"""Limits that a kernel puts on its values, and that the model does not declare."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from math import ceil, isclose, log2

import numpy as np

from conformance.causes.change import RARE, RAREST, Change, sets
from conformance.causes.effects import EditLayers
from conformance.causes.registry import Situation, edit
from conformance.reference.activations import SIGMOID, TANH, Activation, Clamped
from conformance.reference.comparison import largest_error
from conformance.reference.layer import Layer
from conformance.reference.tolerance import magnitude

_TABLE_ENDS = {SIGMOID: np.arange(3.0, 11.0), TANH: np.arange(2.0, 5.5, 0.5)}  # later ends lose less than rounding
_RELU_CEILINGS = (6.0, 20.0, 127.0, 255.0)  # Relu6, DeepSpeech's, and those of 8 bits
_LEAST_RELU_CEILING = _LEAST_CELL_LIMIT = 1.0  # small outputs have many other causes
_LEAST_CUT = 1.01  # how far a declared value has to pass a limit for the limit to be seen
_NEARLY = 127 / 128  # of a power of two: where 8 bits end
_ERROR_PER_GAP = (0.2, 10.0)  # an output is off by about what the function lacks of its end value
_UNREPAIRABLE = "ONNX's recurrent operators have no such limit"


def _functions(layer: Layer) -> tuple[Activation, ...]:
    return tuple(function for side in range(layer.directions) for function in layer.activations_of(side))


def _with_clamp(names: tuple[str, ...], limit: float, layer: Layer) -> Layer:
    functions = [Clamped(f.name, f.alpha, f.beta, limit) if f.name in names else f for f in _functions(layer)]
    return replace(layer, activations=tuple(functions))


def _clamped(situation: Situation, names: tuple[str, ...], limit: float, summary: str) -> Change:
    return Change(
        "activation",
        f"{'+'.join(names).lower()}-clamped",
        (),
        summary,
        "Raise the limit, or remove it.",
        RARE,
        fitted=True,
        nodes=tuple(situation.by_node),
        effect=EditLayers(partial(_with_clamp, names, limit)),
        unrepairable=_UNREPAIRABLE,
    )


def _largest(situation: Situation) -> Iterator[tuple[float, float]]:
    """Yield for each wrong output the largest value that was observed, and the largest that should have been."""
    for name in situation.wrong:
        yield magnitude(situation.observed[name]), magnitude(situation.declared[name])


def _ceilings(situation: Situation, least: float) -> list[float]:
    """Return values at which an output stops, although it should go higher."""
    stops = dict.fromkeys(seen for seen, meant in _largest(situation) if least <= seen < meant / _LEAST_CUT)
    return [stop for stop in stops if _is_round(stop)]


def _is_round(limit: float) -> bool:
    """Return whether a programmer would choose this limit: two digits, or the end of a fixed-point range.

    A value also stops where a leak balances what is added, and its final value alone looks the same.
    """
    return isclose(limit, float(f"{limit:.2g}"), rel_tol=1e-6) or limit >= _NEARLY * 2 ** ceil(log2(limit))


@edit
def cell_state(situation: Situation) -> Iterator[Change]:
    """Yield a clamp on an LSTM's c, at a value where an output stops."""
    layers = [calls[0].layer for calls in situation.by_node.values()]
    if not layers or any(layer.cell != "lstm" or layer.clip is not None for layer in layers):
        return
    for limit in _ceilings(situation, _LEAST_CELL_LIMIT):
        yield Change(
            "clip",
            "cell-clamped",
            sets("equations", clip="cell"),
            f"The model declares no clip, but c is clamped at {limit:.6g}.",
            "Remove the limit on the cell state, which TensorFlow and TFLite call cell_clip.",
            RARE,
            fitted=True,
            nodes=tuple(situation.by_node),
            effect=EditLayers(partial(replace, clip=limit)),
            unrepairable=_UNREPAIRABLE,
        )


@edit
def relu(situation: Situation) -> Iterator[Change]:
    """Yield a ceiling on Relu: a usual one, or a value where an output stops."""
    if not any(f.name == "Relu" for calls in situation.by_node.values() for f in _functions(calls[0].layer)):
        return
    reach = max((meant for _, meant in _largest(situation)), default=0.0)
    usual = [ceiling for ceiling in _RELU_CEILINGS if ceiling < reach]
    for limit in dict.fromkeys(usual + _ceilings(situation, _LEAST_RELU_CEILING)):
        yield _clamped(situation, ("Relu",), limit, f"Relu is clamped at {limit:.6g}.")


@edit
def tables(situation: Situation) -> Iterator[Change]:
    """Yield a sigmoid or tanh that stops rising, as one does that is read from a table."""
    used = {function for calls in situation.by_node.values() for function in _functions(calls[0].layer)}
    errors = [largest_error(situation.observed[name], situation.declared[name]) for name in situation.wrong]
    error, (least, most) = min(errors, default=0.0), _ERROR_PER_GAP
    for function, ends in _TABLE_ENDS.items():
        if function not in used:
            continue
        for end, gap in zip(ends.tolist(), 1 - function(ends), strict=True):
            if least * gap <= error <= most * gap:
                summary = f"The input of {function} is clamped at {end:g}, so it never reaches its end values."
                yield _clamped(situation, (function.name,), end, summary)
                if function == SIGMOID and TANH in used and end <= _TABLE_ENDS[TANH][-1]:
                    summary = f"The inputs of Sigmoid and Tanh are clamped at {end:g}."
                    yield _clamped(situation, ("Sigmoid", "Tanh"), end, summary).but(rarity=RAREST)
