"""Why gradients differ when the forward pass is right. They are named as torch names its parameters."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import permutations

import numpy as np

from conformance.causes.change import LIKELIEST, Change
from conformance.causes.effects import EditOutputs
from conformance.causes.registry import Situation, edit
from conformance.reference.layer import Array, Tensors

GRADIENT = "gradient/"  # before the name of the tensor that it belongs to

# From the right gradients and a name, to that gradient as it would be under a fault; None if it cannot have it.
Remake = Callable[[Tensors, str], Array | None]


def has_gates(name: str) -> bool:
    """Return whether the torch parameter of this name is made of gate blocks."""
    return "_ih_l" in name or "_hh_l" in name


@edit
def gradients(situation: Situation) -> Iterator[Change]:
    """Yield gradients that are reordered, transposed or another parameter's.

    One fault has to account for every wrong gradient. The layer's gates are in its parameters' order.
    """
    wrong = situation.wrong
    if not wrong or not situation.calls or not all(name.startswith(GRADIENT) for name in wrong):
        return
    affected = ", ".join(name.removeprefix(GRADIENT) for name in wrong)

    def change(kind: str, label: str, summary: str, remake: Remake) -> Change:
        return Change(
            kind,
            label,
            (),
            f"{summary} Affected: {affected}.",
            rarity=LIKELIEST,
            effect=EditOutputs(partial(_remade, remake, tuple(wrong))),
            unrepairable="an ONNX model has no backward pass",
            topic="gradient",
        )

    gates = situation.calls[0].layer.gates
    for order in map("".join, list(permutations(gates))[1:]):
        summary = f"The gradient's gate blocks are in the order {order}, and the parameter's in {gates}."
        permuted = change("gate-order", f"gate-order-{order}", summary, partial(_reordered, gates, order))
        yield permuted.but(remedy="Permute the gradient back to the parameter's gate order.", order=(gates, order))
    yield change("weight-layout", "transposed", "The gradient is stored transposed.", _transposed)
    yield change("direction", "direction", "The gradient belongs to the other direction.", _other_direction)
    yield change("bias", "other-bias", "The gradient belongs to the other bias.", _other_bias)


def _remade(remake: Remake, names: tuple[str, ...], outputs: Tensors) -> Tensors:
    remade = {name: remake(outputs, name) for name in names}
    return outputs | {name: gradient for name, gradient in remade.items() if gradient is not None}


def _reordered(gates: str, order: str, right: Tensors, name: str) -> Array | None:
    if not has_gates(name):
        return None
    blocks = dict(zip(gates, np.split(right[name], len(gates)), strict=True))
    return np.concatenate([blocks[gate] for gate in order])


def _transposed(right: Tensors, name: str) -> Array | None:
    return right[name].T.reshape(right[name].shape) if right[name].ndim == 2 else None


def _other_direction(right: Tensors, name: str) -> Array | None:
    if name.endswith("_reverse"):
        return right.get(name.removesuffix("_reverse"))
    return right.get(f"{name}_reverse")


def _other_bias(right: Tensors, name: str) -> Array | None:
    for half, other in permutations(("bias_ih", "bias_hh")):
        if half in name:
            return right.get(name.replace(half, other))
    return None
