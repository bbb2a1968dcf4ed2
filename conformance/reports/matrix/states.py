"""From results to the state of each cell. A fault is charged to the simplest feature that shows it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from conformance.exporters.registry import SHIPPED_FILE, maker_of, title_of
from conformance.reports.matrix import rows
from conformance.reports.matrix.rows import Departures, Row
from conformance.suite.results.check_result import CheckResult
from conformance.suite.results.report import Report

State = Literal["right", "wrong", "refused", "ran elsewhere", "not tested"]
SIGNS: dict[State, str] = {"right": "✓", "wrong": "✗", "refused": "⊘", "ran elsewhere": "↪", "not tested": "·"}
_STATES: dict[str, State] = {
    "pass": "right",
    "variant": "right",
    "fallback": "ran elsewhere",
    "unsupported": "refused",
    "mismatch": "wrong",
    "crash": "wrong",
}
_WORST_FIRST: tuple[State, ...] = ("wrong", "refused", "ran elsewhere", "right")
# Among cases that mix features, a refusal says little: it is some one feature's, and shows in that row.
_MOST_TELLING_FIRST: tuple[State, ...] = ("wrong", "right", "ran elsewhere", "refused")


class Column(NamedTuple):
    name: str  # a runtime's, or an export's
    provider: str | None  # None for an exporter
    version: str

    @property
    def title(self) -> str:
        return f"{self.name} on {self.provider}" if self.provider else title_of(self.name)


@dataclass(frozen=True)
class MatrixCell:
    state: State = "not tested"
    scope: str = ""  # where the state is not that of all its cases: "LSTM", or "in part"
    deciding: tuple[CheckResult, ...] = ()  # the results that have its state
    judged: tuple[CheckResult, ...] = ()
    hidden: tuple[CheckResult, ...] = ()  # they failed only as a simpler feature does, and say nothing of this one
    hidden_by: tuple[str, ...] = ()  # the labels of those simpler features

    @property
    def is_known(self) -> bool:
        return self.state == "wrong" and all(result.known for result in self.deciding)


@dataclass(frozen=True)
class SupportMatrix:
    columns: tuple[Column, ...]
    rows: dict[Row, tuple[MatrixCell, ...]]  # a cell for each column


class _Entry(NamedTuple):
    result: CheckResult
    state: State
    row: Row
    cell_kind: str
    departures: Departures


def matrix_of(report: Report) -> SupportMatrix:
    columns: dict[Column, list[_Entry]] = {}
    for runtime, provider in report.counts():
        columns[Column(runtime, provider, version_of(report, runtime, provider))] = []
    runtimes = {column[:2]: entries for column, entries in columns.items()}
    exporters: dict[str, list[_Entry]] = defaultdict(list)
    for result in report.results:
        features = report.features.get(result.case, {})
        departures = rows.departures({**features, "dtype": result.dtype})
        cell_kind = str(features.get("cell", features.get("family")))
        entry = _Entry(result, _STATES[result.status], rows.row_of(result, features), cell_kind, departures)
        if result.blame == "runtime" or (result.blame == "module" and result.export is None):
            runtimes[result.runtime, result.provider].append(entry)
        if result.export and (maker_of(result.export) or result.export == SHIPPED_FILE):
            # A graph that some runtime computes rightly was exported rightly.
            if result.blame == "exporter":
                exporters[result.export].append(entry._replace(row=rows.feature_row(features)))
            elif entry.state in ("right", "ran elsewhere"):
                exporters[result.export].append(entry._replace(row=rows.feature_row(features), state="right"))
    for export, entries in exporters.items():
        columns[Column(export, None, report.environment["versions"].get(maker_of(export), ""))] = entries
    cells = [_cells(entries) for entries in columns.values()]
    shown = sorted({row for by_row in cells for row in by_row}, key=rows.order_of)
    return SupportMatrix(
        tuple(columns), {row: tuple(by_row.get(row, MatrixCell()) for by_row in cells) for row in shown}
    )


def pair_of(target: Mapping[str, Any]) -> tuple[str, str]:
    """Return a target's runtime and provider as results name them. onnxruntime gives the provider's long name."""
    return target["runtime"], target["provider"].lower().removesuffix("executionprovider")


def version_of(report: Report, runtime: str, provider: str) -> str:
    """Return a runtime's version, or nothing if it is unknown. In a merged report, each provider may have its own."""
    for target in report.environment["targets"]:
        if pair_of(target) == (runtime, provider) and target["version"] != "unknown":
            return str(target["version"])
    return ""


def companions_of(report: Report, runtime: str, provider: str) -> list[str]:
    """Return the converter or plug-in that a runtime was tested with, as name and version."""
    targets = (target for target in report.environment["targets"] if pair_of(target) == (runtime, provider))
    return [target[key] for target in targets for key in ("converter", "plug_in") if key in target]


def _cells(entries: Sequence[_Entry]) -> dict[Row, MatrixCell]:
    broken = [entry for entry in entries if entry.row.is_isolated and entry.state != "right"]
    by_row: dict[Row, list[_Entry]] = defaultdict(list)
    for entry in entries:
        by_row[entry.row].append(entry)
    return {row: _cell(row, in_row, broken) for row, in_row in by_row.items()}


def _cell(row: Row, entries: Sequence[_Entry], broken: Sequence[_Entry]) -> MatrixCell:
    judged, hidden, hidden_by = [], [], set()
    for entry in entries:
        simpler = _accounted_for_by(entry, broken)
        if simpler:
            hidden.append(entry.result)
            hidden_by |= {one.row for one in simpler if not any(other.departures < one.departures for other in simpler)}
        else:
            judged.append(entry)
    labels = tuple(other.label for other in sorted(hidden_by, key=rows.order_of))
    states = {entry.state for entry in judged}
    if not states:
        return MatrixCell(hidden=tuple(hidden), hidden_by=labels)
    order = _WORST_FIRST if row.is_isolated else _MOST_TELLING_FIRST
    state = min(states, key=order.index)
    deciding = [entry for entry in judged if entry.state == state]
    scope = ""
    if state != "right":
        scope = _scope(deciding, judged)
    elif row.is_isolated and any(other.group != rows.CELLS for other in hidden_by):
        scope = _scope(deciding, entries)  # the other cells lack a feature that this one needs
    return MatrixCell(
        state,
        scope,
        tuple(entry.result for entry in deciding),
        tuple(entry.result for entry in judged),
        tuple(hidden),
        labels,
    )


def _scope(deciding: Sequence[_Entry], judged: Sequence[_Entry]) -> str:
    if len(deciding) == len(judged):
        return ""
    kinds = {entry.cell_kind for entry in deciding}
    if kinds == {entry.cell_kind for entry in judged} or not kinds <= set(rows.SHORT_CELL_NAMES):
        return "in part"
    names = [name for kind, name in rows.SHORT_CELL_NAMES.items() if kind in kinds]
    return ", ".join(names).replace("GRU-before, GRU-after", "GRU")


def _accounted_for_by(entry: _Entry, broken: Sequence[_Entry]) -> list[_Entry]:
    """Return the failures of simpler features that this result only repeats. None if it shows anything more."""
    if entry.result.model:
        return []
    if entry.state == "right" or entry.result.export == "scan":  # a Scan shares no kernel with the operator
        return []
    alike = [other for other in broken if other.state == entry.state and other.row != entry.row]
    simpler = [other for other in alike if other.cell_kind == entry.cell_kind and _builds_on(entry, other)]
    faults = _faults(entry.result)
    if not faults:
        return simpler
    if not entry.row.is_isolated:
        simpler = alike  # a fault with a name needs no more proof that it is the same one
    sharing = [other for other in simpler if _faults(other.result) & faults]
    if faults <= {fault for other in sharing for fault in _faults(other.result)}:
        return sharing
    return []


def _builds_on(entry: _Entry, other: _Entry) -> bool:
    if entry.row.is_isolated:
        return other.departures < entry.departures
    return other.departures <= entry.departures


def _faults(result: CheckResult) -> set[str]:
    if result.status != "mismatch" or result.diagnosis is None or not result.diagnosis.is_named:
        return set()
    return {cause.change for cause in result.diagnosis.causes if not cause.allowed}
