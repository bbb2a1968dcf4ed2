"""A run in a terminal: the counts, each fault, what is known or untested, and last the verdict."""

import shutil
import textwrap
from collections.abc import Iterable, Sequence

import click

from conformance.reports import finding_text, summary
from conformance.reports.matrix.rows import MODELS
from conformance.reports.matrix.states import SIGNS, MatrixCell, SupportMatrix, matrix_of
from conformance.reports.text import printable
from conformance.suite.results.findings import Finding, findings
from conformance.suite.results.report import Report
from conformance.wording import counted, listed

_MOST_LINES = 22  # of a passing run, which leaves three of 25 for what is said while it runs
_MOST_FAULTS = 8  # described without --verbose; the others get a line each
_FEW_CHECKS = 8  # up to which every finding is described, as when one is rerun
_NARROWEST, _WIDEST = 30, 160
_COLOURS = {"mismatch": "red", "crash": "red", "variant": "cyan", "fallback": "yellow"}
_CELL_COLOURS = {"right": "green", "wrong": "red", "refused": "yellow", "ran elsewhere": "cyan"}
_GAP = "  "

Lines = list[str]


def render(report: Report, verbose: bool = False) -> str:
    """Return the text with colour codes, which `click.echo` drops where they do not belong. No status needs them.

    The verdict is the last line, after an empty one.
    """
    found = findings(report)
    # Where nothing passed and nothing was wrong, the refusals are why the run fails.
    idle = set(report.without_a_pass()) - {(r.runtime, r.provider) for r in report.results if r.fails}
    faults = [f for f in found if report.is_failure(f.example) or (f.example.runtime, f.example.provider) in idle]
    others = [finding for finding in found if finding not in faults]
    counts, verdict = _counts(report), [_verdict(report, verbose)]
    untested = _wrapped([" ".join([*summary.untested(report, brief=not verbose), summary.hardware(report)])])
    if models := list(dict.fromkeys(result.model for result in report.results if result.model)):
        untested = _wrapped([f"Models checked: {listed(models)}."]) + untested
    unusable = [_plain(summary.unusable_line(model, reason)) for model, reason in report.unusable.items()]
    if verbose:
        details = [_matrix(matrix_of(report)), *(_finding(finding, report, verbose) for finding in others)]
        details.append(_wrapped([*map(summary.stale_line, report.stale), *summary.notes(report)]))
    else:
        details = [_tolerated(others, report, room=_MOST_LINES - len(_blocks([counts, untested, verdict])) - 1)]
    changes = _wrapped(summary.changes(report), hanging=_GAP)
    return "\n".join(
        _blocks([counts, *details, untested, changes, *_faults(faults, report, verbose), unusable, verdict])
    )


def render_findings(report: Report) -> str:
    """Return each finding in a few lines, and the counts."""
    return "\n".join(_blocks([*(_finding(finding, report) for finding in findings(report)), _counts(report)]))


def _verdict(report: Report, verbose: bool) -> str:
    verdict = click.style(_plain(summary.verdict(report)), fg="green" if report.conforms else "red", bold=True)
    return f"{verdict} {summary.extent(report)}{'' if verbose else ' Use --verbose for more.'}"


def _faults(faults: Sequence[Finding], report: Report, verbose: bool) -> list[Lines]:
    """Return a block for each fault, and one on what to do about them."""
    shown = faults if verbose else faults[:_MOST_FAULTS]
    closing = []
    if rest := faults[len(shown) :]:
        closing = [f"--verbose describes {counted(len(rest), 'more fault')}:"]
        closing += _wrapped(map(finding_text.heading, rest), _GAP, _GAP)
    failing = [id(result) for finding in faults for result in finding.results]
    if len(failing) > len(set(failing)):
        closing.append("A check with several faults is counted under each of them.")
    described = [_finding(finding, report, verbose) for finding in shown]
    return [*described, closing, _wrapped(summary.next_steps(faults, report))]


def _finding(finding: Finding, report: Report, verbose: bool = False) -> Lines:
    colour = "yellow" if finding.known else _COLOURS.get(finding.status)
    heading = _wrapped([finding_text.heading(finding)], hanging=_GAP)
    lines = [click.style(line, fg=colour, bold=finding.example.fails) for line in heading]
    lines += _wrapped((finding_text.in_full if verbose else finding_text.in_brief)(finding, report), _GAP)
    commands = finding_text.remedies(finding.example, report) | {"Rerun": finding.rerun}
    return lines + [f"{_GAP}{purpose}: {_plain(command)}" for purpose, command in commands.items()]  # never wrapped


def _tolerated(found: Sequence[Finding], report: Report, room: int) -> Lines:
    """Return what does not fail the run, the most important first, as far as it fits in so many lines."""
    items = [_wrapped([line]) for line in (*summary.warnings(report), *map(summary.stale_line, report.stale))]
    notes = [_wrapped([note]) for note in summary.notes(report) if note not in summary.warnings(report)]
    if len(report.results) <= _FEW_CHECKS:
        described = _blocks([*items, *(_finding(finding, report) for finding in found), *notes])
        if len(described) <= room:
            return described
    for title, (first, *rest) in summary.tolerated(report).items():
        items.append(_wrapped([f"{title}:"]) + _wrapped([first], _GAP, _GAP))
        items += [_wrapped([line], _GAP, _GAP) for line in rest]
    items += notes
    shown = len(items)
    while shown and sum(map(len, items[:shown])) + (shown < len(items)) > room:
        shown -= 1
    lines = [line for item in items[:shown] for line in item]
    if shown < len(items):
        lines.append(f"... and {len(items) - shown} more known bugs or notes, under --verbose.")
    return lines


def _counts(report: Report) -> Lines:
    """Return the table with a column for each runtime, or a row for each where those do not fit."""
    rows = summary.outcome_table(report)
    if len(rows) == 1:
        return []
    columns = [list(column) for column in zip(*rows, strict=True)]
    return [_GAP.join(row).rstrip() for row in _padded(columns if _fits(columns) else rows)]


def _matrix(matrix: SupportMatrix) -> Lines:
    """Return the rows in which something is not right. Where words do not fit, signs and numbered columns do."""
    rows = {
        row.label: cells
        for row, cells in matrix.rows.items()
        if row.group == MODELS or any(cell.state not in ("right", "not tested") for cell in cells)
    }
    right = [row for row, cells in matrix.rows.items() if row.label not in rows and any(c.deciding for c in cells)]
    lines = []
    if rows:
        table = [["", *(f"{column.name} {column.provider or 'export'}" for column in matrix.columns)]]
        table += [[label, *map(_in_words, cells)] for label, cells in rows.items()]
        if not _fits(table):
            lines += _wrapped(["; ".join(f"{number} {name}" for number, name in enumerate(table[0][1:], 1))])
            lines += _wrapped(["; ".join(f"{sign} {state}" for state, sign in SIGNS.items())])
            table = [["", *(str(number) for number in range(1, len(matrix.columns) + 1))]]
            table += [[label, *(SIGNS[cell.state] for cell in cells)] for label, cells in rows.items()]
        header, *body = _padded(table)
        lines.append(_GAP.join(header).rstrip())
        for (label, *texts), cells in zip(body, rows.values(), strict=True):
            styled = (click.style(t, fg=_CELL_COLOURS.get(c.state)) for t, c in zip(texts, cells, strict=True))
            lines.append(_GAP.join([label, *styled]))
    if right:
        lines.append(f"Right wherever tested: {counted(len(right), 'other feature' if rows else 'feature')}.")
    return lines + _wrapped(summary.not_judged(matrix), hanging=_GAP)


def _in_words(cell: MatrixCell) -> str:
    remarks = [cell.scope] if cell.scope else []
    if cell.is_known:
        remarks.append("known")
    return f"{cell.state} ({'; '.join(remarks)})" if remarks else cell.state


def _width() -> int:
    return max(_NARROWEST, min(shutil.get_terminal_size().columns, _WIDEST))


def _plain(text: str) -> str:
    return printable(text).replace("\n", "\\n")


def _wrapped(paragraphs: Iterable[str], indent: str = "", hanging: str = "") -> Lines:
    wrapper = textwrap.TextWrapper(_width(), indent, indent + hanging, break_long_words=False, break_on_hyphens=False)
    return [line for paragraph in paragraphs for line in wrapper.wrap(_plain(paragraph).strip())]


def _blocks(blocks: Iterable[Lines]) -> Lines:
    """Return the blocks with an empty line between them."""
    return [line for block in blocks if block for line in ("", *block)][1:]


def _padded(table: list[list[str]]) -> list[list[str]]:
    plain = [[_plain(text) for text in row] for row in table]
    widths = [max(map(len, column)) for column in zip(*plain, strict=True)]
    return [[text.ljust(width) for text, width in zip(row, widths, strict=True)] for row in plain]


def _fits(table: list[list[str]]) -> bool:
    return len(_GAP.join(_padded(table)[0])) <= _width()
