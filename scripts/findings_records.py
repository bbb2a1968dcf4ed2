"""Condenses one run to its record in docs/findings/: its columns of the matrix, and its faults."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

from findings_conditions import merged, of_boundary
from findings_faults import Fault, distinct_faults
from findings_trials import trial_of

from conformance.files.atomic import write_text
from conformance.reports import summary
from conformance.reports.matrix.rows import CELLS, SHORT_CELL_NAMES, Row, feature_row
from conformance.reports.matrix.states import Column, MatrixCell, companions_of, matrix_of, version_of
from conformance.suite.catalogue.loading import load_catalogue
from conformance.suite.catalogue.locations import locate
from conformance.suite.converter_blame import OPENING
from conformance.suite.plan import exports_of
from conformance.suite.results.check_result import CheckResult
from conformance.suite.results.findings import party_of
from conformance.suite.results.known import SHIPPED, Deviation, load_deviations
from conformance.suite.results.report import Report

RECORDS = Path(__file__).parent.parent / "docs" / "findings"
Record = dict[str, Any]


def write_record(name: str, report: Report, folder: Path, jobs: int) -> None:
    """Try each fault, with `folder` for the files, and write the record."""
    is_of_rows = name == "dynamo"  # its cases are not the catalogue's, so the `cpu` run has the faults' commands
    faults, matrix = [] if is_of_rows else distinct_faults(report), matrix_of(report)
    mismatches = [result for result in report.results if result.status == "mismatch" and result.diagnosis]
    with ThreadPoolExecutor(jobs) as pool:
        entries = list(pool.map(lambda fault: _entry(fault, report, folder), faults))
    record = {
        "date": report.environment["date"][:10],
        "versions": report.environment["versions"],
        "companions": [name for pair in report.counts() for name in companions_of(report, *pair)],
        "hardware": summary.hardware(report),
        "counts": summary.count_table(report),
        "mismatches": len(mismatches),
        "named": sum(result.diagnosis.is_named for result in mismatches),
        "rows": list(matrix.rows),
        "columns": [
            [*column, [_cell(row, cells[at], report, is_of_rows) for row, cells in matrix.rows.items()]]
            for at, column in enumerate(matrix.columns)
            if column.provider is None or not is_of_rows
        ],
        "faults": entries,
    }
    write_text(RECORDS / f"{name}.json", line_by_line(record))


def _cell(row: Row, cell: MatrixCell, report: Report, is_one_case: bool) -> str:
    """Return a cell's state and scope. A row's only case speaks for it, even if it fails as a simpler one does."""
    if not is_one_case or not (results := cell.deciding or cell.hidden):
        return f"{cell.state}/{cell.scope}"
    state = cell.state if cell.deciding else "refused" if results[0].status == "unsupported" else "wrong"
    kind = str(report.features[results[0].case].get("cell"))
    return f"{state}/{'' if row.group == CELLS else SHORT_CELL_NAMES.get(kind, '')}"


@cache
def rows_within_reach(exporter: Column) -> set[Row]:
    """Return the rows that have a case for this exporter. Both of torch's start from the same modules."""
    export = "torchscript" if exporter.name == "dynamo" else exporter.name
    return {feature_row(case.features) for case in load_catalogue(locate().models) if exports_of(case, [export])}


def _entry(fault: Fault, report: Report, folder: Path) -> Record:
    example = fault.example
    entry = {
        "party": party_of(example),
        "name": fault.name,
        "status": example.status,
        "runtime": example.runtime if example.blame == "runtime" else "",
        "provider": example.provider,
        "version": version_of(report, example.runtime, example.provider),
        "example": example.case,
        "results": len(fault.results),
        "when": merged(fault.conditions) or of_boundary(fault.boundary),
    }
    if example.status == "unsupported":
        return entry
    entry |= _as_seen(fault, report)
    trial = trial_of(fault, folder / re.sub(r"[^\w.]+", "-", f"{entry['party']} {fault.name}"))
    print(f"{entry['party']}, {fault.name}: {'fails' if trial['fails'] else 'DOES NOT FAIL'}", flush=True)
    return entry | trial


def _as_seen(fault: Fault, report: Report) -> Record:
    """Return what the run itself says of the fault, and the known deviations that are about it."""
    diagnosis = fault.example.diagnosis
    notes = diagnosis.notes if diagnosis else ()
    known = [
        deviation
        for deviation in load_deviations([SHIPPED])
        if any(_is_about(deviation, result, report) for result in fault.results)
    ]
    return {
        "seen": str(diagnosis.first_divergence or "") if diagnosis else "",
        "whose": next((note.partition(":")[0] for note in notes if note.startswith(OPENING)), ""),
        "precision": diagnosis and diagnosis.precision,
        "boundary": fault.boundary.headline if fault.boundary else "",
        "range": sorted({deviation.versions for deviation in known} - {""}),
        "urls": sorted({deviation.url for deviation in known} - {""}),
    }


def _is_about(deviation: Deviation, result: CheckResult, report: Report) -> bool:
    is_alike = deviation.could_excuse(result) and set(deviation.change) <= set(result.subjects)
    is_current = deviation.includes_version(report.environment["versions"].get(deviation.runtime))
    return is_alike and is_current and deviation.covers(result, report.features[result.case])


def line_by_line(record: Record) -> str:
    """Return JSON with one line for each column and fault, so that a new run makes a readable diff."""
    entries = []
    for key, value in record.items():
        written = json.dumps(value)
        if key in ("columns", "faults") and value:
            written = "[\n" + ",\n".join(f"  {json.dumps(item)}" for item in value) + "\n ]"
        entries.append(f" {json.dumps(key)}: {written}")
    return "{\n" + ",\n".join(entries) + "\n}\n"
