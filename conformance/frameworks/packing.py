"""Layers as a framework's arrays. `unpacking` is the inverse."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from conformance.errors import NotExpressibleError
from conformance.frameworks.finding.flat_buffer import join_buffer
from conformance.frameworks.finding.stacking import feeds
from conformance.frameworks.presets import framework_with_layout
from conformance.frameworks.schema import CellForm, Framework
from conformance.frameworks.slots import write_slots
from conformance.frameworks.unpacking import RESET_KEY
from conformance.reference.activations import Activation
from conformance.reference.layer import Array, Layer

_KERAS_CLASSES = {"rnn": "simple_rnn", "gru": "gru", "lstm": "lstm"}
_SIDES = {"forward": [""], "reverse": ["backward/"], "bidirectional": ["forward/", "backward/"]}


def pack(layers: Sequence[Layer], convention: str | Framework) -> dict[str, Array]:
    """Return float64 arrays, named and ordered as the framework has them. `settings` has what they leave out."""
    framework = framework_with_layout(convention)
    forms = [form_for(layer, framework) for layer in layers]
    cells = [
        [write_slots(framework, form, layer, direction) for direction in range(layer.directions)]
        for layer, form in zip(layers, forms, strict=True)
    ]
    if framework.naming == "flat":
        if not _is_one_module(layers):
            raise NotExpressibleError(
                f"one {framework.title} buffer holds a stack with one cell, activation, hidden size and number of "
                "directions, and these layers differ; convert them one at a time with --module"
            )
        return {"weights": join_buffer(framework, [cell for directions in cells for cell in directions])}
    arrays: dict[str, Array] = {}
    for layer, directions, patterns in zip(layers, cells, _patterns(framework, layers, forms), strict=True):
        if framework.naming == "axis":
            directions = [{slot: np.stack([cell[slot] for cell in directions]) for slot in directions[0]}]
        for cell, pattern in zip(directions, patterns, strict=True):
            arrays |= {pattern.replace("{}", slot.name): array for slot, array in cell.items()}
        if framework.name == "onnx" and layer.reset_after:
            arrays[patterns[0].format(RESET_KEY)] = np.array(1, np.int64)
    return arrays


def settings(layer: Layer, convention: str | Framework) -> list[str]:
    """Say how the framework's layer must be made for its packed arrays to compute the same."""
    framework = framework_with_layout(convention)
    form = form_for(layer, framework)
    functions = [layer.activations_of(direction) for direction in range(layer.directions)]
    spelled = "; backward ".join(dict.fromkeys(", ".join(map(str, of_direction)) for of_direction in functions))
    wanted = {
        form.setting: bool(form.setting),
        "no bias": layer.B is None and not framework.always_biased and not form.forget_constant,
        f"activations {spelled}": not all(same_functions(of_direction, form.functions) for of_direction in functions),
        f"projection to {layer.output_size}": layer.projection is not None,
        "peepholes": layer.P is not None and form.holds("P"),
        f"clip={layer.clip}": layer.clip is not None,
        "input_forget=1": layer.coupled and framework.couples,
        f"forget bias {form.forget_constant:g}": bool(form.forget_constant),
        "run backward, with the output in the input's order": layer.direction == "reverse",
    }
    return [text for text, applies in wanted.items() if applies]


def form_for(layer: Layer, framework: Framework) -> CellForm:
    """The form that computes what the layer does. Raises NotExpressibleError, with the reason, if there is none."""
    title, kind = framework.title, layer.cell.upper()
    forms = [form for form in framework.forms_of(layer.cell) if form.slots]
    if not forms:
        raise NotExpressibleError(f"the {framework.name} convention has no {kind}")
    forms = [form for form in forms if layer.cell != "gru" or form.reset_after == layer.reset_after]
    if not forms:
        ours, theirs = ("after", "before") if layer.reset_after else ("before", "after")
        raise NotExpressibleError(
            f"this GRU applies its reset gate {ours} the recurrent product, and the {framework.name} convention only "
            f"{theirs} it. R(r * h) and r * (R h) are different functions, and no rearrangement of the weights turns "
            "one into the other"
        )
    form = forms[0]
    functions = [layer.activations_of(direction) for direction in range(layer.directions)]
    lacks = {
        f"{layer.direction} layers": layer.direction not in framework.directions,
        "peepholes": layer.P is not None and layer.P.any() and not form.holds("P"),
        "projection": layer.projection is not None and not form.holds("projection"),
        "clip on the inputs of its activations": layer.clip is not None and not framework.clips,
        "coupled gates": layer.coupled and not framework.couples and not all(_is_symmetric(f[0]) for f in functions),
        "separate activations for each direction": framework.naming in ("suffixes", "prefixes", "flat")
        and not same_functions(functions[0], functions[-1]),
    }
    for of_direction in functions:
        lacks[f"{kind} with the activations {', '.join(map(str, of_direction))}"] = not _allows(
            framework, form, of_direction
        )
    for feature, missing in lacks.items():
        if missing:
            raise NotExpressibleError(f"{title} has no {feature}, which this layer needs")
    return form


def _allows(framework: Framework, form: CellForm, functions: tuple[Activation, ...]) -> bool:
    if same_functions(functions, form.functions):
        return True
    if form.cell == "rnn":
        choices = framework.rnn_activations
        return choices is None or any(same_functions(functions, (choice,)) for choice in choices)
    shared = same_functions(functions[1:2], functions[-1:])
    own_gates = same_functions(functions[:1], form.functions[:1])
    return {"none": False, "candidate": shared and own_gates, "gates and candidate": shared, "each": True}[
        framework.chooses
    ]


def same_functions(first: tuple[Activation, ...], second: tuple[Activation, ...]) -> bool:
    """Return whether two lists of activations are the same. Their parameters may have been through float32."""
    return all(
        one.name == other.name
        and all(
            math.isclose(a or 0, b or 0, rel_tol=1e-7) for a, b in zip(one.parameters, other.parameters, strict=True)
        )
        for one, other in zip(first, second, strict=True)
    )


def _is_symmetric(gate: Activation) -> bool:
    return gate.name == "Sigmoid" or (gate.name == "HardSigmoid" and gate.parameters[1] == 0.5)


def _is_one_module(layers: Sequence[Layer]) -> bool:
    """Whether torch or cuDNN could hold the layers as one stack."""
    traits = {(layer.cell, layer.R.shape, layer.activations_of(0)[0].name, layer.B is None) for layer in layers}
    return len(traits) == 1 and all(map(feeds, layers, layers[1:]))


def _patterns(framework: Framework, layers: Sequence[Layer], forms: list[CellForm]) -> list[list[str]]:
    """Return, for each layer and direction, a key with {} in place of the slot's name."""
    patterns = []
    seen: Counter[str] = Counter()
    one_module = _is_one_module(layers)
    for index, (layer, form) in enumerate(zip(layers, forms, strict=True)):
        outer = f"layer_{index}/" if len(layers) > 1 else ""
        if framework.naming == "axis":
            patterns.append([outer + "{}"])
        elif framework.naming == "suffixes":
            key = f"{{}}_l{index}" if one_module else f"{index}.{{}}_l0"
            patterns.append([key, f"{key}_reverse"][: layer.directions])
        elif framework.naming == "prefixes":
            module, number = ("", index) if one_module else (f"{index}.", 0)
            patterns.append([f"{module}{side}{number}_{{}}" for side in "lr"[: layer.directions]])
        elif framework.naming == "keras":  # as in the .weights.h5 of a Sequential
            kind = "bidirectional" if layer.directions == 2 else _KERAS_CLASSES[layer.cell]
            outer = f"layers/{kind}_{seen[kind]}/" if seen[kind] else f"layers/{kind}/"
            seen[kind] += 1
            sides = ["forward_layer/", "backward_layer/"] if layer.directions == 2 else [""]
            patterns.append([f"{outer}{side}cell/{{}}" for side in sides])
        else:
            scope = f"{form.scope}/" if form.scope else ""
            patterns.append([f"{outer}{side}{scope}{{}}" for side in _SIDES[layer.direction]])
    return patterns
