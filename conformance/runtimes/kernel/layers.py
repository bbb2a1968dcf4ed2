"""A layer as a kernel is given it."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from conformance.errors import NotExpressibleError
from conformance.frameworks.packing import form_for, pack
from conformance.frameworks.schema import Framework
from conformance.frameworks.slots import write_slots
from conformance.reference.layer import DEFAULT_ACTIVATIONS, Array, Layer

_CELLS = (("rnn", False), ("gru", False), ("gru", True), ("lstm", False))  # in the order of the header's enum


class KernelLayer(NamedTuple):
    fields: dict[str, Any]  # of a `conformance_layer`, but for its weights
    weights: list[Array | None]


def kernel_layer(layer: Layer, framework: Framework) -> KernelLayer:
    """Return a forward layer with a bias, in a convention. Raises `NotExpressibleError`."""
    form = form_for(layer, framework)
    if layer.coupled and not framework.couples:  # other weights could stand in, and would test nothing
        raise NotExpressibleError(f"{framework.title} has no coupled gates, which this layer needs")
    weights: list[Array | None]
    if framework.naming == "flat":
        weights = [*pack([layer], framework).values()]
    else:
        weights = [*map(write_slots(framework, form, layer, 0).get, form.slots)]
    functions = layer.activations_of(0)
    has_extras = layer.clip is not None or layer.coupled or layer.P is not None
    fields = {
        "cell": _CELLS.index((layer.cell, layer.reset_after)),
        "input_size": layer.input_size,
        "hidden_size": layer.hidden_size,
        "is_plain": int(functions == DEFAULT_ACTIVATIONS[layer.cell] and not has_extras),
        "activations": [(f.name, *(float(value or 0) for value in f.parameters)) for f in functions],
        "clip": float(layer.clip or 0),
        "coupled": int(layer.coupled),
    }
    return KernelLayer(fields, [None if array is None else array.astype(np.float32) for array in weights])


@dataclass(frozen=True)
class GateStorage:
    """How a kernel's convention holds the gates. A cause has to be looked for, and told, in these terms."""

    gates: str
    update_keeps: bool

    def __call__(self, layer: Layer) -> Layer:
        return layer.reordered(self.gates).with_update(self.update_keeps)


def gate_storage(framework: Framework) -> dict[str, GateStorage]:
    """Return it for each `cell` of a case that the convention has."""
    storage = {}
    for form in reversed([form for form in framework.forms if form.slots]):
        cell = f"gru-{'after' if form.reset_after else 'before'}" if form.cell == "gru" else form.cell
        storage[cell] = GateStorage(form.gates, not form.update_replaces)
    return storage
