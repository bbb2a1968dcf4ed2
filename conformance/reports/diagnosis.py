"""A diagnosis in plain text."""

from collections.abc import Sequence
from textwrap import shorten

from conformance.attribution.verdicts import Diagnosis, Divergence
from conformance.diagnosis.result import DiagnoseResult, RuntimeResult
from conformance.reports.diagnosis_account import Account, account_of, conclusion, gist
from conformance.reports.text import printable

_LABEL_WIDTH = len("Whose fault: ")
_WIDEST_GIST = 160


def report(result: DiagnoseResult, verbose: bool = False, advice: Sequence[str] = ()) -> str:
    """Return what `diagnose` prints. `advice` is the caller's own, on what to do next."""
    if result.runtimes:
        lines = _table(result.runtimes)
        for row in result.runtimes if verbose else ():
            lines += ["", f"{row.runtime} ({row.provider})", *_labelled(_rows(account_of(row.result), verbose))]
        rows = [] if verbose else _notes_on_passes(result)
    else:
        lines, rows = [], _rows(account_of(result), verbose)
    rows += [("Next", text) for text in advice]
    if result.repair:
        rows.append(("Result", result.repair))
    return "\n".join(map(_one_line, [*lines, *_labelled(rows), "", _verdict_line(result)])).lstrip("\n")


def explain(diagnosis: Diagnosis) -> list[str]:
    """Return all of a diagnosis as lines, for a report that says itself whose fault it is."""
    result = DiagnoseResult(diagnosis)
    rows = [row for row in _rows(account_of(result), verbose=True) if row[0] != "Whose fault"]
    return [_one_line(line) for line in (f"Verdict: {diagnosis.verdict}", *(f"  {line}" for line in _labelled(rows)))]


def searching(place: Divergence) -> str:
    """Return the line that is printed at once, as the search for a cause may take a while."""
    where = f"{place.output} of {place.node}" if place.node else place.output
    step = "" if place.step is None else f", step {place.step}"
    return _one_line(f"Looking for the cause of a difference in {where}{step}...")


def _rows(account: Account, verbose: bool) -> list[tuple[str, str]]:
    rows = []
    for number, faults in enumerate(account.explanations, 1):
        label = "Cause" if len(account.explanations) == 1 else f"Or cause {number}" if number > 1 else "Cause 1"
        for fault in faults:
            where = ", ".join(filter(None, (fault.place, fault.name)))
            rows.append((label, f"{fault.summary} [{where}]" if where else fault.summary))
            if fault.remedy:
                rows.append(("  Fix", fault.remedy))
            label = "And"
    rows += account.facts
    rows += [("In doubt", text) for text in account.reasons]
    rows += [("Note", text) for text in account.notes]
    rows += [("Detail", text) for text in account.details if verbose]
    return rows + [("Next", text) for text in account.advice]


def _notes_on_passes(result: DiagnoseResult) -> list[tuple[str, str]]:
    """Return the notes on the runtimes that pass, such as what the inputs cannot test, each once."""
    passing = [row for row in result.runtimes if result.accepts(row.result.diagnosis)]
    where: dict[str, list[str]] = {}
    for row in passing:
        for note in account_of(row.result).notes:
            where.setdefault(note, []).append(f"{row.runtime} ({row.provider})")
    return [
        ("Note", note if len(names) == len(passing) else f"{note} [{', '.join(names)}]")
        for note, names in where.items()
    ]


def _labelled(rows: Sequence[tuple[str, str]]) -> list[str]:
    return [f"{label}:".ljust(_LABEL_WIDTH) + text for label, text in rows]


def _table(rows: Sequence[RuntimeResult]) -> list[str]:
    cells = [(row.runtime, row.provider, row.status) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        "  ".join([*map(str.ljust, texts, widths), shorten(gist(row), _WIDEST_GIST, placeholder=" ...")])
        for texts, row in zip(cells, rows, strict=True)
    ]


def _verdict_line(result: DiagnoseResult) -> str:
    if [row.obstacle for row in result.runtimes] == ["refused"]:
        return f"Verdict: refused. {result.runtimes[0].runtime} does not run this model as it is."
    return f"Verdict: {result.verdict}{', at worst' if result.runtimes else ''}. {conclusion(result)}"


def _one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n")
