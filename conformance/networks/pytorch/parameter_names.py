"""A stack's weights under torch's names, without importing torch."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from conformance.reference.layer import ONNX_GATES, Cell, Direction, Layer, Tensors

GATES = {"rnn": "h", "gru": "rzn", "lstm": "ifgo"}
_SUFFIXES = ("", "_reverse")


def parameters_of(layers: Sequence[Layer]) -> Tensors:
    """Return the weights as in the `state_dict` of torch's layer."""
    state = {}
    for depth, layer in enumerate(stored.reordered(GATES[stored.cell]) for stored in layers):
        Wb, Rb = (None, None) if layer.B is None else np.split(layer.B, 2, axis=1)
        named = {
            "weight_ih": layer.W,
            "weight_hh": layer.R,
            "bias_ih": Wb,
            "bias_hh": Rb,
            "weight_hr": layer.projection,
        }
        for name, tensor in named.items():
            if tensor is None:
                continue
            for suffix, values in zip(_SUFFIXES, tensor, strict=False):
                state[f"{name}_l{depth}{suffix}"] = values
    return state


def with_parameters(layers: Sequence[Layer], state: Tensors) -> tuple[Layer, ...]:
    """Return the same layers with these weights: the inverse of `parameters_of`."""

    def rebuilt(depth: int, layer: Layer) -> Layer:
        def read(name: str) -> np.ndarray:
            return np.stack([state[f"{name}_l{depth}{suffix}"] for suffix in _SUFFIXES[: layer.directions]])

        B = None if layer.B is None else np.concatenate([read("bias_ih"), read("bias_hh")], axis=1)
        projection = None if layer.projection is None else read("weight_hr")
        in_torch_order = replace(
            layer, W=read("weight_ih"), R=read("weight_hh"), B=B, projection=projection, gates=GATES[layer.cell]
        )
        return in_torch_order.reordered(ONNX_GATES[layer.cell])

    return tuple(rebuilt(depth, layer) for depth, layer in enumerate(layers))


def layer_from(cell: Cell, state: Tensors) -> Layer:
    """Return one of torch's single layers with biases and its usual activations."""
    directions = 1 + ("weight_ih_l0_reverse" in state)
    W, R, B = (np.stack([state[f"{name}_l0"]] * directions) for name in ("weight_ih", "weight_hh", "bias_ih"))
    direction: Direction = "bidirectional" if directions == 2 else "forward"
    blank = Layer(cell, W, R, np.hstack([B, B]), direction=direction, reset_after=cell == "gru")
    return with_parameters([blank], state)[0]
