"""Choosing each direction's activations under a convention."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

import numpy as np

from conformance.reference.activations import Activation, from_attributes, to_attributes
from conformance.reference.convention import Functions
from conformance.reference.layer import DEFAULT_ACTIVATIONS, Array, Cell, Layer
from conformance.reference.population import Population
from conformance.reference.stages.weights import direction_from

ArrayFunction = Callable[[Array], Array]
_Choice = tuple[Activation, bool]  # and whether it is applied twice
ROLES: dict[Cell, tuple[str, ...]] = {
    "rnn": ("candidate",),
    "gru": ("gate", "candidate"),
    "lstm": ("gate", "candidate", "output"),
}


def activations_used(layer: Layer, direction: int, reading: Functions) -> tuple[Activation, ...]:
    """Return one direction's activations under a reading of the layer's list."""
    return _choose(layer.cell, layer.activations, layer.directions, direction, reading)


def member_functions(layer: Layer, direction: int, members: Population) -> list[ArrayFunction]:
    """Return one function for each role, which gives every member along the first axis its own activation."""
    readings, index = members.distinct(Functions)
    lists = [activations_used(layer, direction, reading) for reading in readings]
    computed = layer.approximated or (lambda activation: activation)
    functions = []
    for role, activations in zip(ROLES[layer.cell], zip(*lists, strict=True), strict=True):
        choices = [(function, reading.twice == role) for function, reading in zip(activations, readings, strict=True)]
        functions.append(_by_member(choices, index, lambda choice: _applied(computed(choice[0]), choice[1])))
    return functions


def _applied(function: ArrayFunction, is_twice: bool) -> ArrayFunction:
    return (lambda x: function(function(x))) if is_twice else function


def _by_member(choices: list[_Choice], index: Array, computed: Callable[[_Choice], ArrayFunction]) -> ArrayFunction:
    numbers = {function: number for number, function in enumerate(dict.fromkeys(choices))}
    if len(numbers) == 1:
        return computed(choices[0])
    chosen = np.array([numbers[function] for function in choices])[index]
    groups = [(computed(function), np.flatnonzero(chosen == number)) for function, number in numbers.items()]

    def apply(x: Array) -> Array:
        result = np.empty(x.shape, x.dtype)
        for function, members in groups:
            result[members] = function(x[members])
        return result

    return apply


@lru_cache(maxsize=20_000)
def _choose(
    cell: Cell, listed: tuple[Activation, ...], directions: int, direction: int, reading: Functions
) -> tuple[Activation, ...]:
    defaults = DEFAULT_ACTIVATIONS[cell]
    count = len(defaults)
    chosen = list(defaults)
    if listed and reading.source != "defaults":
        start = count * direction_from(reading.source, direction, directions)
        chosen = _with_parameters(listed, start, count, reading)
    if reading.exchanged:
        first, second = reading.exchanged
        chosen[first], chosen[second] = chosen[second], chosen[first]
    if reading.hard_sigmoid_slope is not None:
        chosen = [replace(f, alpha=reading.hard_sigmoid_slope) if f.name == "HardSigmoid" else f for f in chosen]
    return tuple(getattr(reading, role) or function for role, function in zip(ROLES[cell], chosen, strict=True))


def _with_parameters(listed: tuple[Activation, ...], start: int, count: int, reading: Functions) -> list[Activation]:
    names, alphas, betas = to_attributes(listed)
    of_direction = listed[start : start + count]
    match reading.parameters:
        case "given":
            return list(of_direction)
        case "defaults":
            return [Activation(function.name) for function in of_direction]
        case "zero":
            return [Activation(function.name, 0.0, 0.0) for function in of_direction]
        case "missing-zero":
            return [Activation(function.name, function.alpha or 0.0, function.beta or 0.0) for function in of_direction]
        case "positional":
            alpha, beta = dict(enumerate(alphas)), dict(enumerate(betas))
            return [Activation(names[slot], alpha.get(slot), beta.get(slot)) for slot in range(start, start + count)]
        case "forward":
            return list(from_attributes(names[start : start + count], alphas, betas))
        case "exchanged":
            return list(from_attributes(names, betas, alphas)[start : start + count])
