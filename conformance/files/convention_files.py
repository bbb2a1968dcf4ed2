"""A user's convention, to and from the plain data of its TOML file."""

import json
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from conformance.errors import InputError
from conformance.files.records import read_table
from conformance.files.toml_files import read_toml
from conformance.frameworks.chains.outline import activation_named
from conformance.frameworks.presets import framework_named, framework_with_layout
from conformance.frameworks.schema import (
    MATRICES,
    UNUSED_BLOCK,
    ArraySlot,
    CellForm,
    Framework,
    Naming,
    StoredBlocks,
    StoredLayout,
)
from conformance.reference.activations import Activation
from conformance.reference.layer import DEFAULT_ACTIVATIONS, ONNX_GATES, Cell

ConventionName = str | os.PathLike[str]

_TERM = re.compile(r"(?:WR|Wb|Rb|W|R|P)(?::[a-z_]+)?|projection")
_FUNCTION = re.compile(r"\s*(\w+)\s*(?:\(\s*(-?[\d.e-]+)\s*(?:,\s*(-?[\d.e-]+)\s*)?\))?\s*")


# In these tables, None stands for a key that is left out, and so is as the preset has it.
class _File(Struct):
    name: str | None = None
    like: str | None = None
    matrices: Literal["out x in", "in x out"] | None = None
    batch_first: bool | None = None
    naming: Naming | None = None
    biases_last: bool | None = None
    rnn: dict[str, Any] | None = None
    gru: dict[str, Any] | None = None
    lstm: dict[str, Any] | None = None


class _CellTable(Struct):
    activations: Annotated[list[str], Meta(description='a list, such as ["sigmoid", "tanh"]')] | None = None
    arrays: dict[str, Any] | None = None


class _GruTable(_CellTable):
    gates: str | None = None
    reset: Literal["before", "after"] | None = None
    update: Literal["keeps", "replaces"] | None = None


class _LstmTable(_CellTable):
    gates: str | None = None
    forget_bias: float | None = None


class _ArrayTable(Struct):
    holds: str
    rows: Literal[0, 2] = 0
    layout: StoredLayout = "rows"
    blocks: StoredBlocks = "stacked"


_TABLES: dict[Cell, type[_CellTable]] = {"rnn": _CellTable, "gru": _GruTable, "lstm": _LstmTable}
_NEEDED_WITHOUT_A_PRESET = {"rnn": ["arrays"], "gru": ["gates", "reset", "arrays"], "lstm": ["gates", "arrays"]}


def convention_named(convention: ConventionName) -> Framework:
    """A preset, or the user's own TOML file."""
    if not is_convention_file(convention):
        return framework_named(str(convention))
    path = Path(convention)
    document = read_toml(path)
    try:
        return framework_from(document, path.name)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def is_convention_file(convention: ConventionName | None) -> bool:
    return isinstance(convention, os.PathLike) or str(convention).lower().endswith(".toml")


def framework_from(document: Mapping[str, Any], name: str) -> Framework:
    """Return the convention that a TOML file of this name describes."""
    file = read_table(_File, document)
    base = Framework(name, name, (), always_biased=True) if file.like is None else framework_with_layout(file.like)
    forms: list[CellForm] = []
    for cell in _TABLES:
        inherited = [form for form in base.forms_of(cell) if form.slots]
        forms += [_form(cell, document[cell], inherited)] if cell in document else inherited
    if not forms:
        raise InputError('it describes no cell; expected a table [gru], [lstm] or [rnn], or like = "pytorch"')
    framework = replace(base, name=name, title=file.name or name, forms=tuple(forms))
    framework = replace(framework, family="", also_reads="", remark="", evidence="source")
    framework = replace(
        framework,
        in_by_out=base.in_by_out if file.matrices is None else file.matrices == "in x out",
        batch_first=base.batch_first if file.batch_first is None else file.batch_first,
        naming=file.naming or base.naming,
        biases_last=base.biases_last if file.biases_last is None else file.biases_last,
    )
    if framework.naming == "flat" and any(form.holds("projection") for form in forms):
        raise InputError("a flat buffer cannot hold a projection, whose size it would not show")
    return framework


def toml_of(framework: Framework, forms: list[CellForm], like: str | None) -> str:
    """Return the TOML file of these forms, with everything written out.

    `like` names the preset that the rest, such as the choice of directions, is from.
    """
    lines = [] if like is None else _lines(like=like)
    lines += _lines(
        matrices="in x out" if framework.in_by_out else "out x in",
        batch_first=framework.batch_first,
        naming=framework.naming,
        biases_last=framework.biases_last,
    )
    for form in forms:
        lines += ["", f"[{form.cell}]"]
        if form.cell == "gru":
            update = "replaces" if form.update_replaces else "keeps"
            lines += _lines(gates=form.gates, reset="after" if form.reset_after else "before", update=update)
        if form.cell == "lstm":
            lines += [*_lines(gates=form.gates), f"forget_bias = {form.forget_constant:.7g}"]
        lines += [*_lines(activations=list(map(_spelled, form.functions))), "", f"[{form.cell}.arrays]"]
        for slot in form.slots:
            usual = _lines(rows=0, layout="rows", blocks="stacked")
            extras = [
                line for line in _lines(rows=slot.rows, layout=slot.layout, blocks=slot.blocks) if line not in usual
            ]
            value = f'{{ holds = "{slot.holds}", {", ".join(extras)} }}' if extras else f'"{slot.holds}"'
            lines.append(f"{json.dumps(slot.names)} = {value}")
    return "\n".join(lines) + "\n"


def _lines(**values: object) -> list[str]:
    return [f"{key} = {json.dumps(value)}" for key, value in values.items()]


@contextmanager
def _within(table: str) -> Iterator[None]:
    """Put the table's name before the message of any InputError."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{table} {error}") from error


def _form(cell: Cell, entries: Mapping[str, Any], inherited: list[CellForm]) -> CellForm:
    with _within(f"[{cell}]"):
        table = read_table(_TABLES[cell], entries)
        if not inherited and (missing := [key for key in _NEEDED_WITHOUT_A_PRESET[cell] if key not in entries]):
            raise InputError(f"lacks {missing[0]}, and no preset is named with `like` to take it from")
        form = _with_equations(table, inherited or [CellForm(cell, ONNX_GATES[cell])])
        if table.activations is not None:
            form = replace(form, activations=_activations(table.activations, cell))
    with _within(f"[{cell}.arrays]"):
        if table.arrays is not None:
            form = replace(form, slots=tuple(_slot(name, value) for name, value in table.arrays.items()))
        _check_parts(form)
    return form


def _with_equations(table: _CellTable, forms: list[CellForm]) -> CellForm:
    """Return the one of these forms that the table builds on, with its gates and equations."""
    form = forms[0]
    if isinstance(table, _GruTable) and table.reset:
        # Of a preset's several GRUs, the one with this reset has the arrays for it.
        is_after = table.reset == "after"
        form = replace(next((other for other in forms if other.reset_after == is_after), form), reset_after=is_after)
    if isinstance(table, _GruTable) and table.update:
        form = replace(form, update_replaces=table.update == "replaces")
    if isinstance(table, _LstmTable) and table.forget_bias is not None:
        form = replace(form, forget_constant=table.forget_bias, forget_is_chosen=False)
    if isinstance(table, _GruTable | _LstmTable) and table.gates is not None:
        gates, letters = re.sub(r"[\s,]", "", table.gates).lower(), ONNX_GATES[form.cell]
        if sorted(gates) != sorted(letters):
            raise InputError(f"gates must be the letters {', '.join(letters)} in some order, not {gates!r}")
        form = replace(form, gates=gates)
    return replace(form, setting="")


def _slot(name: str, value: Any) -> ArraySlot:
    entries = value if isinstance(value, dict) else {"holds": value}
    terms = str(entries.get("holds", "")).split()
    is_matrix = [term.partition(":")[0] in MATRICES for term in terms]
    with _within(f"{name}:"):
        if not terms or not all(map(_TERM.fullmatch, terms)) or (any(is_matrix) and len(terms) > 1):
            raise InputError(
                f'expected W, R, WR, Wb, Rb, P or projection, as in "W", "R:zr" or "Wb Rb"; found {value!r}. '
                "A name with a dot needs quotes"
            )
        table, holds = read_table(_ArrayTable, entries), " ".join(terms)
        if table.layout != "rows" and not is_matrix[0]:
            raise InputError("only a matrix has a layout")
        if table.rows and holds != "Wb Rb":
            raise InputError('only "Wb Rb" can have two rows')
    return ArraySlot(name, "P:iof" if holds == "P" else holds, table.rows, table.layout, table.blocks)


def _check_parts(form: CellForm) -> None:
    counts: Counter[tuple[str, str]] = Counter()
    for tensor, gate in form.parts:
        allowed = {"P": "iof", "projection": "", "R": form.gates + UNUSED_BLOCK}.get(tensor, form.gates)
        if gate not in allowed or (tensor in ("P", "projection") and form.cell != "lstm"):
            raise InputError(f"a {form.cell.upper()} has no {tensor}:{gate}".rstrip(":"))
        counts.update([("W", gate), ("R", gate)] if tensor == "WR" else [(tensor, gate)])
    for tensor, gate in [*counts, *((tensor, gate) for tensor in "WR" for gate in form.gates)]:
        if counts[tensor, gate] != 1:
            raise InputError(f"{tensor}:{gate} must be in one array, and is in {counts[tensor, gate]}")


def _activations(names: list[str], cell: Cell) -> tuple[Activation, ...]:
    count, parsed = len(DEFAULT_ACTIVATIONS[cell]), [_FUNCTION.fullmatch(name) for name in names]
    problem = f'activations must list {count}, such as "tanh" or "HardSigmoid(0.2, 0.5)"; found {names!r}'
    if len(parsed) != count or None in parsed:
        raise InputError(problem)
    functions = []
    for name, alpha, beta in (match.groups() for match in parsed if match):
        usual = activation_named(name, None)
        try:
            parameters = float(alpha) if alpha else usual.alpha, float(beta) if beta else usual.beta
        except ValueError as error:
            raise InputError(problem) from error
        functions.append(Activation(usual.name, *parameters))
    return tuple(functions)


def _spelled(function: Activation) -> str:
    given = [repr(float(value)) for value in function.parameters if value is not None]
    return f"{function.name}({', '.join(given)})" if given else function.name
