"""A run as GitHub-flavoured Markdown, for a job summary."""

import re
from collections.abc import Iterable, Iterator, Sequence

from conformance.reports import finding_text, summary
from conformance.reports.matrix.states import SIGNS, SupportMatrix, matrix_of
from conformance.reports.text import printable
from conformance.suite.results.findings import findings
from conformance.suite.results.report import Report

_MOST_FINDINGS = 200  # GitHub drops a job summary above 1 MiB
_ENTITIES = {"<": "&lt;", ">": "&gt;", "&": "&amp;"}


def text(value: str) -> str:
    """Return the text escaped, so that no renderer takes it for markup."""
    escaped = re.sub(r"[\\`*\[\]|~$#@]|(?<![^\W_])_|_(?![^\W_])|(?<=www)\.|:(?=//)", r"\\\g<0>", printable(value))
    return " ".join(re.sub("[<>&]", lambda found: _ENTITIES[found.group()], escaped).split())


def fenced(command: str, language: str = "sh") -> list[str]:
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", command)), default=0))
    return [f"{fence}{language}", printable(command).replace("\n", "\\n"), fence]


def table(rows: Sequence[Iterable[str]]) -> Iterator[str]:
    header, *body = ([text(cell) for cell in row] for row in rows)
    for row in (header, ["---"] * len(header), *body):
        yield f"| {' | '.join(row)} |"


def matrix_table(matrix: SupportMatrix) -> list[str]:
    """Return the matrix as a table, under its legend."""
    rows = [["feature", *(f"{column.name} {column.provider or 'export'}" for column in matrix.columns)]]
    for row, cells in matrix.rows.items():
        rows.append([row.label, *(f"{SIGNS[cell.state]} {cell.scope}" for cell in cells)])
    return [", ".join(f"{sign} {state}" for state, sign in SIGNS.items()), "", *table(rows)]


def render(report: Report) -> str:
    caveats = " ".join([*summary.untested(report), summary.hardware(report)])
    lines = ["# Conformance", "", f"**{text(summary.verdict(report))}** {summary.extent(report)} {text(caveats)}", ""]
    lines += table(summary.outcome_table(report))
    for title, items in summary.lists(report).items():
        lines += ["", f"## {title}", "", *(f"- {text(item)}" for item in items)]
    found = findings(report)
    if found:
        lines += ["", "## Findings"]
    for finding in found[:_MOST_FINDINGS]:
        lines += ["", f"### {text(finding_text.heading(finding))}", ""]
        lines.append(text(" ".join(finding_text.in_full(finding, report))))
        for purpose, command in (finding_text.remedies(finding.example, report) | {"Rerun": finding.rerun}).items():
            lines += ["", f"{purpose}:", "", *fenced(command)]
    if len(found) > _MOST_FINDINGS:
        lines += ["", f"{len(found) - _MOST_FINDINGS} more findings are in the JSON report."]
    matrix = matrix_of(report)
    lines += ["", "## Features", "", *matrix_table(matrix)]
    lines += [line for sentence in summary.not_judged(matrix) for line in ("", text(sentence))]
    lines += ["", "## Environment", "", *table([("what", "value"), *summary.settings(report).items()])]
    return "\n".join(lines) + "\n"
