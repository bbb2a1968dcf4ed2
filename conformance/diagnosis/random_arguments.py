"""Other values for a module's arguments, since an example of zeros, or with no padding, hides most faults."""

from collections.abc import Callable, Iterator
from contextlib import suppress

import numpy as np
import torch

from conformance.diagnosis.torch_modules import ModuleCall

Draw = Callable[[tuple[int, ...]], np.ndarray]
_QUIET = 1 / 16


def with_random_values(call: ModuleCall) -> ModuleCall | None:
    """Return the call with other values, of the first kind for which the module gives numbers, if there is one."""
    for tensors in _candidates(call):
        other = call.with_tensors(tensors)
        with suppress(Exception):  # the module raises whatever it does for values that it cannot take
            if not any(np.isnan(output.astype(np.float64)).any() for output in other.outputs):
                return other
    return None


def variations(call: ModuleCall) -> Iterator[tuple[str, ModuleCall]]:
    """Yield the call with small values and with padded rows, where that makes a difference, each with its words."""
    sizes = {size for tensor in call.tensors if tensor.ndim > 1 for size in tensor.shape[:2]}
    quiet = [_quiet(tensor) for tensor in call.tensors]
    padded = [_padded(tensor, call, sizes) for tensor in call.tensors]
    for words, tensors in (("for small inputs", quiet), ("for padded rows", padded)):
        if not all(map(torch.equal, tensors, call.tensors)):
            yield words, call.with_tensors(tensors)


def _quiet(tensor: torch.Tensor) -> torch.Tensor:
    return tensor * _QUIET if tensor.is_floating_point() and not _is_mask(tensor, or_ones=True) else tensor


def _padded(tensor: torch.Tensor, call: ModuleCall, sizes: set[int]) -> torch.Tensor:
    """Return lengths that fall from row to row, or ids or a mask whose last row ends halfway."""
    is_whole = not tensor.is_floating_point() and tensor.dtype != torch.bool
    if is_whole and tensor.ndim == 1 and len(tensor) > 1 and (longest := int(tensor.max())) in sizes:
        return torch.linspace(longest, 1, len(tensor)).to(tensor)
    if tensor.ndim != 2 or not (is_whole or _is_mask(tensor, or_ones=True)):
        return tensor
    pads = [layer.padding_idx for layer in call.module.modules() if isinstance(layer, torch.nn.Embedding)]
    padded = tensor.clone()
    rows = padded if call.batch_first else padded.T
    rows[-1, (rows.shape[1] + 1) // 2 :] = 0 if _is_mask(tensor, or_ones=True) else next(filter(None, pads), 0)
    return padded


def _candidates(call: ModuleCall) -> Iterator[list[torch.Tensor]]:
    """Yield values of both signs, and then positive ones for a logarithm or a root. Ones alone may be a mask."""
    random = np.random.default_rng(0)
    draws: list[Draw] = [lambda shape: random.normal(size=shape), lambda shape: random.uniform(0.1, 1, shape)]
    tables = [layer.num_embeddings for layer in call.module.modules() if isinstance(layer, torch.nn.Embedding)]
    for keeps_ones in (False, True):
        for draw in draws:
            tensors = list(call.tensors)
            for at, tensor in enumerate(tensors):
                if _is_mask(tensor, or_ones=keeps_ones and at > 0):
                    continue
                if tensor.is_floating_point():
                    tensors[at] = torch.as_tensor(draw(tuple(tensor.shape))).to(tensor)
                elif min(tables, default=0) > 1 and (at == 0 or tensor.ndim > 1):  # ids, not lengths; 0 often pads
                    tensors[at] = torch.as_tensor(random.integers(1, min(tables), tuple(tensor.shape))).to(tensor)
            yield tensors


def _is_mask(tensor: torch.Tensor, or_ones: bool) -> bool:
    values = set(torch.unique(tensor)[:3].tolist())
    return tensor.dtype == torch.bool or values == {0, 1} or (or_ones and values == {1})
