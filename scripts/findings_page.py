"""From the records in docs/findings/ to docs/findings.md, and to the faults that the package ships."""

import json
from collections.abc import Iterator, Sequence

import msgspec
from findings_records import RECORDS, Record, rows_within_reach
from findings_words import Worded

from conformance.diagnosis.deployed.known_faults import FILE
from conformance.files.atomic import write_text
from conformance.reports.markdown import table, text
from conformance.reports.matrix.rows import Row, order_of
from conformance.reports.matrix.states import SIGNS, Column
from conformance.suite.results.check_result import WRONG

PAGE = RECORDS.with_suffix(".md")
OUT_OF_REACH = "n/a"
INTRODUCTION = """# Findings

The faults that the suite finds in real runtimes and exporters, for their maintainers and their users. There are
**{faults} distinct faults** in {makers} projects, of which {silent} give wrong outputs with no error. One that
onnxruntime's providers and its web build share counts once. [The matrix](#the-matrix) shows what works.

- To see which of them your model meets: `conformance inspect model.onnx`.
- `--fix` stands for `conformance diagnose model.onnx --runtime NAME --fix fixed.onnx`. It writes a model with the
  same meaning, and checks it on that runtime.
- Each row's command fails while the fault is there. It needs [that runtime](runtimes.md). Add `--reproducers DIR` for a
  script and a bug report to send upstream.
"""
METHOD = """## Method

```sh
python scripts/findings.py openvino    # one runtime's column and faults; --help lists the names
```

onnxruntime and torch run the whole catalogue through every default export. The other runtimes run its `node` export,
and those that compile or convert each model run only `--quick`. The dynamo exporter is slow, so it gets one case
of each row.

- Of the {commands} commands above, {failing} were run and failed with that fault. For {alone}, a script also failed in
  a Python that could not import this package.
- Of {causes} named causes of wrong outputs, {confirmed} were confirmed by `scripts/confirm_cause.py`, which shares no
  code with the package.
- Of {mismatches:,} wrong results, {named:,} have a named cause. One without a cause has a row only if its model meets
  the condition of no other row.
- "Affects" gives traits that failing cases share and that no passing case has, so a fault may reach further.
- A range of versions is that of a [known deviation](running.md), and may start earlier than it says.
- Where there is no link, we know of no report.
"""


def write_page(names: Sequence[str]) -> None:
    records = read_records(names)
    write_text(PAGE, page(records))
    write_text(FILE, shipped_faults(records))


def read_records(names: Sequence[str]) -> dict[str, Record]:
    paths = {name: RECORDS / f"{name}.json" for name in names}
    return {name: json.loads(path.read_text()) for name, path in paths.items() if path.exists()}


def shipped_faults(records: dict[str, Record]) -> str:
    faults = [fault for own in _by_party(records).values() for fault in own if fault.entry["when"]]
    lines = [msgspec.json.encode(fault.for_inspect()).decode() for fault in faults if fault.entry["runtime"]]
    return "[\n" + ",\n".join(lines) + "\n]\n"


def page(records: dict[str, Record]) -> str:
    by_party, matrix = _by_party(records), _matrix(records)
    entries = [fault.entry for own in by_party.values() for fault in own if _has_a_row(fault)]
    lines = [_introduction(entries)]
    for column in matrix:
        lines += _section(column, by_party.get(column.title, []), _companions(column, records))
    lines += ["## The matrix", "", *_matrix_table(matrix), "", _method(entries, records), *_runs(records)]
    return "\n".join([*lines, ""])


def _by_party(records: dict[str, Record]) -> dict[str, list[Worded]]:
    """Return each party's faults from the first run that has any of them."""
    by_party: dict[str, list[Worded]] = {}
    for record in records.values():
        for party in dict.fromkeys(entry["party"] for entry in record["faults"]):
            by_party.setdefault(party, [Worded(entry) for entry in record["faults"] if entry["party"] == party])
    return {party: [fault for fault in own if not fault.note.get("covered_by")] for party, own in by_party.items()}


def _has_a_row(fault: Worded) -> bool:
    return bool(fault.entry["status"] != "unsupported")


def _introduction(entries: Sequence[Record]) -> str:
    def maker(entry: Record) -> str:
        return str(entry["runtime"].removesuffix("-web") or entry["party"])

    def identity(entry: Record) -> tuple[str, str, str]:
        """Return what tells faults apart. A crash has no cause, so nothing shows that two providers share one."""
        return maker(entry), entry["party" if entry["name"] == "crash" else "name"], entry["status"]

    faults = {identity(entry) for entry in entries if entry["status"] in WRONG}
    raising = {identity(entry) for entry in entries if not entry["runtime"]}
    silent = [fault for fault in faults - raising if fault[2] == "mismatch"]
    return INTRODUCTION.format(faults=len(faults), silent=len(silent), makers=len({fault[0] for fault in faults}))


def _companions(column: Column, records: dict[str, Record]) -> str:
    own = (record for record in records.values() if any(tuple(other[:2]) == column[:2] for other in record["columns"]))
    return "".join(f", with {name}" for name in next(own).get("companions", []))


def _section(column: Column, own: Sequence[Worded], companions: str) -> Iterator[str]:
    yield from (f"## {text(column.title.removeprefix('the '))}", "")
    faults = [fault for fault in own if _has_a_row(fault)]
    refused = next((fault.affects for fault in own if not _has_a_row(fault)), "")
    sentences = [f"Tested: {column.version}{companions}.", "" if faults else "No fault was found."]
    sentences.append(f"It refuses {refused}." if refused else "")
    yield from (text(" ".join(sentences)), "")
    if faults:
        yield from ("| Fault | Affects | Versions | Way round | Command |", "| --- | --- | --- | --- | --- |")
        in_order = sorted(faults, key=lambda fault: fault.entry["status"] not in WRONG)
        yield from (*(f"| {' | '.join(_row(fault, column))} |" for fault in in_order), "")


def _row(fault: Worded, column: Column) -> list[str]:
    entry, what = fault.entry, text(fault.what)
    if entry["status"] == "variant":
        what = f"Allowed, as ONNX does not say: {what[0].lower()}{what[1:]}"
    if entry.get("whose"):
        what += f" {text(entry['whose'])}."
    if fault.url:
        what += f" [{text(fault.note.get('link', 'Reported'))}]({fault.url})."
    versions = "; known in ".join([column.version, *entry["range"][:1]])
    command = f"`{entry['command']}`" + ("" if entry["fails"] else " (It did not fail when it was last tried.)")
    way_round = text(fault.way_round).replace("--fix", "`--fix`") or "None was found."
    return [what, text(fault.affects), text(versions), way_round, command]


def _matrix(records: dict[str, Record]) -> dict[Column, dict[Row, tuple[str, str]]]:
    """Return each column's state and scope in each row. The first run that tested a cell gives it."""
    columns: dict[tuple[str, str | None], tuple[Column, dict[Row, tuple[str, str]]]] = {}
    for record in records.values():
        for name, provider, version, cells in record["columns"]:
            own = columns.setdefault((name, provider), (Column(name, provider, version), {}))[1]
            for row, cell in zip(record["rows"], cells, strict=True):
                state, _, scope = cell.partition("/")
                if state != "not tested":
                    own.setdefault(Row(*row), (state, scope))
    return dict(sorted(columns.values(), key=lambda pair: pair[0].provider is None))


def _matrix_table(matrix: dict[Column, dict[Row, tuple[str, str]]]) -> list[str]:
    def sign(column: Column, row: Row) -> str:
        if row not in matrix[column] and column.provider is None and row not in rows_within_reach(column):
            return OUT_OF_REACH
        state, scope = matrix[column].get(row, ("not tested", ""))
        return f"{SIGNS[state]} {scope}"

    rows = sorted({row for cells in matrix.values() for row in cells}, key=order_of)
    body = [[row.label, *(sign(column, row) for column in matrix)] for row in rows]
    header = ["feature", *(f"{column.name} {column.provider or 'export'}" for column in matrix)]
    legend = ", ".join(f"{sign} {state}" for state, sign in SIGNS.items())
    legend += f". {OUT_OF_REACH}: the exporter's layers cannot express it, or it tests only a runtime."
    return [f"{legend} [How it is judged](reports.md#the-matrix).", "", *table([header, *body])]


def _method(entries: Sequence[Record], records: dict[str, Record]) -> str:
    named = [entry for entry in entries if "confirmed" in entry]
    return METHOD.format(
        commands=len(entries),
        failing=sum(entry["fails"] for entry in entries),
        alone=sum(entry.get("fails_alone", False) for entry in entries),
        causes=len(named),
        confirmed=sum(entry["confirmed"] for entry in named),
        **{key: sum(record[key] for record in records.values()) for key in ("mismatches", "named")},
    )


def _runs(records: dict[str, Record]) -> list[str]:
    header = ["run", "date", *next(iter(records.values()))["counts"][0]]
    rows = [[name, record["date"], *row] for name, record in records.items() for row in record["counts"][1:]]
    lines = [*table([header, *rows]), ""]
    for name in ("cpu", "cuda", "keras"):
        versions = (f"{package} {version}" for package, version in records[name]["versions"].items())
        lines.append(f"- `{name}`: {', '.join(versions)}. {records[name]['hardware']}".rstrip())
    return lines
