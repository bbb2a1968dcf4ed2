"""A run as GitHub-flavoured Markdown, for a job summary."""

import re
from collections.abc import Iterable, Iterator, Sequence

from conformance.reports import finding_text, summary
from conformance.reports.matrix.states import SIGNS, SupportMatrix, matrix_of
from conformance.reports.text import printable
from conformance.suite.results.findings import findings
from conformance.suite.results.report import Report
from conformance.wording import counted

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
    lines = ["# Conformance", "", f"**{text(summary.verdict(report))}** {text(caveats)}", ""]
    lines += table(summary.count_table(report))
    for title, items in summary.lists(report).items():
        lines += ["", f"## {title}", "", *(f"- {text(item)}" for item in items)]
    lines += ["", "## Features", "", *matrix_table(matrix_of(report))]
    found = findings(report)
    if found:
        lines += ["", "## Findings"]
    for finding in found[:_MOST_FINDINGS]:
        sentences = [f"In {finding.party}, {counted(len(finding.results), 'result')}."]
        sentences += finding_text.in_full(finding, report)
        lines += ["", f"### {text(f'{finding_text.label(finding)}: {finding.title}')}", ""]
        lines += [text(" ".join(sentences)), "", *fenced(finding.rerun)]
    if len(found) > _MOST_FINDINGS:
        lines += ["", f"{len(found) - _MOST_FINDINGS} more findings are in the JSON report."]
    lines += ["", "## Environment", "", *table([("what", "value"), *summary.settings(report).items()])]
    return "\n".join(lines) + "\n"
