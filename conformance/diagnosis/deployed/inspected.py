"""What `inspect` finds in a model, as data and as text."""

import shlex
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from conformance.diagnosis.deployed.known_faults import Hazard, known_faults
from conformance.graphs.nodes import LayerForm
from conformance.graphs.recognition.reading.other_cells import OtherCell
from conformance.reference.layer import Layer
from conformance.wording import counted, listed

_FORMS = {
    "node": "an ONNX node",
    "fused": "a fused LiteRT operator",
    "while": "written out in a WHILE loop",
    "loop": "written out in a Loop",
    "scan": "written out in a Scan",
    "step": "a single step, written out in primitive operators",
    "weights": "weights",
}
ShownForm = LayerForm | Literal["weights", "fused", "while"]
_WORST_FIRST = ("mismatch", "crash", "variant", "fallback", "unsupported")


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
            parts.append(f"reset gate {self.reset} the product with R")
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
    form: ShownForm
    cell: str
    input_size: int
    hidden_size: int
    direction: str
    convention: ShownConvention
    steps: int | None = None  # if they are written out
    masked: bool = False  # whether rows have lengths or masks
    state_inputs: dict[str, str] = field(default_factory=dict)  # the model's, by "h" and "c"
    state_outputs: dict[str, str] = field(default_factory=dict)
    remarks: tuple[str, ...] = ()
    hazards: tuple[Hazard, ...] = ()  # that it meets as it is
    hazards_as_node: tuple[Hazard, ...] = ()  # that it would meet, if it is not an ONNX node yet

    @classmethod
    def of(cls, name: str, form: ShownForm, layer: Layer, **rest: Any) -> "InspectedLayer":
        sizes = layer.input_size, layer.hidden_size
        return cls(name, form, layer.cell, *sizes, layer.direction, ShownConvention.of(layer), **rest)

    @property
    def details(self) -> list[str]:
        return [*map(str, self.hazards), *(f"As an ONNX node, in {hazard}" for hazard in self.hazards_as_node)]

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
        lines = [f"Convention: {self.convention}", *([f"State: {', '.join(ports)}"] if ports else []), *self.remarks]
        return [f'{self.cell.upper()} "{self.name}": {form}; {sizes}', *(f"  {line}" for line in lines)]

    def to_json(self) -> dict[str, Any]:
        fields = {key: value for key, value in vars(self).items() if not key.startswith(("hazards", "remarks"))}
        return fields | {"convention": asdict(self.convention), "warnings": [*self.remarks, *self.details]}


_NONE_FOUND = "No recurrent layer was recognised. If the model has a cell of another kind, diagnose can still check it."


@dataclass(frozen=True)
class Inspection:
    """All that `inspect` found in a model."""

    layers: list[InspectedLayer]
    others: list[OtherCell]  # recurrent, but none of the three
    notes: list[str]
    has_onnx_faults: bool = True  # whether the known faults, which are those of ONNX models, can apply

    def __str__(self) -> str:
        return self.text()

    def text(self, path: str = "MODEL", verbose: bool = False) -> str:
        lines = []
        for layer in self.layers:
            lines += [*layer.lines(), *(f"  {detail}" for detail in layer.details if verbose)]
        lines += map(str, self.others)
        lines = [*(lines or [_NONE_FOUND]), *self.notes]
        if self.layers and self.has_onnx_faults:
            lines += ["", *self._faults(path, verbose)]
        return "\n".join(lines)

    def _faults(self, path: str, verbose: bool) -> Iterator[str]:
        met = [(layer, hazard) for layer in self.layers for hazard in _whatever_the_inputs(layer.hazards)]
        met.sort(key=lambda pair: _WORST_FIRST.index(pair[1].fault.status))
        later = [hazard for layer in self.layers for hazard in _whatever_the_inputs(layer.hazards_as_node)]
        if met:
            yield "Known faults and limits of runtimes that this model meets:"
            yield from self._grouped(met)
            first = met[0][1].fault
            words = ["conformance", "diagnose", path, "--runtime", first.runtime]
            words += ["--provider", first.provider] * (first.provider != "cpu")
            yield "If you deploy to one of those, this checks the model there, and writes one that avoids the faults:"
            yield f"  {shlex.join([*words, '--fix', 'fixed.onnx'])}"
        elif not later:
            count = len({fault.runtime for fault in known_faults()})
            has_nodes = any(layer.form == "node" for layer in self.layers)
            subject = "It meets" if has_nodes else "As plain ONNX nodes, it would meet"
            yield f"{subject} none of the faults known in {count} runtimes, given ordinary inputs. It was not run."
        if later:
            yield f"As plain ONNX nodes, it would meet known faults or limits of {_parties(later)}."
        if not verbose and any(layer.details for layer in self.layers):
            yield "--verbose gives versions, conditions and ways round, and the faults that need unusual inputs."

    def _grouped(self, met: list[tuple[InspectedLayer, Hazard]]) -> Iterator[str]:
        """Yield a line for each fault, however many layers and runtimes have it."""
        groups: dict[str, list[tuple[InspectedLayer, Hazard]]] = {}
        for layer, hazard in met:
            groups.setdefault(hazard.gist, []).append((layer, hazard))
        for what, pairs in groups.items():
            names = list(dict.fromkeys(f'"{layer.name}"' for layer, _ in pairs))
            place = f" (at {listed(names, 3)})" if len(names) < len(self.layers) else ""
            yield f"  {_parties([hazard for _, hazard in pairs])}{place}: {what}"

    def to_json(self) -> dict[str, Any]:
        others = [
            {"place": other.place, "form": other.form, "operators": list(other.operators), "summary": str(other)}
            for other in self.others
        ]
        layers = [layer.to_json() for layer in self.layers]
        return {"schema": 1, "layers": layers, "unrecognised": others, "notes": self.notes}


def _whatever_the_inputs(hazards: tuple[Hazard, ...]) -> list[Hazard]:
    return [hazard for hazard in hazards if not hazard.trigger.needs_inputs]


def _parties(hazards: list[Hazard]) -> str:
    return ", ".join(dict.fromkeys(hazard.fault.party for hazard in hazards))
