"""A model on several runtimes, in a line for each."""

from collections.abc import Sequence
from textwrap import shorten

from conformance.diagnosis.result import RuntimeResult
from conformance.reports.text import printable

_WIDEST_GIST = 160


def runtime_lines(rows: Sequence[RuntimeResult]) -> list[str]:
    cells = [(row.runtime, row.provider, row.status) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = []
    for texts, row in zip(cells, rows, strict=True):
        columns = "  ".join(cell.ljust(width) for cell, width in zip(texts, widths, strict=True))
        lines.append(printable(f"{columns}  {shorten(gist(row), _WIDEST_GIST, placeholder=' ...')}"))
    wrong = [row for row in rows if row.status not in ("match", "unavailable")]
    if wrong:
        alone = f"--runtime {wrong[0].runtime} --provider {wrong[0].provider}"
        lines.append(printable(f"Give one alone, as in {alone}, for its whole report, or with --fix for a workaround."))
    return lines


def gist(row: RuntimeResult) -> str:
    diagnosis = row.result.diagnosis
    if row.obstacle:
        return row.message
    if diagnosis.causes:
        return " ".join(dict.fromkeys(cause.summary for cause in diagnosis.causes))
    if row.status == "fallback":
        return f"Right, but it ran as {', '.join(row.result.elsewhere)}."
    if diagnosis.verdict == "unexplained" and diagnosis.first_divergence:
        return f"First wrong: {diagnosis.first_divergence}."
    if diagnosis.precision:
        return f"The error is that of {diagnosis.precision}."
    if diagnosis.verdict == "match" and diagnosis.error is not None:
        return f"Largest error {diagnosis.error:.1e}."
    return " ".join(diagnosis.notes)
