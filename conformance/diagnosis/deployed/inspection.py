"""Each recurrent layer of a model, told without running it."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import onnx

from conformance.diagnosis.deployed.hazards import NodeFacts, hazards_of
from conformance.errors import InputError
from conformance.graphs.inlining import with_functions_inlined
from conformance.graphs.nodes import INPUT_NAMES, LayerForm, by_role, node_attributes, read_layer
from conformance.graphs.quantised.model import QuantisedModel, is_quantised
from conformance.graphs.recognition.found_cells import RecognisedCell
from conformance.graphs.recognition.lifting import lift
from conformance.graphs.recognition.reading.other_cells import OtherCell
from conformance.graphs.recognition.reading.ports import Ports, shown_in
from conformance.graphs.recognition.tracing.sizes import best_trace
from conformance.graphs.recognition.tracing.values import TracedValue
from conformance.graphs.structure import labelled, quantized_recurrence
from conformance.reference.layer import WEIGHT_NAMES, Layer
from conformance.wording import counted

_FORMS = {"node": "a node", "loop": "in a Loop", "scan": "in a Scan", "step": "a single step of primitive operators"}


@dataclass(frozen=True)
class ShownConvention:
    """A layer's convention, as `inspect` shows it."""

    gates: str  # in the order in which they are stored
    reset: str | None  # a GRU's: "before" or "after" the product
    activations: list[str]
    bias: bool
    clip: float | None
    peepholes: bool
    coupled: bool
    update_weights_candidate: bool  # a GRU's z, which in ONNX weights the old state

    @classmethod
    def of(cls, layer: Layer) -> "ShownConvention":
        reset = None
        if layer.cell == "gru":
            reset = "after" if layer.reset_after else "before"
        functions = [str(function) for side in range(layer.directions) for function in layer.activations_of(side)]
        has_bias, has_peepholes = layer.B is not None, layer.P is not None
        return cls(
            layer.gates, reset, functions, has_bias, layer.clip, has_peepholes, layer.coupled, not layer.update_keeps
        )

    def __str__(self) -> str:
        parts = [f"gates stored as {','.join(self.gates)}"] if len(self.gates) > 1 else []
        if self.reset:
            parts.append(f"resets {self.reset} the product")
        parts.append(", ".join(self.activations))
        features = {
            "no bias": not self.bias,
            f"clip {self.clip}": self.clip is not None,
            "peepholes": self.peepholes,
            "coupled gates": self.coupled,
            "z weights the candidate": self.update_weights_candidate,
        }
        return "; ".join([*parts, *(words for words, is_there in features.items() if is_there)])


@dataclass(frozen=True)
class InspectedLayer:
    """One recurrent layer, as `inspect` shows it."""

    name: str
    form: LayerForm
    cell: str
    input_size: int
    hidden_size: int
    direction: str
    steps: int | None  # if they are written out
    masked: bool  # whether rows have lengths or masks
    convention: ShownConvention
    state_inputs: dict[str, str]  # the model's, by "h" and "c"
    state_outputs: dict[str, str]
    warnings: list[str]

    def lines(self) -> list[str]:
        form = _FORMS.get(self.form) or f"unrolled over {counted(self.steps or 0, 'step')}"
        sizes = f"{counted(self.input_size, 'input')}, {counted(self.hidden_size, 'unit')}, {self.direction}"
        if self.masked:
            sizes += ", with lengths or masks"
        ports = [
            f"{state} {words} {names[state]}"
            for state in "hc"
            for words, names in (("from", self.state_inputs), ("to", self.state_outputs))
            if state in names
        ]
        return [
            f'{self.cell.upper()} "{self.name}": {form}',
            f"  {sizes}",
            f"  Convention: {self.convention}",
            f"  State ports: {', '.join(ports) or 'none'}",
            *(f"  {warning}" for warning in self.warnings),
        ]


@dataclass(frozen=True)
class Inspection:
    """All that `inspect` found in a model."""

    layers: list[InspectedLayer]
    others: list[OtherCell]  # recurrent, but none of the three
    notes: list[str]

    def __str__(self) -> str:
        lines = [*(line for layer in self.layers for line in layer.lines()), *map(str, self.others)]
        return "\n".join([*(lines or ["The model has no recurrent layer."]), *self.notes])

    def to_json(self) -> dict[str, Any]:
        others = [
            {"place": other.place, "form": other.form, "operators": list(other.operators), "summary": str(other)}
            for other in self.others
        ]
        return {"schema": 1, "layers": list(map(asdict, self.layers)), "unrecognised": others, "notes": self.notes}


def inspect(model: onnx.ModelProto) -> Inspection:
    notes = []
    if is_quantised(model):
        model = QuantisedModel(model).dequantised
        notes.append("The model is quantised. Its layers are shown as the floating-point ones that they stand for.")
    lifted = lift(model)
    labels = list(labelled(lifted.model))
    layers = {label: _of_cell(label, cell) for label, cell in lifted.cells.items()}
    others = list(lifted.others)
    others += [OtherCell(node.name, "node", reason=f"is a {node.op_type}") for node in quantized_recurrence(model)]
    if len(layers) < len(labels):
        nodes = _Nodes(with_functions_inlined(model))
        for label in nodes.by_label:
            try:
                layers[label] = nodes.inspected(label)
            except InputError as error:
                notes.append(f"{error}.")
    places = {label: at for at, label in enumerate(labels)}
    return Inspection(sorted(layers.values(), key=lambda layer: places.get(layer.name, len(places))), others, notes)


def _of_cell(label: str, cell: RecognisedCell) -> InspectedLayer:
    layer, name = cell.layer, cell.layer.cell.upper()
    node = NodeFacts(layer, cell.dtype, has_lengths=cell.is_masked and cell.is_whole and cell.form != "step")
    warnings = [f"No runtime can use its own {name} kernel for this; `conformance fuse` writes it as a node."]
    if not cell.is_whole:
        warnings.append("Its steps cannot be taken together, so it would be a node for each step.")
    return InspectedLayer(
        label,
        cell.form,
        layer.cell,
        layer.input_size,
        layer.hidden_size,
        layer.direction,
        cell.steps,
        cell.is_masked,
        ShownConvention.of(layer.reordered(cell.stored_order).with_update(cell.update_keeps)),
        cell.state_inputs,
        cell.state_outputs,
        warnings + hazards_of(node, f"As a node, this {name}"),
    )


class _Nodes:
    """The model's own recurrent nodes. A trace tells their weights' sizes, and where their states come from."""

    def __init__(self, model: onnx.ModelProto) -> None:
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
        facts = NodeFacts(
            layer,
            weights["W"].dtype.name,
            attributes.get("layout", 0),
            "sequence_lens" in inputs,
            "hidden_size" in attributes,
            frozenset(role for role, value in weights.items() if not value.is_known),
        )
        return InspectedLayer(
            label,
            "node",
            layer.cell,
            layer.input_size,
            layer.hidden_size,
            layer.direction,
            None,
            facts.has_lengths,
            ShownConvention.of(layer),
            state_inputs,
            state_outputs,
            hazards_of(facts, f"This {node.op_type}"),
        )
