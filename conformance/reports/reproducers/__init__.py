"""For each finding, a folder to attach to a bug report."""

import json
import re
from pathlib import Path

from conformance.files.atomic import write_bytes
from conformance.reports import finding_text, summary
from conformance.reports.reproducers.bug_report import bug_report
from conformance.reports.reproducers.scripts import SCRIPT as SCRIPT
from conformance.reports.reproducers.scripts import runnable
from conformance.suite.boundaries.asking import smallest_check
from conformance.suite.cases.optional import Exportable
from conformance.suite.check import Check
from conformance.suite.results.check_result import CheckResult
from conformance.suite.results.findings import Finding, findings
from conformance.suite.results.report import Report

_LONGEST_NAME = 90  # characters of a folder's name


def write_reproducers(report: Report, folder: Path) -> list[tuple[Finding, Path]]:
    """Write a folder for each finding. Those that exist already are left alone: a new one gets a number."""
    written = []
    for finding in findings(report):
        stem = folder_name(finding)
        path, number = folder / stem, 1
        while path.exists():
            number += 1
            path = folder / f"{stem}-{number}"
        for name, content in files_of(finding, report).items():
            write_bytes(path / name, content)
        written.append((finding, path))
    return written


def folder_name(finding: Finding) -> str:
    words = f"{finding.party} {finding.status} {finding.subject}".lower()
    return re.sub(r"[^a-z0-9]+", "-", words)[:_LONGEST_NAME].strip("-")


def files_of(finding: Finding, report: Report) -> dict[str, bytes]:
    result, check = _example(finding, report)
    files = runnable(check, finding, report)
    settings = {key: value for key, value in summary.settings(report).items() if not key.startswith("target ")}
    readme = [
        finding_text.heading(finding),
        "",
        *finding_text.in_full(finding, report),
        *map(": ".join, finding_text.remedies(finding.example, report).items()),
        "",
        f"The model and arrays are of the case {check.case.id}, and diagnosis.json is of {result.case}.",
        "",
        f"`python {SCRIPT}` fails while the fault is there.",
        f"With conformance: {finding.rerun}",
        "",
        *(f"{key}: {value}" for key, value in settings.items()),
        "",
    ]
    texts = {
        "README.txt": "\n".join(readme),
        "bug_report.md": bug_report(finding, check, files, report),
        "diagnosis.json": json.dumps(result.to_json(), indent=1),
        "versions.json": json.dumps(report.environment["versions"], indent=1),
    }
    return files | {name: text.encode("utf-8", "backslashreplace") for name, text in texts.items()}


def _example(finding: Finding, report: Report) -> tuple[CheckResult, Check]:
    """Return the smallest case that a boundary found.

    Failing that a forward case, whose script is surest to stand alone.
    """
    checks = {id(result): check for result, check in zip(report.results, report.checks, strict=True)}
    forward = (result for result in finding.results if isinstance(checks[id(result)].case, Exportable))
    result = next(forward, finding.example)
    if finding.boundaries and finding.boundaries[0] in result.boundaries:
        return result, smallest_check(finding.boundaries[0], checks[id(result)])
    return result, checks[id(result)]
