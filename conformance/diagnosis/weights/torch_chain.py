"""The chain of a torch module. Its forward cannot be read, so the chain is the one that gives its own output."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from conformance.diagnosis import torch_modules
from conformance.diagnosis.arrays.matching import NamedArrays
from conformance.diagnosis.bare_weights import reproducing
from conformance.diagnosis.weights.loaded_weights import LoadedWeights
from conformance.errors import InputError
from conformance.reference.layer import Array


def batch_first_of(module: Any) -> bool | None:
    """Return a recurrent module's `batch_first`. A larger module may transpose its input, so it gives None."""
    return bool(module.batch_first) if isinstance(module, torch.nn.RNNBase) else None


def example_for(module: Any, X: Array) -> torch.Tensor:
    if any(isinstance(layer, torch.nn.Embedding) for layer in module.modules()) and np.array_equal(X, np.round(X)):
        return torch.tensor(X.astype(np.int64), device=next(module.parameters()).device)
    return torch.tensor(X.astype(np.float64)).to(next(module.parameters()))


def with_its_chain(weights: LoadedWeights, module: Any, X: Array) -> tuple[LoadedWeights, bool | None] | None:
    """Return the weights with the module's chain, and whether it takes X batch first. None if it is no chain."""
    if isinstance(module, torch.nn.RNNBase | torch.nn.RNNCellBase):
        return weights, batch_first_of(module)
    try:
        output, *_ = torch_modules.ModuleCall.of(module, example_for(module, X)).outputs
    except Exception:  # its forward takes more than X, or X is the recurrent layers' own: the chain stays a guess
        return weights, None
    for batch_first in (False, True):
        try:
            links = reproducing(weights, NamedArrays({"X": X}, {}), NamedArrays({"Y": output}, {}), batch_first)
        except InputError:
            continue
        if links is not None:
            return replace(weights, chain=tuple(replace(link, is_stated=True) for link in links)), batch_first
    return None
