"""A run as JUnit XML. It holds a failure or an error exactly when the run does not conform."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from conformance.reports import finding_text, summary
from conformance.reports.text import printable
from conformance.suite.results.check_result import CheckResult
from conformance.suite.results.findings import party_of, rerun_command
from conformance.suite.results.report import Report

_TALLIES = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


def render(report: Report) -> str:
    root = Element("testsuites", name="conformance", time=f"{report.seconds:.3f}")
    for runtime, provider in report.counts():
        name = printable(f"{runtime}.{provider}")
        suite = SubElement(root, "testsuite", name=name, timestamp=report.environment["date"][:19])
        properties = SubElement(suite, "properties")
        for key, value in summary.settings(report).items():
            SubElement(properties, "property", name=printable(key), value=printable(value))
        for result in report.results:
            if (result.runtime, result.provider) == (runtime, provider):
                test = SubElement(suite, "testcase", classname=name, name=printable(f"{result.case} [{result.setup}]"))
                _add_outcome(test, result, report)
        if report.partial or (runtime, provider) in report.without_a_pass():
            message = report.interruption if report.partial else "no check passed"
            SubElement(SubElement(suite, "testcase", classname=name, name="the whole run"), "error", message=message)
    for model, reason in report.unusable.items():
        suite = SubElement(root, "testsuite", name=printable(model), timestamp=report.environment["date"][:19])
        SubElement(
            SubElement(suite, "testcase", classname=printable(model), name="golden"), "error", message=printable(reason)
        )
    for element in (root, *root):
        element.attrib |= {tally: str(sum(1 for _ in element.iter(tag))) for tally, tag in _TALLIES.items()}
    del root.attrib["skipped"]  # the schema that Jenkins checks against has it on each suite only
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, encoding="unicode")}\n'


def _add_outcome(test: Element, result: CheckResult, report: Report) -> None:
    """Mark a test as failed, or as skipped if it neither passes nor fails: a fallback must not look like a pass."""
    if result.status == "pass":
        return
    message = printable(f"{finding_text.label(result).capitalize()} ({party_of(result)}): {_gist(result)}")
    if report.is_failure(result):
        tag = "error" if result.status == "crash" else "failure"
        outcome = SubElement(test, tag, message=message, type=result.status)
    else:
        outcome = SubElement(test, "skipped", message=message)
    commands = finding_text.remedies(result, report) | {"Rerun": rerun_command(result, report)}
    outcome.text = printable("\n".join([*finding_text.account(result), *map(": ".join, commands.items())]))


def _gist(result: CheckResult) -> str:
    if result.diagnosis is None:
        return result.message or ""
    causes = dict.fromkeys(cause.summary for cause in result.diagnosis.causes)
    return " ".join(causes) or result.message or f"no cause is named ({result.diagnosis.verdict})"
