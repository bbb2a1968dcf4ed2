"""A user's own convention, to and from the plain data of its TOML file."""

import json
import math
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

from conformance.errors import InputError
from conformance.frameworks.chains.outline import activation_named
from conformance.frameworks.presets import framework_with_layout
from conformance.frameworks.schema import (
    MATRICES,
    STORED_BLOCKS,
    STORED_LAYOUTS,
    UNUSED_BLOCK,
    ArraySlot,
    CellForm,
    Framework,
)
from conformance.reference.activations import Activation
from conformance.reference.layer import DEFAULT_ACTIVATIONS, ONNX_GATES, Cell

# Each key of the file with the field that it sets, and the value of that field for each word.
_CHOICES: dict[str, tuple[str, dict[Any, Any]]] = {
    "matrices": ("in_by_out", {"out x in": False, "in x out": True}),
    "batch_first": ("batch_first", {False: False, True: True}),
    "naming": ("naming", {name: name for name in ("paths", "suffixes", "prefixes", "keras", "axis", "flat")}),
    "biases_last": ("biases_last", {False: False, True: True}),
}
_GRU_CHOICES: dict[str, tuple[str, dict[Any, Any]]] = {
    "reset": ("reset_after", {"before": False, "after": True}),
    "update": ("update_replaces", {"keeps": False, "replaces": True}),
}
_SLOT_CHOICES: dict[str, tuple[str, dict[Any, Any]]] = {
    "rows": ("rows", {0: 0, 2: 2}),
    "layout": ("layout", {name: name for name in STORED_LAYOUTS}),
    "blocks": ("blocks", {name: name for name in STORED_BLOCKS}),
}
_CELL_KEYS = {"rnn": (), "gru": ("gates", *_GRU_CHOICES), "lstm": ("gates", "forget_bias")}
_TERM = re.compile(r"(?:WR|Wb|Rb|W|R|P)(?::[a-z_]+)?|projection")
_FUNCTION = re.compile(r"\s*(\w+)\s*(?:\(\s*(-?[\d.e-]+)\s*(?:,\s*(-?[\d.e-]+)\s*)?\))?\s*")


def framework_from(document: Mapping[str, Any], name: str) -> Framework:
    _refuse_unknown(document, ["name", "like", *_CHOICES, *_CELL_KEYS], "")
    base = Framework(name, name, (), always_biased=True)
    if "like" in document:
        base = framework_with_layout(str(document["like"]))
    forms: list[CellForm] = []
    for cell in DEFAULT_ACTIVATIONS:
        inherited = [form for form in base.forms_of(cell) if form.slots]
        if cell in document:
            forms.append(_form(cell, document[cell], inherited))
        else:
            forms += inherited
    if not forms:
        raise InputError('it describes no cell; expected a table [gru], [lstm] or [rnn], or like = "pytorch"')
    title = str(document.get("name", name))
    framework = replace(base, name=name, title=title, forms=tuple(forms), family="", also_reads="", remark="")
    framework = replace(framework, evidence="source", **_chosen(document, _CHOICES, ""))
    if framework.naming == "flat" and any(form.holds("projection") for form in forms):
        raise InputError("a flat buffer cannot hold a projection, whose size it would not show")
    return framework


def toml_of(framework: Framework, forms: list[CellForm], like: str | None) -> str:
    """Everything is written out. `like` names the preset that the rest, such as the choice of directions, is from."""
    lines = [] if like is None else [f"like = {json.dumps(like)}"]
    lines += _written(framework, _CHOICES)
    for form in forms:
        lines += ["", f"[{form.cell}]"]
        if form.cell != "rnn":
            lines.append(f'gates = "{form.gates}"')
        if form.cell == "gru":
            lines += _written(form, _GRU_CHOICES)
        if form.cell == "lstm":
            lines.append(f"forget_bias = {form.forget_constant:.7g}")
        lines += [f"activations = {json.dumps(list(map(_spelled, form.functions)))}", "", f"[{form.cell}.arrays]"]
        for slot in form.slots:
            plain = ArraySlot(slot.names, slot.holds)
            extras = [line for line in _written(slot, _SLOT_CHOICES) if line not in _written(plain, _SLOT_CHOICES)]
            value = f'{{ holds = "{slot.holds}", {", ".join(extras)} }}' if extras else f'"{slot.holds}"'
            lines.append(f"{json.dumps(slot.names)} = {value}")
    return "\n".join(lines) + "\n"


def _form(cell: Cell, table: Any, inherited: list[CellForm]) -> CellForm:
    where = f"[{cell}] "
    _refuse_unknown(table, [*_CELL_KEYS[cell], "activations", "arrays"], where)
    chosen = _chosen(table, _GRU_CHOICES, where)
    if not inherited:
        for key in ("gates", "reset", "arrays"):
            if key in (*_CELL_KEYS[cell], "arrays") and key not in table:
                raise InputError(f"{where}lacks {key}, and no preset is named with `like` to take it from")
    # Of a preset's several GRUs, the one with this reset has the arrays for it.
    alike = [form for form in inherited if form.reset_after == chosen.get("reset_after")] or inherited
    form = replace(alike[0], setting="", **chosen) if alike else CellForm(cell, ONNX_GATES[cell], **chosen)
    gates = re.sub(r"[\s,]", "", str(table.get("gates", form.gates))).lower()
    if sorted(gates) != sorted(ONNX_GATES[cell]):
        raise InputError(f"{where}gates must be the letters {', '.join(ONNX_GATES[cell])} in some order, not {gates!r}")
    form = replace(form, gates=gates)
    if "forget_bias" in table:
        constant = table["forget_bias"]
        if type(constant) not in (int, float) or not math.isfinite(constant):
            raise InputError(f"{where}forget_bias must be a number, not {constant!r}")
        form = replace(form, forget_constant=float(constant), forget_is_chosen=False)
    if "activations" in table:
        form = replace(form, activations=_activations(table["activations"], cell))
    if "arrays" in table:
        if not isinstance(table["arrays"], dict):
            raise InputError(f'{where}arrays must be a table, with lines such as kernel = "W"')
        form = replace(form, slots=tuple(_slot(name, value, cell) for name, value in table["arrays"].items()))
    _check_parts(form)
    return form


def _slot(name: str, value: Any, cell: Cell) -> ArraySlot:
    where = f"[{cell}.arrays] {name}: "
    table = value if isinstance(value, dict) else {"holds": value}
    _refuse_unknown(table, ["holds", *_SLOT_CHOICES], where)
    terms = str(table.get("holds", "")).split()
    is_matrix = [term.partition(":")[0] in MATRICES for term in terms]
    if not terms or not all(map(_TERM.fullmatch, terms)) or (any(is_matrix) and len(terms) > 1):
        raise InputError(
            f'{where}expected W, R, WR, Wb, Rb, P or projection, as in "W", "R:zr" or "Wb Rb"; found {value!r}. '
            "A name with a dot needs quotes"
        )
    slot = ArraySlot(name, " ".join(terms), **_chosen(table, _SLOT_CHOICES, where))
    if slot.layout != "rows" and not is_matrix[0]:
        raise InputError(f"{where}only a matrix has a layout")
    if slot.rows and slot.holds != "Wb Rb":
        raise InputError(f'{where}only "Wb Rb" can have two rows')
    if slot.holds == "P":
        return replace(slot, holds="P:iof")
    return slot


def _check_parts(form: CellForm) -> None:
    where = f"[{form.cell}.arrays] "
    counts: Counter[tuple[str, str]] = Counter()
    for tensor, gate in form.parts:
        allowed = {"P": "iof", "projection": "", "R": form.gates + UNUSED_BLOCK}.get(tensor, form.gates)
        if gate not in allowed or (tensor in ("P", "projection") and form.cell != "lstm"):
            raise InputError(f"{where}a {form.cell.upper()} has no {tensor}:{gate}".rstrip(":"))
        counts.update([("W", gate), ("R", gate)] if tensor == "WR" else [(tensor, gate)])
    for tensor, gate in [*counts, *((tensor, gate) for tensor in "WR" for gate in form.gates)]:
        if counts[tensor, gate] != 1:
            raise InputError(f"{where}{tensor}:{gate} must be in one array, and is in {counts[tensor, gate]}")


def _activations(names: Any, cell: Cell) -> tuple[Activation, ...]:
    count = len(DEFAULT_ACTIVATIONS[cell])
    parsed = [_FUNCTION.fullmatch(str(name)) for name in names] if isinstance(names, list) else []
    problem = f'[{cell}] activations must list {count}, such as "tanh" or "HardSigmoid(0.2, 0.5)"; found {names!r}'
    if len(parsed) != count or None in parsed:
        raise InputError(problem)
    functions = []
    for each in filter(None, parsed):
        function = activation_named(each[1], None)
        try:
            given = {field: float(text) for field, text in (("alpha", each[2]), ("beta", each[3])) if text}
        except ValueError as error:
            raise InputError(problem) from error
        functions.append(
            Activation(function.name, given.get("alpha", function.alpha), given.get("beta", function.beta))
        )
    return tuple(functions)


def _spelled(function: Activation) -> str:
    given = [repr(float(value)) for value in function.parameters if value is not None]
    return f"{function.name}({', '.join(given)})" if given else function.name


def _chosen(table: Mapping[str, Any], choices: Mapping[str, tuple[str, dict[Any, Any]]], where: str) -> dict[str, Any]:
    fields = {}
    for key, (field, values) in choices.items():
        if key in table:
            if table[key] not in list(values):
                raise InputError(f"{where}{key} must be {' or '.join(map(json.dumps, values))}, not {table[key]!r}")
            fields[field] = values[table[key]]
    return fields


def _written(holder: object, choices: Mapping[str, tuple[str, dict[Any, Any]]]) -> list[str]:
    lines = []
    for key, (field, values) in choices.items():
        word = next(word for word, value in values.items() if value == getattr(holder, field))
        lines.append(f"{key} = {json.dumps(word)}")
    return lines


def _refuse_unknown(table: Any, known: list[str], where: str) -> None:
    if not isinstance(table, dict):
        raise InputError(f"{where}must be a table")
    for key in table:
        if key not in known:
            guess = "".join(f" (did you mean {close}?)" for close in get_close_matches(key, known, n=1))
            raise InputError(f"{where}unknown key {key!r}{guess}; the keys are {', '.join(known)}")
