"""From the names in a diagnosis back to faults, so that the port can run what was named."""

import re
from itertools import permutations

import numpy as np

from testing import faults
from testing.cases import Planting
from testing.faults import Fault
from testing.models import GATES

SIDES = {"": None, "forward": 0, "backward": 1}
SUBSTITUTES = {
    "sigmoid": ("Sigmoid",),
    "tanh": ("Tanh",),
    "relu": ("Relu",),
    "softsign": ("Softsign",),
    "identity": ("Affine", 1.0, 0.0),
    "hardsigmoid0.2": ("HardSigmoid", 0.2, 0.5),
    "hardsigmoid1/6": ("HardSigmoid", 1 / 6, 0.5),
}


def plantings_named(answer, model, generators, known=()):
    """For a set of (node, name), with the faults of the `known` plantings where they have the name.

    None if the port has no fault of some name, which then counts as wrong.
    """
    depths = {node.name: depth for depth, node in enumerate(model.nodes)}
    found = []
    for node, name in sorted(answer):
        if node not in depths:
            return None
        depth = depths[node]
        placed = planting_named(name, model.nodes[depth], model.feed(depth), depth, generators)
        if placed is None:
            return None
        position, planting = placed
        planting.fault = next((earlier.fault for earlier in known if earlier.name == name), planting.fault)
        found.append((position, planting))
    return in_planting_order(found)


def in_planting_order(placed):
    return [planting for _, planting in sorted(placed, key=lambda pair: pair[0])]


def planting_named(name, node, feed, depth, generators):
    """Its place in the order of planting, and the planting."""
    plain, _, side = name.partition("@")
    is_early = plain.endswith(".before-layout")
    # A diagnosis names the direction that computes, so a fault on one side befalls the weights once they are there.
    is_early |= plain in ("direction.weights-swapped", "direction.weights-shared")
    plain = plain.removesuffix(".before-layout")
    for position, generator in enumerate(generators):
        for fault in _every_fault(generator, node, feed, plain):
            if fault.name == name and not is_early:
                return position, Planting(fault, [depth], None)
            if fault.name == plain:
                return -1 if is_early else position, Planting(fault, [depth], SIDES[side])
    return None


def _every_fault(generator, node, feed, name):
    """What the generator can draw, and the other names that those faults go by."""
    yield from generator(node, feed, np.random.default_rng(0))
    if generator is faults.gate_order:
        for order in permutations(GATES[node.op]):
            yield from faults.gates_read_as(node, "".join(order))
    elif generator is faults.forget_constant:
        if value := re.fullmatch(r"bias\.forget([+-][\d.]+)", name):
            yield faults.added_to_forget_gate(node, float(value[1]))
    elif generator is faults.state:
        if chunk := re.match(r"state\.not-carried-every-(\d+)", name):
            yield from faults.state_lost_every(node, int(chunk[1]), len(feed["X"]))
        yield Fault("state.final-first", faults.quirk(final="first"))
    elif generator is faults.activation:
        yield from _activations(node)


def _without_parameters(listed):
    return [(name, *[0.0] * len(parameters)) for name, *parameters in listed]


def _activations(node):
    yield Fault("activation.parameters-zero", faults.functions(_without_parameters))
    roles = {"RNN": ["candidate"], "GRU": ["gate", "candidate"], "LSTM": ["gate", "candidate", "output"]}[node.op]
    for position, role in enumerate(roles):
        for label, function in SUBSTITUTES.items():
            yield Fault(f"activation.{role}-{label}", faults.function_at(position, function))
