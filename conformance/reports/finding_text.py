"""The wording that the views of a run share: what is said of one finding, or one result."""

from dataclasses import replace

from conformance.attribution.verdicts import Diagnosis
from conformance.causes.cause import Cause
from conformance.reports import conditions
from conformance.reports.advice import rule_broken
from conformance.reports.diagnosis import explain
from conformance.suite.results.check_result import CheckResult
from conformance.suite.results.findings import Finding
from conformance.suite.results.report import Report
from conformance.wording import listed, plural

_CASES_NAMED = 3
_MOST_RULES = 3  # for one fault; more describe the catalogue. A runtime may well decline many things in the same words


def label(finding: Finding) -> str:
    return f"known {finding.status}" if finding.known else finding.status


def gist(finding: Finding, report: Report) -> list[str]:
    """Return what happens, and when."""
    return [what_happens(finding), *condition(finding, report)]


def what_happens(finding: Finding) -> str:
    if finding.status == "unsupported" and finding.cause is None:
        return f'It says: "{finding.summary}"'
    return finding.summary


def condition(finding: Finding, report: Report, brief: bool = False) -> list[str]:
    """Return when it happens: by its boundary, which the runtime was asked for, or else by the cases that ran."""
    if finding.example.model:
        causes = finding.example.diagnosis.causes if finding.example.diagnosis else ()
        nodes = dict.fromkeys(f'"{cause.node}"' for cause in causes if cause.node and cause.change == finding.subject)
        return [f"In the {plural('layer', len(nodes))} {listed(list(nodes))}."] if nodes else []
    if finding.boundaries:
        return list(dict.fromkeys(boundary.headline if brief else str(boundary) for boundary in finding.boundaries))
    is_by_design = finding.status in ("unsupported", "fallback")
    if finding.triggers and (is_by_design or len(finding.triggers) <= _MOST_RULES):
        return [conditions.seen_in(finding.triggers)]
    shared = conditions.in_common([report.features[result.case] for result in finding.results])
    if shared and finding.status != "mismatch":  # beside a cause, it would be read as a part of it
        return [f"Seen only in {shared}."]
    cases = sorted({result.case for result in finding.results}, key=lambda case: (len(case), case))
    return [f"Seen in the {plural('case', len(cases))} {listed(cases, _CASES_NAMED)}."]


def smallest_case(finding: Finding) -> str:
    if finding.boundaries:
        return f"{finding.boundaries[0].entry} ({finding.boundaries[0].export or 'native'})"
    return f"{finding.example.case} ({finding.example.setup})"


def in_full(finding: Finding, report: Report, with_workaround: bool = True) -> list[str]:
    sentences = [*gist(finding, report), *_evidence(finding)]
    if finding.boundaries:
        sentences.append(f"Smallest failing case: {smallest_case(finding)}.")
    if finding.known:
        sentences.append(f"Known: {finding.known}")
    if finding.cause and finding.status == "mismatch":
        sentences.append(finding.cause.remedy if finding.example.model else rule_broken(finding.cause))
    if with_workaround and finding.example.workaround:
        sentences.append(f"Workaround: {finding.example.workaround}")
    return [sentence for sentence in sentences if sentence]


def _evidence(finding: Finding) -> list[str]:
    diagnosis = finding.example.diagnosis
    if diagnosis is None or finding.status not in ("mismatch", "variant"):
        return []
    sentences = []
    if diagnosis.is_named and diagnosis.error and diagnosis.error_after is not None:
        sentences.append(f"Largest error {diagnosis.error:.1e} as declared, {diagnosis.error_after:.1e} read that way.")
    if finding.is_ambiguous:
        sets = (" with ".join(dict.fromkeys(c.change for c in causes)) for causes in diagnosis.alternatives[1:])
        sentences.append(f"These fit as well: {'; '.join(sets)}.")
    # A search's notes tell a model's owner what else to save. With a boundary, the runtime has been asked already.
    is_settled = diagnosis.verdict == "explained" or finding.boundaries
    if finding.example.blame == "exporter" or finding.example.model or not is_settled:
        sentences += diagnosis.notes
    return sentences


def account(result: CheckResult) -> list[str]:
    """Return everything about one result."""
    lines = []
    if result.message:
        lines.append(result.message)
    if result.diagnosis:
        lines += explain(result.diagnosis if result.model else for_its_author(result.diagnosis))
    if result.workaround:
        lines.append(f"Workaround: {result.workaround}")
    lines += map(str, result.boundaries)
    lines += result.notes
    if result.known:
        lines.append(f"Known: {result.known}")
    return lines


def for_its_author(diagnosis: Diagnosis) -> Diagnosis:
    """Return the diagnosis with the rule that each cause breaks, in place of the remedy for a model's owner."""

    def advised(causes: tuple[Cause, ...]) -> tuple[Cause, ...]:
        return tuple(replace(cause, remedy=rule_broken(cause)) for cause in causes)

    return replace(
        diagnosis, causes=advised(diagnosis.causes), alternatives=tuple(map(advised, diagnosis.alternatives))
    )
