"""The convention that a diagnosis found, as a TOML file."""

from collections.abc import Sequence
from dataclasses import replace

from conformance.causes import Change
from conformance.diagnosis.weights.loaded_weights import LoadedWeights
from conformance.errors import NotExpressibleError
from conformance.files.convention_files import toml_of
from conformance.frameworks.presets import FRAMEWORKS
from conformance.frameworks.schema import STORED_BLOCKS, STORED_LAYOUTS, ArraySlot, CellForm
from conformance.reference.activations import Activation
from conformance.reference.convention import ONNX, Convention
from conformance.reference.layer import Cell

# The settings of a `Convention` that a form can hold.
_HELD = {
    "gates": ("W", "R", "Wb", "Rb"),
    "storage": ("w_layout", "r_layout", "w_blocks", "r_blocks", "b_blocks"),
    "bias": ("forget_constant", "constant_gate", "halves"),
    "equations": ("reset_after", "update_keeps"),
    "functions": ("gate", "candidate", "output", "hard_sigmoid_slope"),
}


def convention_file(weights: LoadedWeights, changes: Sequence[Change], batch_first: bool) -> str:
    """Return as TOML how the other side reads these arrays. The caller checks that it does give the outputs."""
    for change in changes:
        if change.effect or not all(_is_held(*setting) for setting in change.settings):
            raise NotExpressibleError(f"{change.name} is a fault, and no way of storing weights describes it")
    forms: dict[Cell, CellForm] = {}
    for link, piece in zip(weights.parts.recurrent, weights.unpacked.pieces, strict=True):
        settings = tuple(setting for change in changes if link.name in change.nodes for setting in change.settings)
        stored = replace(piece.fits[0].form, activations=piece.layer.activations_of(0))
        forms.setdefault(stored.cell, _changed(stored, ONNX.changed(settings)))
    framework = replace(weights.framework, batch_first=batch_first)
    preset = FRAMEWORKS.get(framework.name)
    is_plain_preset = preset is not None and preset.name not in ("rtneural", "nam")
    return toml_of(framework, list(forms.values()), framework.name if is_plain_preset else None)


def _is_held(part: str, name: str, value: object) -> bool:
    return name in _HELD.get(part, ()) and (part != "storage" or value in (*STORED_LAYOUTS, *STORED_BLOCKS))


def _changed(form: CellForm, found: Convention) -> CellForm:
    gates = found.gates.W or form.gates
    functions = list(form.functions)
    chosen = [found.functions.gate, found.functions.candidate, found.functions.output]
    for at, function in enumerate(chosen[1:2] if form.cell == "rnn" else chosen[: len(functions)]):
        functions[at] = function or functions[at]
    if slope := found.functions.hard_sigmoid_slope:
        functions = [
            Activation(function.name, slope, 0.5) if function.name == "HardSigmoid" else function
            for function in functions
        ]
    return replace(
        form,
        gates=gates,
        slots=tuple(_changed_slot(slot, form, gates, found) for slot in form.slots),
        reset_after=form.reset_after if found.equations.reset_after is None else found.equations.reset_after,
        update_replaces=form.update_replaces == found.equations.update_keeps,
        forget_constant=form.forget_constant + round(found.bias.forget_constant, 4),
        activations=tuple(functions),
    )


def _changed_slot(slot: ArraySlot, form: CellForm, gates: str, found: Convention) -> ArraySlot:
    terms = []
    for term in slot.holds.split():
        tensor, _, order_held = term.partition(":")
        order = getattr(found.gates, tensor.replace("WR", "W"), None)
        if tensor not in ("P", "projection"):
            used_as = dict(zip(form.gates, order or form.gates, strict=True))
            order_held = "".join(used_as.get(gate, gate) for gate in order_held or form.gates)
        if found.bias.halves == "swapped":
            tensor = {"Wb": "Rb", "Rb": "Wb"}.get(tensor, tensor)
        terms.append(tensor if order_held in ("", gates) else f"{tensor}:{order_held}")
    storage = found.storage
    layout = {"W": storage.w_layout, "R": storage.r_layout}.get(slot.tensor, "rows")
    blocks = {"W": storage.w_blocks, "R": storage.r_blocks}.get(slot.tensor, storage.b_blocks)
    return replace(
        slot,
        holds=" ".join(terms),
        layout=slot.layout if layout == "rows" else layout,
        blocks=slot.blocks if blocks == "stacked" else blocks,
    )
