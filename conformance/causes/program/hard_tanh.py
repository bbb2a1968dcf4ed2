"""A hard tanh, which is the identity for as long as its inputs stay within ±1."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache

import numpy as np

from conformance.causes.change import RARE, Change
from conformance.causes.effects import REMEMBERED_LAYERS, EditCalls
from conformance.causes.registry import Situation, causes
from conformance.reference.activations import TANH, Activation
from conformance.reference.layer import Array, Layer
from conformance.reference.program import LayerCall
from conformance.reference.stages.activation_choice import ROLES

IDENTITY = Activation("Affine", 1.0, 0.0)


@causes
def hard_tanh(situation: Situation) -> Iterator[Change]:
    layers = {node: calls[0].layer for node, calls in situation.by_node.items()}
    nodes = tuple(node for node, layer in layers.items() if layer.activations_of(0)[-1] == TANH)
    if not nodes:
        return
    scopes: list[tuple[str, ...]] = [("candidate",)]
    if any(layers[node].cell == "lstm" for node in nodes):
        scopes += [("candidate", "output"), ("output",)]
    for roles in scopes:
        yield with_hard_tanh(roles, nodes)


def with_hard_tanh(roles: tuple[str, ...], nodes: tuple[str, ...], direction: int | None = None) -> Change:
    """ONNX has no such activation, so it is the identity on layers that clamp that."""

    @lru_cache(REMEMBERED_LAYERS)
    def clamping(layer: Layer) -> Layer:
        def computed(activation: Activation) -> Callable[[Array], Array]:
            if activation == IDENTITY:
                return lambda x: np.clip(x, -1, 1)
            return layer.approximated(activation) if layer.approximated else activation

        activations = [
            IDENTITY if role in roles and direction in (None, side) else own
            for side in range(layer.directions)
            for role, own in zip(ROLES[layer.cell], layer.activations_of(side), strict=True)
        ]
        return replace(layer, activations=tuple(activations), approximated=computed)

    def edit(call: LayerCall) -> LayerCall:
        return call._replace(layer=clamping(call.layer)) if call.node in nodes else call

    return Change(
        "activation",
        f"{'+'.join(roles)}-hardtanh",
        (),
        f"The {' and '.join(roles)} activation is a hard tanh, clip(x, -1, 1), not the declared one.",
        "Use tanh on the other side, or train the model with the hard one.",
        RARE,
        per_direction=False,
        direction=direction,
        nodes=nodes,
        effect=EditCalls(edit),
        unrepairable="ONNX has no hard tanh among its recurrent activations",
        decided_by="larger inputs, which drive that activation past ±1",
    )
