"""A catalogue's way to write activations: `HardSigmoid(0.3, 0.4) Tanh Tanh / Sigmoid Relu Tanh`.

The functions are the gate's, the candidate's and the output's; those after a slash are the backward direction's.
"""

import re
from functools import cache

import numpy as np

from conformance.errors import InputError
from conformance.reference.activations import FORMULAS, Activation
from conformance.reference.layer import DEFAULT_ACTIVATIONS, Cell

_FUNCTION = re.compile(r"[\s,]*(\w+)\s*(?:\(([^()]*)\))?[\s,]*")
_SHORT = {"Sigmoid": "sig", "HardSigmoid": "hardsig", "LeakyRelu": "leaky", "ThresholdedRelu": "thresholded"}


@cache
def parse(text: str, cell: Cell) -> tuple[tuple[Activation, ...], ...]:
    """Return the functions of each direction that is given. Of three, a GRU takes two and an RNN the candidate's."""
    if not text.strip():
        return ()
    wanted = len(DEFAULT_ACTIVATIONS[cell])
    sides: list[tuple[Activation, ...]] = []
    for side in text.split("/"):
        if _FUNCTION.sub("", side):
            raise InputError(f'cannot read the activations {text!r}; write them as in "HardSigmoid(0.2, 0.5) Tanh"')
        functions = [_function(*found.groups("")) for found in _FUNCTION.finditer(side)]
        if len(functions) not in (wanted, 3) or len(sides) == 2:
            raise InputError(f"activations {text!r}: a {cell.upper()} takes {wanted} for each of up to two directions")
        if cell == "rnn" and len(functions) == 3:
            functions = functions[1:]
        sides.append(tuple(functions[:wanted]))
    return tuple(sides)


def _function(name: str, arguments: str) -> Activation:
    formula = FORMULAS[Activation(name).name]
    try:
        values = [float(np.float32(value)) for value in arguments.split(",") if value.strip()]  # as ONNX stores them
    except ValueError as error:
        raise InputError(f"the parameters of {name}({arguments}) have to be numbers") from error
    if len(values) > (taken := (formula.alpha is not None) + (formula.beta is not None)):
        raise InputError(f"{name} takes {taken} parameters, not {len(values)}")
    return Activation(name, *values)


def _given(function: Activation) -> str:
    return ",".join(f"{value:.6g}" for value in (function.alpha, function.beta) if value is not None)


@cache
def normalised(text: str, cell: Cell) -> str:
    return " / ".join(
        " ".join(f"{function.name}({_given(function)})".removesuffix("()") for function in side)
        for side in parse(text, cell)
    )


@cache
def slug(text: str, cell: Cell) -> str:
    return "_".join(
        "+".join(_SHORT.get(function.name, function.name.lower()) + _given(function) for function in side)
        for side in parse(text, cell)
    )
