"""Each recurrent layer of an ONNX model or of a file of weights, told without running it."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from conformance.diagnosis.arrays.model_loading import is_onnx, load_model
from conformance.diagnosis.deployed.inspected import InspectedLayer, Inspection, ShownForm
from conformance.diagnosis.deployed.known_faults import hazards_of
from conformance.diagnosis.deployed.tflite_files import warnings_of
from conformance.diagnosis.deployed.traits import Traits, as_traits, layer_traits, model_traits, node_traits
from conformance.diagnosis.weights.loaded_weights import LoadedWeights, load_weights
from conformance.errors import InputError
from conformance.files.formats.registry import is_tflite, is_weights_file
from conformance.frameworks.chains.chain import in_words, is_bare
from conformance.graphs.cell_clamps import without_clamps
from conformance.graphs.inlining import with_functions_inlined
from conformance.graphs.nodes import INPUT_NAMES, by_role, node_attributes, read_layer
from conformance.graphs.quantised.model import QuantisedModel, has_float_layers, is_quantised
from conformance.graphs.recognition.found_cells import RecognisedCell
from conformance.graphs.recognition.lifting import lift
from conformance.graphs.recognition.reading.other_cells import OtherCell
from conformance.graphs.recognition.reading.ports import Ports, shown_in
from conformance.graphs.recognition.tracing.sizes import best_trace
from conformance.graphs.recognition.tracing.values import TracedValue
from conformance.graphs.state_operators import CONTRIB_DOMAIN, state_operators
from conformance.graphs.structure import labelled, quantized_recurrence
from conformance.reference.layer import WEIGHT_NAMES
from conformance.wording import listed

_NEW_NODE = as_traits({"export": "node", "layout": 0, "fed": ""})  # as `convert` and `fuse` write one


def inspect_file(path: Path, convention: str | None, raw_dtype: str | None, unpacking: Mapping[str, Any]) -> Inspection:
    """Inspect any file that `diagnose` reads. `unpacking` has the options that say what weights do not."""
    if not is_onnx(path) and (convention or is_weights_file(path)):
        return _of_weights(load_weights(path, convention, raw_dtype, unpacking))
    model = load_model(path)
    if unpacking or raw_dtype or (convention or "onnx").lower() != "onnx":
        raise InputError("an ONNX model states its own layers; leave out the options that are for bare weights")
    return _of_tflite(model) if is_tflite(path) else inspect(model)


def _of_tflite(model: onnx.ModelProto) -> Inspection:
    """Inspect a translated model, in LiteRT's terms and without what only holds for ONNX."""
    forms: dict[ShownForm, ShownForm] = {"node": "fused", "loop": "while"}
    found = inspect(without_clamps(model))
    layers = [
        replace(layer, form=forms.get(layer.form, layer.form), remarks=(), hazards=(), hazards_as_node=())
        for layer in found.layers
    ]
    return Inspection(layers, found.others, [*found.notes, *warnings_of(model)], has_onnx_faults=False)


def _of_weights(weights: LoadedWeights) -> Inspection:
    parts, layers = weights.parts, []
    for link, piece in zip(parts.recurrent, weights.unpacked.pieces, strict=True):
        layer = link.layer
        hazards = hazards_of(layer_traits(layer) | _NEW_NODE) if layer.projection is None else []
        remarks = () if layer.projection is None else (f"Its output is projected to {layer.output_size} values.",)
        # Reading has put the gates in ONNX's order and sense. The file's own are shown.
        for form in [fit.form for fit in piece.fits[:1]]:
            layer = layer.reordered(form.gates).with_update(not form.update_replaces)
        layers.append(InspectedLayer.of(link.name, "weights", layer, remarks=remarks, hazards_as_node=tuple(hazards)))
    notes = list(weights.unpacked.notes)
    if parts.stated and not is_bare(parts.stated):
        notes.append(f"The whole model: {in_words(parts.stated)}.")
    elif others := [*(layer.name for layer in parts.plain), *parts.other_layers]:
        notes.append(f"Other layers: {listed(others)}.")
    return Inspection(layers, [], notes)


def inspect(model: onnx.ModelProto) -> Inspection:
    notes, of_the_model, is_dequantised = [], model_traits(model), False
    if is_quantised(model):
        is_dequantised, model = not has_float_layers(model), QuantisedModel(model).dequantised
        notes.append("The model is quantised. Its layers are shown as the floating-point ones that they stand for.")
    lifted = lift(model)
    labels = list(labelled(lifted.model))
    layers = {label: _of_cell(label, cell, of_the_model) for label, cell in lifted.cells.items()}
    others = list(lifted.others)
    others += [OtherCell(node.name, "node", reason=f"is a {node.op_type}") for node in quantized_recurrence(model)]
    others += [OtherCell(label, "node", reason=_described(node)) for label, node in state_operators(model).items()]
    if len(layers) < len(labels):
        nodes = _Nodes(with_functions_inlined(model), of_the_model)
        for label in nodes.by_label:
            try:
                layer = nodes.inspected(label)
            except InputError as error:
                notes.append(f"{error}.")
            else:  # a quantised operator has kernels of its own, which the suite does not test
                layers[label] = replace(layer, hazards=(), hazards_as_node=layer.hazards) if is_dequantised else layer
    places = {label: at for at, label in enumerate(labels)}
    return Inspection(sorted(layers.values(), key=lambda layer: places.get(layer.name, len(places))), others, notes)


def _described(node: onnx.NodeProto) -> str:
    attributes = listed([f"{name}={value}" for name, value in node_attributes(node).items()])
    owner = "onnxruntime" if node.domain == CONTRIB_DOMAIN else "ONNX"
    return f"is {owner}'s {node.op_type}, with {attributes or 'no attributes'}"


def _of_cell(label: str, cell: RecognisedCell, of_the_model: Traits) -> InspectedLayer:
    has_lengths = cell.is_masked and cell.is_whole and cell.form != "step"
    traits = layer_traits(cell.layer) | of_the_model | as_traits({"dtype": cell.dtype, "padded": has_lengths})
    name = cell.layer.cell.upper()
    remarks = [f"No runtime can use its own {name} kernel for this; `conformance fuse` writes it as a node."]
    if not cell.is_whole:
        remarks.append("Its steps cannot be taken together, so it would be a node for each step.")
    return InspectedLayer.of(
        label,
        cell.form,
        cell.layer.reordered(cell.stored_order).with_update(cell.update_keeps),
        steps=cell.steps,
        masked=cell.is_masked,
        state_inputs=cell.state_inputs,
        state_outputs=cell.state_outputs,
        remarks=tuple(remarks),
        hazards=tuple(hazards_of(traits | as_traits({"export": cell.form}))),
        hazards_as_node=tuple(hazards_of(traits | _NEW_NODE)),
    )


class _Nodes:
    """The model's own recurrent nodes. A trace tells their weights' sizes, and where their states come from."""

    def __init__(self, model: onnx.ModelProto, of_the_model: Traits) -> None:
        self._of_the_model = of_the_model
        self.by_label = labelled(model)
        self._trace = best_trace(model, {})
        self._ports = Ports(self._trace)
        self._outputs: dict[int, dict[str, TracedValue]] = {}
        for value in self._trace.elements.values:
            if value.operator is not None and value.role == "other":
                self._outputs.setdefault(id(value.operator.node), {}).setdefault(value.name, value)

    def inspected(self, label: str) -> InspectedLayer:
        node = self.by_label[label]
        outputs, attributes = self._outputs.get(id(node), {}), node_attributes(node)
        scope = next((value.scope for value in outputs.values()), self._trace.top)
        inputs = {role: self._trace.find(scope, name) for role, name in by_role(INPUT_NAMES, node.input).items()}
        weights = {role: value for role, value in inputs.items() if role in WEIGHT_NAMES}
        if any(value.shape is None for value in weights.values()):
            raise InputError(f'The sizes of the {node.op_type} node "{label}" cannot be told without running it')
        layer = read_layer(
            node, [np.zeros(weights[role].shape or ()) if role in weights else None for role in INPUT_NAMES]
        )
        state_inputs, state_outputs = {}, {}
        for state in "hc":
            sources = shown_in(inputs[f"initial_{state}"]) if f"initial_{state}" in inputs else set()
            if ports := [port.name for port in self._trace.top.inputs if port in sources]:
                state_inputs[state] = ports[0]
        for state, name in zip("hc", node.output[1:], strict=False):
            shown = self._ports.showing(outputs[name]) if name in outputs else []
            if ports := [self._ports.name_of(output) for output in shown if output[0] is self._trace.top]:
                state_outputs[state] = ports[0]
        fed = "".join(role for role in "WRB" if role in weights and not weights[role].is_known)
        traits = as_traits({"dtype": weights["W"].dtype.name, "fed": fed}) | self._of_the_model
        return InspectedLayer.of(
            label,
            "node",
            layer,
            masked="sequence_lens" in inputs,
            state_inputs=state_inputs,
            state_outputs=state_outputs,
            remarks=() if "hidden_size" in attributes else ("It states no hidden_size, which onnxruntime requires.",),
            hazards=tuple(hazards_of(traits | layer_traits(layer) | node_traits(node))),
        )
