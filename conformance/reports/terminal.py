"""A run in a terminal: the verdict, what is new, the matrix in brief, and then the rest."""

import shutil
import textwrap
from collections.abc import Iterable, Sequence
from typing import TypeVar

import click

from conformance.reports import finding_text, summary
from conformance.reports.matrix.rows import MODELS
from conformance.reports.matrix.states import SIGNS, MatrixCell, SupportMatrix, matrix_of
from conformance.reports.text import printable
from conformance.suite.results.findings import Finding, findings
from conformance.suite.results.report import Report
from conformance.wording import counted

# Without --verbose, so many of each fit in a screen or two.
_MOST_FAILURES, _MOST_OTHERS, _MOST_NOTES = 8, 10, 3
_FEW_RESULTS = 8  # up to which each is shown in full, as when one finding is rerun
_NARROWEST, _WIDEST = 30, 160
_BRIEF_MESSAGE = 200  # characters of a runtime's message; the reason tends to come last
_COLOURS = {"mismatch": "red", "crash": "red", "variant": "cyan", "fallback": "yellow"}
_CELL_COLOURS = {"right": "green", "wrong": "red", "refused": "yellow", "ran elsewhere": "cyan"}
_GAP = "  "
T = TypeVar("T")


class _Screen:
    def __init__(self) -> None:
        self.width = max(_NARROWEST, min(shutil.get_terminal_size((120, 24)).columns, _WIDEST))
        self.lines: list[str] = []
        self._said: set[str] = set()

    def say(self, sentences: Iterable[str], indent: str = "", colour: str | None = None, bold: bool = False) -> None:
        """Add the sentences as one paragraph, without those that have been said."""
        new = [sentence for sentence in dict.fromkeys(sentences) if sentence and sentence not in self._said]
        self._said.update(new)
        text = _plain(" ".join(new))
        wrapped = textwrap.wrap(
            text, self.width, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False
        )
        if colour or bold:
            wrapped = [click.style(line, fg=colour, bold=bold) for line in wrapped]
        self.lines += wrapped

    def command(self, command: str, lead: str) -> None:
        """Add a command on one line, so that it can be copied."""
        if command not in self._said:
            self._said.add(command)
            self.lines.append(f"{lead}{_plain(command)}")

    def gap(self) -> None:
        if self.lines and self.lines[-1]:
            self.lines.append("")


def render(report: Report, verbose: bool = False) -> str:
    """Return the text with colour codes, which `click.echo` drops where they do not belong. No status needs them."""
    screen, found = _Screen(), findings(report)
    is_small = len(report.results) <= _FEW_RESULTS
    verbose = verbose or is_small
    failing = _alike_together([finding for finding in found if report.is_failure(finding.example)])
    others = [finding for finding in found if not report.is_failure(finding.example)]

    screen.say([summary.verdict(report)], colour="green" if report.conforms else "red", bold=True)
    screen.say([*summary.untested(report), summary.hardware(report)])
    for model, reason in report.unusable.items():
        screen.command(summary.unusable_line(model, reason), "")
    screen.gap()
    for line in summary.changes(report):
        screen.say([line])
    for finding in _first(failing, _MOST_FAILURES, verbose):
        screen.gap()
        _in_full(screen, finding, report)
    _say_how_many_more(screen, len(failing) - _MOST_FAILURES, "more failing finding", verbose)
    screen.gap()
    if not is_small or any(result.model for result in report.results):
        _matrix(screen, matrix_of(report))
        screen.gap()
    _tolerated(screen, others, report, verbose)
    screen.gap()
    notes = summary.notes(report)
    for line in (*_first(notes, _MOST_NOTES, verbose), *map(summary.stale_line, report.stale)):
        screen.say([line])
    _say_how_many_more(screen, len(notes) - _MOST_NOTES, "more note", verbose)
    screen.gap()
    _counts(screen, report)
    return "\n".join(screen.lines)


def render_findings(report: Report) -> str:
    """Return each finding in full, and the counts."""
    screen = _Screen()
    for finding in findings(report):
        _in_full(screen, finding, report)
    _counts(screen, report)
    return "\n".join(screen.lines)


def _plain(text: str) -> str:
    return printable(text).replace("\n", "\\n")


def _alike_together(found: Sequence[Finding]) -> list[Finding]:
    """Sort the findings so that runtimes with the same fault are adjacent, as it is described only once."""
    subjects = list(dict.fromkeys((finding.status, finding.subject) for finding in found))
    return sorted(found, key=lambda finding: subjects.index((finding.status, finding.subject)))


def _first(items: Sequence[T], most: int, verbose: bool) -> Sequence[T]:
    return items if verbose else items[:most]


def _say_how_many_more(screen: _Screen, count: int, noun: str, verbose: bool) -> None:
    if count > 0 and not verbose:
        screen.say([f"{counted(count, noun)}; see --verbose."])


def _heading(finding: Finding) -> str:
    count = counted(len(finding.results), "result")
    return f"{finding_text.label(finding)}: {finding.title}   {finding.party}, {count}"


def _in_full(screen: _Screen, finding: Finding, report: Report) -> None:
    _head(screen, finding)
    for sentence in finding_text.in_full(finding, report, with_workaround=False):
        screen.say([sentence], _GAP)
    if finding.example.workaround:
        screen.command(finding.example.workaround, f"{_GAP}Workaround: ")
    screen.command(finding.rerun, f"{_GAP}Rerun: ")


def _head(screen: _Screen, finding: Finding) -> None:
    colour = "yellow" if finding.known else _COLOURS.get(finding.status)
    for line in textwrap.wrap(_plain(_heading(finding)), screen.width, break_on_hyphens=False):
        screen.lines.append(click.style(line, fg=colour, bold=finding.example.fails))


def _tolerated(screen: _Screen, found: Sequence[Finding], report: Report, verbose: bool) -> None:
    """Add the findings that do not fail the run."""
    if verbose:
        for finding in found:
            screen.gap()
            _in_full(screen, finding, report)
        return
    for finding in found:
        if finding.known:
            _head(screen, finding)
    screen.gap()
    others = [finding for finding in found if not finding.known]
    for finding in others[:_MOST_OTHERS]:
        _head(screen, finding)
        what = finding_text.what_happens(finding)
        if len(what) > _BRIEF_MESSAGE:
            what = f"{what[: _BRIEF_MESSAGE // 4]} ... {what[-3 * _BRIEF_MESSAGE // 4 :]}"
        screen.say([*finding_text.condition(finding, report, brief=True), what], _GAP)
    _say_how_many_more(screen, len(others) - _MOST_OTHERS, "more finding", verbose)
    if found:
        screen.command(found[0].rerun, "Rerun one: ")


def _matrix(screen: _Screen, matrix: SupportMatrix) -> None:
    """Add the rows in which something is not right. Where words do not fit, signs and numbered columns do."""
    rows = {
        row.label: cells
        for row, cells in matrix.rows.items()
        if row.group == MODELS or any(cell.state not in ("right", "not tested") for cell in cells)
    }
    right = [row for row, cells in matrix.rows.items() if row.label not in rows and any(c.deciding for c in cells)]
    hidden = len(matrix.rows) - len(rows) - len(right)
    if rows:
        table = [["", *(f"{column.name} {column.provider or 'export'}" for column in matrix.columns)]]
        table += [[label, *map(_in_words, cells)] for label, cells in rows.items()]
        if not _fits(table, screen.width):
            screen.say(["; ".join(f"{number} {name}" for number, name in enumerate(table[0][1:], 1))])
            screen.say(["; ".join(f"{sign} {state}" for state, sign in SIGNS.items())])
            table = [["", *(str(number) for number in range(1, len(matrix.columns) + 1))]]
            table += [[label, *(SIGNS[cell.state] for cell in cells)] for label, cells in rows.items()]
        header, *body = _padded(table)
        screen.lines.append(_GAP.join(header).rstrip())
        for (label, *texts), cells in zip(body, rows.values(), strict=True):
            styled = (click.style(t, fg=_CELL_COLOURS.get(c.state)) for t, c in zip(texts, cells, strict=True))
            screen.lines.append(_GAP.join([label, *styled]))
    if right:
        screen.say([f"Right wherever tested: {counted(len(right), 'other feature' if rows else 'feature')}."])
    if hidden:
        screen.say([f"Not tested, as something simpler fails: {counted(hidden, 'feature')}."])


def _in_words(cell: MatrixCell) -> str:
    remarks = [cell.scope] if cell.scope else []
    if cell.is_known:
        remarks.append("known")
    return f"{cell.state} ({'; '.join(remarks)})" if remarks else cell.state


def _padded(table: list[list[str]]) -> list[list[str]]:
    plain = [[_plain(text) for text in row] for row in table]
    widths = [max(map(len, column)) for column in zip(*plain, strict=True)]
    return [[text.ljust(width) for text, width in zip(row, widths, strict=True)] for row in plain]


def _fits(table: list[list[str]], width: int) -> bool:
    return len(_GAP.join(_padded(table)[0])) <= width


def _counts(screen: _Screen, report: Report) -> None:
    header, *rows = summary.count_table(report)
    for runtime, provider, *counts in rows:
        tallies = []
        for status, text in zip(header[2:], counts, strict=True):
            count, _, known = text.partition(" ")
            if count != "0":
                tallies.append(f"{count} {status} {known}".rstrip())
        screen.say([f"{runtime} on {provider}: {', '.join(tallies) or 'nothing ran'}"])
    took = f" in {report.seconds:.1f} s" if report.seconds else ""
    screen.say([f"{counted(len(report.results), 'result')}{took}."])
