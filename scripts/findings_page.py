"""From runs to the records in docs/findings/, and from those to docs/findings.md."""

import json
from collections import defaultdict
from pathlib import Path

from conformance.files.atomic import write_text
from conformance.reports import finding_text, markdown, summary
from conformance.reports.matrix.rows import Row, order_of
from conformance.reports.matrix.states import Column, MatrixCell, SupportMatrix, matrix_of
from conformance.reports.stored.reading import read_report
from conformance.suite.results.findings import findings
from conformance.wording import listed

DOCS = Path(__file__).parent.parent / "docs"
RECORDS = DOCS / "findings"
FAILING = ("wrong outputs", "raises an error", "dies")  # outcomes of a reproducer
LONGEST_CELL = 260  # characters of a finding's description
INTRODUCTION = """# Findings

What the catalogue shows in real runtimes and exporters. [How the matrix is judged](reports.md#the-matrix).

- **{faults} distinct silent faults** have a named cause, and a reproducer that was run and failed in a Python that
  could not import this package. Causes that only appear together count once, and so does one that onnxruntime's
  providers and its web build share. Findings with a boundary and no cause are not counted.
- Of {mismatches:,} mismatches, {named:,} have a cause and {bounded:,} more a boundary: **{share:.1%}**.
- Of {causes} causes, {confirmed} were confirmed on a sample by `scripts/confirm_cause.py`, which shares no code with
  the package.{unconfirmed}
"""
METHOD = """## Method

```sh
python scripts/findings.py run cpu cuda openvino    # and the other names that --help lists
python scripts/findings.py record
```

onnxruntime and torch run the whole catalogue through every default export. The other runtimes run its `node` export,
and the two compilers only `--quick`. A `mismatch` is a wrong result with no error, a `variant` is a reading that the
specification allows, and a `fallback` is right but ran on the CPU. Refusals are only counted. A result with several
causes counts under each. A race, or a time limit on a busy machine, may not recur in one run of its reproducer.
To see one, run `conformance run --runtime NAME -k CASE --reproducers DIR`.
"""


def record(report_path, outcomes, path):
    report = read_report(report_path)
    matrix = matrix_of(report)
    mismatches = [result for result in report.results if result.status == "mismatch"]
    unnamed = [result for result in mismatches if not result.diagnosis.is_named]
    found = [finding for finding in findings(report) if finding.status != "unsupported"]
    kept = {
        "versions": report.environment["versions"],
        "hardware": summary.hardware(report),
        "counts": summary.count_table(report),
        "mismatches": len(mismatches),
        "named": len(mismatches) - len(unnamed),
        "bounded": sum(bool(result.boundaries) for result in unnamed),
        "rows": list(matrix.rows),
        "columns": [
            [*column, [f"{cells[at].state}/{cells[at].scope}" for cells in matrix.rows.values()]]
            for at, column in enumerate(matrix.columns)
        ],
        "findings": [_finding(finding, report, outcomes) for finding in found],
    }
    write_text(path, _line_by_line(kept))


def _finding(finding, report, outcomes):
    """Takes its own outcome out of the list."""
    key = [finding.party, finding.status, finding.subject]
    outcome = next(each for each in outcomes if [each["party"], each["status"], each["subject"]] == key)
    outcomes.remove(outcome)
    example = finding.example
    what = finding.summary
    if finding.subject == "precision":
        what = f"A {example.dtype} model is computed in {example.diagnosis.precision}."
    if len(what) > LONGEST_CELL:
        what = f"{what[:LONGEST_CELL]} ..."
    return outcome | {
        "label": finding_text.label(finding),
        "is_named": finding.cause is not None,
        "maker": "onnxruntime" if finding.party.startswith("onnxruntime") else finding.party,
        "together": sorted({subject.partition("@")[0] for subject in example.subjects}),
        "what": " ".join([what, *finding_text.condition(finding, report, brief=True)]),
        "results": len(finding.results),
        "example": example.case,
    }


def _line_by_line(kept):
    """JSON with one line for each item of a list, so that a new run makes a readable diff."""
    entries = []
    for key, value in kept.items():
        written = json.dumps(value)
        if key in ("columns", "findings") and value:
            written = "[\n" + ",\n".join(f"  {json.dumps(item)}" for item in value) + "\n ]"
        entries.append(f" {json.dumps(key)}: {written}")
    return "{\n" + ",\n".join(entries) + "\n}\n"


def write_page(names):
    records = [json.loads((RECORDS / f"{name}.json").read_text()) for name in names]
    by_party = {}
    for kept in records:
        own = defaultdict(list)
        for finding in kept["findings"]:
            own[finding["party"]].append(finding)
        by_party = own | by_party  # an exporter's findings are those of the first run that has them
    lines = [_introduction(records, by_party), "## The matrix", "", *markdown.matrix_table(_matrix(records)), ""]
    lines += ["## Faults", ""]
    for party in sorted(by_party):
        rows = [["status", "cause", "what happens", "results", "example", "reproducer"]]
        for finding in by_party[party]:
            cause = finding["subject"] if finding["is_named"] or finding["subject"] == "precision" else "none"
            outcome = finding["reproducer"] + (", cause confirmed" if finding["confirmed"] else "")
            rows.append(
                [finding["label"], cause, finding["what"], str(finding["results"]), finding["example"], outcome]
            )
        lines += [f"### {party}", "", *markdown.table(rows), ""]
    counts = [["run", *records[0]["counts"][0]]]
    counts += [[name, *row] for name, kept in zip(names, records, strict=True) for row in kept["counts"][1:]]
    lines += [METHOD, *markdown.table(counts), ""]
    for name, kept in zip(names, records, strict=True):
        if name in ("cpu", "cuda", "keras"):
            versions = ", ".join(f"{package} {version}" for package, version in kept["versions"].items())
            lines.append(f"- `{name}`: {versions}. {kept['hardware']}".rstrip())
    write_text(DOCS / "findings.md", "\n".join([*lines, ""]))


def _introduction(records, by_party):
    silent = [each for own in by_party.values() for each in own if each["status"] == "mismatch" and each["is_named"]]
    faults = {(each["maker"], *each["together"]) for each in silent if each["reproducer"] in FAILING}
    causes = {each["subject"] for each in silent}
    unconfirmed = sorted(causes - {each["subject"] for each in silent if each["confirmed"]})
    totals = {key: sum(kept[key] for kept in records) for key in ("mismatches", "named", "bounded")}
    return INTRODUCTION.format(
        faults=len(faults),
        share=(totals["named"] + totals["bounded"]) / totals["mismatches"],
        causes=len(causes),
        confirmed=len(causes) - len(unconfirmed),
        unconfirmed=f" Not confirmed: {listed(unconfirmed, 30)}." if unconfirmed else "",
        **totals,
    )


def _matrix(records):
    columns = {}
    for kept in records:
        for name, provider, version, cells in kept["columns"]:
            own = columns.setdefault((name, provider), (Column(name, provider, version), {}))[1]
            for row, cell in zip(kept["rows"], cells, strict=True):
                if not cell.startswith("not tested"):
                    own.setdefault(Row(*row), MatrixCell(*cell.split("/")))
    ordered = sorted(columns.values(), key=lambda each: each[0].provider is None)
    rows = sorted({row for _, cells in ordered for row in cells}, key=order_of)
    return SupportMatrix(
        tuple(column for column, _ in ordered),
        {row: tuple(cells.get(row, MatrixCell()) for _, cells in ordered) for row in rows},
    )
