"""A diagnosis in plain text."""

from collections.abc import Sequence

from conformance.attribution.verdicts import Diagnosis, Divergence
from conformance.causes.cause import Cause
from conformance.reports.text import printable
from conformance.wording import plural

_HEADINGS = {
    "outputs": {
        "match": "the outputs are right, within rounding",
        "precision": "the outputs differ by rounding alone",
        "inconclusive": "these data cannot decide",
        "unexplained": "no known convention gives these outputs",
    },
    "weights": {
        "match": "the weights are the source's, within rounding",
        "precision": "the weights differ from the source's by rounding alone",
        "inconclusive": "not every weight can be accounted for",
        "unexplained": "the model differs from its source, and no known convention explains it",
    },
}


def explain(diagnosis: Diagnosis, compared: str = "outputs") -> list[str]:
    """Return a diagnosis as lines, each cause once however many nodes have it. One not indented is a heading."""
    if diagnosis.verdict == "ambiguous":
        lines = [f"ambiguous   {len(diagnosis.alternatives)} explanations fit these data, the likeliest first"]
        for number, causes in enumerate(diagnosis.alternatives, 1):
            first, *rest = _findings(causes) or [""]
            lines += [f"  {number}. {first}", *(f"     {line}" for line in rest)]
    elif diagnosis.verdict == "explained":
        lines = _findings(diagnosis.causes)
    else:
        lines = [f"{diagnosis.verdict}   {_HEADINGS[compared][diagnosis.verdict]}"]
    details = _sizes(diagnosis, " on a made-up input" if compared == "weights" else "")
    if diagnosis.first_divergence:
        details.append(f"First wrong: {diagnosis.first_divergence}.")
    details += diagnosis.notes
    if diagnosis.is_named and len(lines) > 3:  # set apart from the last cause, as they are about all of them
        lines.append("together" if diagnosis.verdict == "explained" else "evidence")
    return [printable(line).replace("\n", "\\n") for line in (*lines, *(f"  {detail}" for detail in details))]


def tolerance_line(diagnosis: Diagnosis, accepted_error: float, is_accepted: bool) -> str:
    """Return what the user's own tolerance makes of a verdict that is not `match`."""
    option = f"--tolerance {accepted_error:g}"
    if is_accepted:
        return f"Accepted: the largest error is within {option}."
    if diagnosis.is_named:
        return f"Not accepted: {option} is only for a difference whose cause is unknown."
    if diagnosis.error is not None and diagnosis.error > accepted_error:
        return f"Not accepted: the largest error is above {option}."
    return f"Not accepted: {option} settles how large an error may be, and more than that is in doubt."


def searching(place: Divergence) -> str:
    """Return the line that is printed at once, as the search for a cause may take a while."""
    return printable(f"Looking for the cause of a difference in {place}.").replace("\n", "\\n")


def _findings(causes: Sequence[Cause]) -> list[str]:
    nodes: dict[tuple[str, str, str], list[str]] = {}
    for cause in causes:
        nodes.setdefault((cause.kind, cause.summary, cause.remedy), []).extend([cause.node] if cause.node else [])
    lines = []
    for (kind, summary, remedy), names in nodes.items():
        where = ""
        if names:
            where = f"   {plural('node', len(names))} " + ", ".join(f'"{name}"' for name in names)
        lines += [kind.replace("-", " ") + where, *(f"  {text}" for text in (summary, remedy) if text)]
    return lines


def _sizes(diagnosis: Diagnosis, where: str) -> list[str]:
    if diagnosis.error is None:
        return []
    before = f"Largest error{where} {diagnosis.error:.1e}" if diagnosis.error < float("inf") else "No finite error"
    if diagnosis.is_named and diagnosis.error_after is not None:
        return [f"{before} as stored, {diagnosis.error_after:.1e} read that way."]
    return [f"{before}." if diagnosis.tolerance is None else f"{before}; the tolerance is {diagnosis.tolerance:.1e}."]
