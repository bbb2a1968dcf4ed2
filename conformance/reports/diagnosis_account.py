"""What a diagnosis tells its reader, in parts that the terminal and the page each lay out."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import isfinite

from conformance.attribution.notes import Advice, Detail, Reason
from conformance.attribution.verdicts import Diagnosis
from conformance.causes import quantisation
from conformance.causes.cause import Cause
from conformance.diagnosis.result import DiagnoseResult, RuntimeResult
from conformance.wording import plural

_VERDICTS = {
    "outputs": {
        "match": "The outputs are right, within rounding.",
        "precision": "The outputs differ only by coarser arithmetic.",
        "inconclusive": "These data cannot show whether the outputs are right.",
        "ambiguous": "The outputs differ, and these data fit more than one cause.",
        "explained": "The outputs differ, and the cause is found.",
        "unexplained": "The outputs differ, and no known mistake explains it.",
    },
    "weights": {
        "match": "The model's weights are the source's, within rounding.",
        "precision": "The model's weights differ from the source's only by coarser rounding.",
        "inconclusive": "The weights alone cannot show whether the model is the same as its source.",
        "ambiguous": "The model differs from its source, and more than one cause fits.",
        "explained": "The model differs from its source, and the cause is found.",
        "unexplained": "The model differs from its source, and no known mistake explains it.",
    },
}


@dataclass(frozen=True)
class Fault:
    """One cause, at all the nodes that have it."""

    name: str
    summary: str
    remedy: str
    nodes: list[str] = field(default_factory=list)

    @property
    def place(self) -> str:
        names = ", ".join(f'"{node}"' for node in self.nodes)
        return names and f"{plural('node', len(self.nodes))} {names}"


@dataclass(frozen=True)
class Account:
    """A diagnosis in words, in the order in which it is read."""

    explanations: list[list[Fault]]  # several if the verdict is ambiguous, the likeliest first
    facts: list[tuple[str, str]]  # each with its label
    reasons: list[str]
    notes: list[str]
    advice: list[str]
    details: list[str]


def account_of(result: DiagnoseResult) -> Account:
    """Return the account of one comparison. With several runtimes, each row has its own."""
    diagnosis = result.diagnosis
    sets = diagnosis.alternatives or ([diagnosis.causes] if diagnosis.causes else [])
    facts = [
        ("Whose fault", _whose(result)),
        ("First wrong", f"{diagnosis.first_divergence}." if diagnosis.first_divergence else ""),
        ("Size", _size(diagnosis, " on a made-up input" if result.compared == "weights" else "")),
    ]
    return Account(
        explanations=[_faults(causes, result) for causes in sets],
        facts=[(label, text) for label, text in facts if text],
        reasons=[note for note in diagnosis.notes if isinstance(note, Reason)],
        notes=[note for note in diagnosis.notes if not isinstance(note, Reason | Advice | Detail)],
        advice=[note for note in diagnosis.notes if isinstance(note, Advice)],
        details=[note for note in diagnosis.notes if isinstance(note, Detail)],
    )


def conclusion(result: DiagnoseResult) -> str:
    """Return the verdict in a sentence, and whether the user's own limits let it pass."""
    words = _VERDICTS[result.compared][result.verdict]
    if result.runtime:
        words = f"On {result.runtime}, {words[0].lower()}{words[1:]}"
    if result.runtimes:
        tried = [row for row in result.runtimes if row.obstacle != "unavailable"]
        passed = sum(result.accepts(row.result.diagnosis) for row in tried)
        words = f"The model passes on {passed} of the {len(tried)} tried."
        if len(tried) < len(result.runtimes):
            words += f" {len(result.runtimes) - len(tried)} more could not be tried here."
    if result.verdict in result.accepted:
        return words if result.verdict == "match" else f"{words} Accepted, with --accept precision."
    if result.accepted_error is not None:
        return f"{words} {_by_tolerance(result, result.accepted_error)}"
    return f"{words} To let that pass, add --accept precision." if result.verdict == "precision" else words


def gist(row: RuntimeResult) -> str:
    """Return what happened on one of several runtimes, in a sentence or so."""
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
        return f"The largest error is {diagnosis.error:.2g}."
    return " ".join(diagnosis.notes)


def _faults(causes: Sequence[Cause], result: DiagnoseResult) -> list[Fault]:
    faults: dict[tuple[str, str], Fault] = {}
    for cause in causes:
        remedy = cause.remedy
        if result.runtime:
            remedy = cause.remedy_for_code
        elif result.is_against_source:
            remedy = cause.remedy_for_model
        fault = faults.setdefault((cause.summary, remedy), Fault(cause.change, cause.summary, remedy))
        if cause.node:
            fault.nodes.append(cause.node)
    return list(faults.values())


def _whose(result: DiagnoseResult) -> str:
    """Return whose fault the named causes are, as far as this kind of comparison shows it."""
    causes = [cause for causes in result.diagnosis.alternatives or [result.causes] for cause in causes]
    if not causes:
        return ""
    of_quantising = [cause.change in quantisation.NAMES for cause in causes]
    if any(of_quantising):
        return "The model: it was quantised wrongly." if all(of_quantising) else ""
    if all(cause.allowed for cause in causes):
        return "Neither side: ONNX's specification leaves this open."
    if result.runtime:
        return f"{result.runtime}: it does not compute this model as ONNX specifies."
    if result.is_against_source:
        return "The export, if the source is right. The cause says how the source differs from the ONNX model."
    return "The code that gave the outputs, if the model is right."


def _size(diagnosis: Diagnosis, where: str) -> str:
    if diagnosis.error is None:
        return ""
    error = f"The largest error{where} is {diagnosis.error:.2g}"
    if not isfinite(diagnosis.error):
        error = "The outputs differ in shape, or in where they are NaN or infinite"
    if diagnosis.is_named and diagnosis.error_after is not None:
        which = "cause 1" if diagnosis.alternatives else "this"
        return f"{error}. With {which} simulated, the error is {diagnosis.error_after:.2g}."
    return f"{error}." if diagnosis.tolerance is None else f"{error}; the tolerance is {diagnosis.tolerance:.2g}."


def _by_tolerance(result: DiagnoseResult, accepted_error: float) -> str:
    option, diagnosis = f"--tolerance {accepted_error:g}", result.diagnosis
    if result.conforms:
        return f"Accepted: the largest error is within {option}."
    if diagnosis.is_named:
        return f"Not accepted: {option} is only for a difference whose cause is unknown."
    if diagnosis.error is not None and diagnosis.error > accepted_error:
        return f"Not accepted: the largest error is above {option}."
    return f"Not accepted: {option} limits the size of the error, and more than its size is in doubt."
