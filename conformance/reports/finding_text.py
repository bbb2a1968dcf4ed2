"""The wording that the views of a run share: what is said of one finding, or one result."""

import shlex
from functools import partial
from math import isfinite

from conformance.causes.cause import Cause
from conformance.reports import conditions
from conformance.reports.advice import rule_broken
from conformance.reports.diagnosis import explain
from conformance.runtimes.kernel import is_kernel
from conformance.suite import converter_blame
from conformance.suite.conditions.condition import Condition
from conformance.suite.results.check_result import WRONG, CheckResult
from conformance.suite.results.findings import Finding
from conformance.suite.results.report import Report, checks
from conformance.wording import listed, plural

_CASES_NAMED = 3
_MOST_RULES = 3  # for one fault; more describe the catalogue. A runtime may well decline many things in the same words
_FIRST_WORDS, _LAST_WORDS = 10, 26  # of a runtime's message, in brief; the reason tends to come last
LABELS = {
    "mismatch": "wrong results",
    "crash": "crash",
    "variant": "allowed difference",
    "fallback": "ran on another provider",
    "unsupported": "not supported",
}


def label(found: Finding | CheckResult) -> str:
    if found.known and found.status in WRONG:
        return "known bug" if found.status == "mismatch" else "known crash"
    return f"{LABELS[found.status]} (known)" if found.known else LABELS[found.status]


def heading(finding: Finding) -> str:
    """Return what kind of finding it is, whose, in how many checks, and the id of its cause."""
    known = 0 if finding.known else sum(result.known is not None for result in finding.results)
    count = checks(len(finding.results) - known) + (f", and {known:,} more where it is known" if known else "")
    cause = f" [{finding.subject}]" if finding.cause else ""
    return f"{label(finding).capitalize()}: {finding.party}, {count}{cause}"


def gist(finding: Finding, report: Report) -> list[str]:
    """Return what happens, and when."""
    return [finding.summary, *condition(finding, report)]


def shortened(message: str) -> str:
    """Return a long message without its middle, cut between words."""
    words = message.split()
    if len(words) <= _FIRST_WORDS + _LAST_WORDS + 1:
        return message
    return " ".join([*words[:_FIRST_WORDS], "...", *words[-_LAST_WORDS:]])


def condition(finding: Finding, report: Report, brief: bool = False) -> list[str]:
    """Return when it happens: by its boundary, which the runtime was asked for, or else by the cases that ran."""
    if finding.example.model:
        causes = finding.example.diagnosis.causes if finding.example.diagnosis else ()
        nodes = dict.fromkeys(f'"{cause.node}"' for cause in causes if cause.node and cause.change == finding.subject)
        unsaid = [node for node in nodes if node not in finding.summary]  # a cause in a stored tensor names it
        return [f"In the {plural('layer', len(unsaid))} {listed(unsaid)}."] if unsaid else []
    if finding.tail:
        cells = sorted({report.features[result.case]["cell"] for result in finding.results})
        return [conditions.seen_in([(Condition("cell", tuple(cells)),)])]
    if finding.boundaries:
        bounds = dict.fromkeys(boundary.headline if brief else str(boundary) for boundary in finding.boundaries)
        return [*bounds, *_outside_its_boundaries(finding)]
    is_by_design = finding.status in ("unsupported", "fallback")
    if finding.triggers and (is_by_design or len(finding.triggers) <= _MOST_RULES):
        return [conditions.seen_in(finding.triggers)]
    shared = conditions.in_common([report.features[result.case] for result in finding.results])
    if shared and finding.status != "mismatch":  # beside a cause, it would be read as a part of it
        return [f"Seen only in {shared}."]
    cases = sorted({result.case for result in finding.results}, key=lambda case: (len(case), case))
    return [f"Seen in the {plural('case', len(cases))} {listed(cases, _CASES_NAMED)}."]


def _outside_its_boundaries(finding: Finding) -> list[str]:
    """Return a sentence on the cases with this cause that the few boundaries which were asked for leave out."""
    exports = {boundary.export for boundary in finding.boundaries}
    outside = (r for r in finding.results if r.fails and r.export in exports and not r.boundaries)
    cases = sorted({result.case for result in outside}, key=lambda case: (len(case), case)) if finding.cause else []
    return [f"Also seen in the {plural('case', len(cases))} {listed(cases, _CASES_NAMED)}."] if cases else []


def smallest_case(finding: Finding) -> str:
    if finding.boundaries:
        return f"{finding.boundaries[0].entry} (export: {finding.boundaries[0].export or 'native'})"
    return f"{finding.example.case} (export: {finding.example.setup})"


def in_brief(finding: Finding, report: Report) -> list[str]:
    """Return what is wrong, what it affects and what would be right."""
    what = shortened(finding.summary) if finding.status in ("unsupported", "crash") else finding.summary
    sentences = [what, *_caveats(finding), *condition(finding, report, brief=True), _advice(finding)]
    if finding.known:
        sentences.append(f"Known: {finding.known}")
    return list(dict.fromkeys(filter(None, sentences)))


def in_full(finding: Finding, report: Report) -> list[str]:
    sentences = [finding.summary, *_caveats(finding), *condition(finding, report), *_errors(finding)]
    if finding.boundaries:
        sentences.append(f"Smallest failing case: {smallest_case(finding)}.")
    sentences += [_advice(finding), *(f"Known: {reason}" for reason in _reasons(finding))]
    return list(dict.fromkeys(filter(None, sentences)))


def remedies(result: CheckResult, report: Report) -> dict[str, str]:
    """Return the commands that put a model of a project right, by their purpose."""
    if result.blame == "module":
        places = ("--project",) if "--catalogue" in report.flags else ("--project", "--golden")
        flags = [word for option in report.options if option[0] in places for word in option]
        words = ["conformance", "regenerate-golden", *flags, "-k", str(result.model)]
        return {"If the change is meant, run": shlex.join(words)}
    return {"Workaround": result.workaround} if result.workaround else {}


def _advice(finding: Finding) -> str:
    if finding.tail:
        return "Look for a loop over that size which takes several elements at a time, and drops or overruns the rest."
    if finding.cause is None or finding.status != "mismatch":
        return ""
    return finding.cause.remedy if finding.example.model else advice_for(finding.example, finding.cause)


def advice_for(result: CheckResult, cause: Cause) -> str:
    """Return the rule that a runtime breaks, or what to change in a kernel, whose weights need not be ONNX's."""
    return cause.remedy_for_code if is_kernel(result.runtime) else rule_broken(cause)


def _reasons(finding: Finding) -> list[str]:
    """Return why its results are known, each reason once. A result that two entries excuse has both in one text."""
    reasons: list[str] = []
    for text in sorted({result.known for result in finding.results if result.known}, key=lambda one: (len(one), one)):
        for said in reasons:
            text = text.removeprefix(f"{said} ").removesuffix(f" {said}")
        if text not in reasons:
            reasons.append(text)
    return reasons


def _errors(finding: Finding) -> list[str]:
    diagnosis = finding.example.diagnosis
    if diagnosis is None or not diagnosis.error or not isfinite(diagnosis.error):
        return []
    sentences = [f"The error is {diagnosis.error:.2g}."]
    if diagnosis.is_named and diagnosis.error_after is not None:
        sentences.append(f"With this simulated it falls to {diagnosis.error_after:.2g}.")
    return [" ".join(sentences)]


def _caveats(finding: Finding) -> list[str]:
    """Return the other causes that fit, and the notes that say whose fault it is or why no cause is named."""
    diagnosis = finding.example.diagnosis
    if diagnosis is None or finding.tail or finding.status not in ("mismatch", "variant"):
        return []

    def name_of(cause: Cause) -> str:
        return f'{cause.change} at "{cause.node}"' if cause.change == finding.subject and cause.node else cause.change

    sentences = []
    if finding.is_ambiguous:
        sets = (" with ".join(dict.fromkeys(map(name_of, causes))) for causes in diagnosis.alternatives[1:])
        sentences.append(f"That is not certain, as these causes fit as well: {'; '.join(sets)}.")
    # A search's notes tell a model's owner what else to save. With a boundary, the runtime has been asked already.
    is_settled = diagnosis.verdict == "explained" or finding.boundaries
    if finding.example.blame == "exporter" or finding.example.model or not is_settled:
        sentences += diagnosis.notes
    else:
        sentences += [note for note in diagnosis.notes if note.startswith(converter_blame.OPENING)]
    return sentences


def account(result: CheckResult) -> list[str]:
    """Return everything about one result."""
    lines = []
    if result.message:
        lines.append(result.message)
    if result.diagnosis:
        advised = result.diagnosis.with_remedies(partial(advice_for, result))
        lines += explain(result.diagnosis if result.model else advised)
    lines += map(str, result.boundaries)
    lines += result.notes
    if result.known:
        lines.append(f"Known: {result.known}")
    return lines
