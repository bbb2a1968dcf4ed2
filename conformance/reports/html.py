"""A run as one page that needs nothing else."""

import base64
import io
import zipfile
from collections import Counter, defaultdict
from itertools import groupby
from typing import Any

from conformance.reports import finding_text, pictures, summary
from conformance.reports.matrix.states import SIGNS, MatrixCell, matrix_of
from conformance.reports.reproducers import files_of, folder_name
from conformance.reports.reproducers.scripts import starts_from_a_framework
from conformance.reports.templating import fill
from conformance.suite.results.findings import Finding, findings, rerun_command
from conformance.suite.results.report import Report, checks
from conformance.wording import listed

# Worst first. Each has a sign of its own, so that none depends on its colour.
STATUS_SIGNS = {"crash": "‼", "mismatch": "✗", "known": "!", "unsupported": "⊘", "fallback": "↪", "variant": "≈"}
_MOST_LISTED = 200  # results of one finding
_LARGEST_ZIP = 100_000  # bytes, so that a page with many findings still opens at once


def render(report: Report) -> str:
    found, matrix = findings(report), matrix_of(report)
    numbers: dict[int, list[int]] = defaultdict(list)  # of the findings that each result is part of
    for number, finding in enumerate(found):
        for result in finding.results:
            numbers[id(result)].append(number)
    groups = {
        group: [(row.label, [_cell(cell, numbers, report) for cell in cells]) for row, cells in rows]
        for group, rows in groupby(matrix.rows.items(), key=lambda item: item[0].group)
    }
    cards = [_card(finding, report) for finding in found]
    return fill(
        "run.html.jinja",
        signs=SIGNS,
        status_signs=STATUS_SIGNS,
        labels=finding_text.LABELS | {"known": "known bug"},
        conforms=report.conforms,
        verdict=summary.verdict(report),
        extent=summary.extent(report),
        caveats=[*summary.untested(report), summary.hardware(report)],
        columns=matrix.columns,
        groups=groups,
        counts=summary.outcome_table(report),
        cards=cards,
        faults=[(at, card) for at, card in enumerate(cards) if report.is_failure(card["finding"].example)],
        parties=list(dict.fromkeys(finding.party for finding in found)),
        lists=summary.lists(report),
        settings=summary.settings(report),
    )


def _cell(cell: MatrixCell, numbers: dict[int, list[int]], report: Report) -> dict[str, Any]:
    statuses = Counter("passed" if r.status == "pass" else finding_text.label(r) for r in cell.judged)
    sentences = []
    if cell.judged:
        counts = ", ".join(f"{status}: {count:,}" for status, count in statuses.items())
        sentences.append(f"{checks(len(cell.judged))} ({counts}).")
    if cell.hidden:
        needed = listed(cell.hidden_by)
        sentences.append(f"Not judged: {checks(len(cell.hidden))}, for needing what does not work here: {needed}.")
    example = min(cell.deciding, key=lambda result: len(result.case), default=None)
    worst_first = (*cell.deciding, *cell.judged)
    return {
        "state": cell.state,
        "scope": cell.scope,
        "is_known": cell.is_known,
        "about": " ".join(sentences) or "No case of this run tests this feature by itself.",
        "findings": list(dict.fromkeys(number for result in worst_first for number in numbers[id(result)])),
        "rerun": rerun_command(example, report) if example else "",
    }


def _card(finding: Finding, report: Report) -> dict[str, Any]:
    drawn = (result for result in finding.results if result.diagnosis and result.diagnosis.profile)
    shown = next(drawn, finding.example)
    has_diagnosis = shown.diagnosis is not None and finding.status == "mismatch"
    return {
        "finding": finding,
        "status": "known" if finding.known else finding.status,
        "heading": finding_text.heading(finding),
        "remedies": finding_text.remedies(finding.example, report),
        "sentences": finding_text.in_full(finding, report),
        "brief": finding_text.shortened(finding.summary),
        "smallest": finding_text.smallest_case(finding),
        "shown": shown,
        "figures": pictures.figures(shown.diagnosis) if shown.diagnosis and has_diagnosis else None,
        "listed": finding.results[:_MOST_LISTED],
        "folder": folder_name(finding),
        "zipped": _zipped_reproducer(finding, report),
    }


def _zipped_reproducer(finding: Finding, report: Report) -> str | None:
    """Return the reproducer in base64, for a wrong result that was run here and needs no framework imported."""
    if not report.checks or report.partial or finding.status not in ("mismatch", "crash"):
        return None
    if starts_from_a_framework(finding) or finding.example.model:  # a page must not carry a team's weights about
        return None
    written = io.BytesIO()
    with zipfile.ZipFile(written, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files_of(finding, report).items():
            archive.writestr(f"{folder_name(finding)}/{name}", content)
    if written.tell() > _LARGEST_ZIP:
        return None
    return base64.b64encode(written.getvalue()).decode()
