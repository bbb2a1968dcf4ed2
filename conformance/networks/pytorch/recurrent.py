"""A `Network` as a torch module: the real `nn.RNN`, `nn.GRU` or `nn.LSTM` behind ONNX's names and shapes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from conformance.networks.network import Network, numpy_dtype, torch_nonlinearity
from conformance.networks.pytorch.parameter_names import parameters_of
from conformance.networks.pytorch.reset_before import ResetBeforeGRU
from conformance.reference.layer import Array, Layer


def to_torch(array: Array) -> Tensor:
    if array.dtype.name == "bfloat16":
        return torch.tensor(array.astype(np.float32)).bfloat16()
    return torch.from_numpy(np.array(array, order="C"))


def shared_with_torch(array: Array) -> Tensor:
    """Return the same memory with the same strides, where torch can take it so."""
    if array.dtype.name == "bfloat16" or not array.flags.writeable or min(array.strides, default=0) < 0:
        return to_torch(array)
    return torch.from_numpy(array)


def to_numpy(tensor: Tensor) -> Array:
    tensor = tensor.detach().cpu()
    if tensor.dtype == torch.bfloat16:
        return tensor.float().numpy().astype(numpy_dtype("bfloat16"))
    return tensor.numpy()


def torch_layers(layers: Sequence[Layer], batch_first: bool = False, any_length: bool = False) -> nn.Module:
    """Return the stack in float64. The reset-before GRU is always time first."""
    first = layers[0]
    sizes = (first.input_size, first.hidden_size, len(layers))
    options: dict[str, Any] = {"bias": first.B is not None}
    core: nn.Module
    if first.cell == "gru" and not first.reset_after:
        core = ResetBeforeGRU(*sizes, direction=first.direction, any_length=any_length, **options)
    else:
        if first.cell == "rnn":
            options["nonlinearity"] = torch_nonlinearity(first.activations)
        if first.projection is not None:
            options["proj_size"] = first.output_size
        kind = getattr(nn, first.cell.upper())
        core = kind(*sizes, batch_first=batch_first, bidirectional=first.directions == 2, **options)
    core.double().load_state_dict({name: torch.tensor(values) for name, values in parameters_of(layers).items()})
    return core


class RecurrentModule(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.core = torch_layers(network.layers, batch_first=bool(network.layout), any_length=network.dynamic)
        self.input_names, self.output_names = tuple(network.inputs(network.example)), network.outputs
        self.batch_first, self.directions = bool(network.layout), network.layers[0].directions
        self.sizes = (network.layers[0].output_size, network.layers[0].hidden_size)
        self.to(getattr(torch, network.dtype))

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        given = dict(zip(self.input_names, inputs, strict=True))
        x, lengths = given["X"], given.get("sequence_lens")
        h, c = (
            self._swapped(given[name]).contiguous() if name in given else None for name in ("initial_h", "initial_c")
        )
        if isinstance(self.core, ResetBeforeGRU):
            y, state = self.core(self._swapped(x), h, lengths)
            y = self._swapped(y)
        elif lengths is None:
            y, state = self.core(x, self._state(h, c))
        else:
            packed = pack_padded_sequence(x, lengths.cpu().long(), self.batch_first, enforce_sorted=False)
            y, state = self.core(packed, self._state(h, c))
            y, _ = pad_packed_sequence(y, self.batch_first, total_length=x.shape[int(self.batch_first)])
        y = y.reshape(y.shape[0], y.shape[1], self.directions, self.sizes[0])
        if not self.batch_first:
            y = y.transpose(1, 2)
        states = dict(zip(("Y_h", "Y_c"), state if isinstance(state, tuple) else (state,), strict=False))
        return tuple(y if name == "Y" else self._swapped(states[name]) for name in self.output_names)

    def _swapped(self, tensor: Tensor) -> Tensor:
        return tensor.transpose(0, 1) if self.batch_first else tensor

    def _state(self, h: Tensor | None, c: Tensor | None) -> Tensor | tuple[Tensor, Tensor] | None:
        known = h if h is not None else c
        if known is None or not isinstance(self.core, nn.LSTM):
            return h
        h, c = (
            known.new_zeros(*known.shape[:2], size) if s is None else s
            for s, size in zip((h, c), self.sizes, strict=True)
        )
        return h, c
