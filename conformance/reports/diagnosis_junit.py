"""A diagnosis as JUnit XML, with a test for each runtime and provider. It fails just when the command does."""

from dataclasses import replace
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from conformance.diagnosis.result import DiagnoseResult, RuntimeResult
from conformance.reports.diagnosis import report
from conformance.reports.diagnosis_account import gist
from conformance.reports.text import printable


def render(result: DiagnoseResult, model: str, name: str) -> str:
    """Return the XML. `name` is that of the one test, where there are not several runtimes."""
    root = Element("testsuites", name="conformance")
    suite = SubElement(root, "testsuite", name=printable(model))
    properties = SubElement(suite, "properties")
    for package, version in result.versions.items():
        SubElement(properties, "property", name=printable(package), value=printable(version))
    rows = {f"{row.runtime}.{row.provider}": row for row in result.runtimes} or {name: RuntimeResult("", "", result)}
    for title, row in rows.items():
        test = SubElement(suite, "testcase", classname=printable(model), name=printable(title))
        text = report(replace(row.result, accepted=result.accepted, accepted_error=result.accepted_error), verbose=True)
        if row.obstacle == "unavailable":
            SubElement(test, "skipped", message=printable(row.message))
        elif result.accepts(row.result.diagnosis):
            SubElement(test, "system-out").text = text
        else:
            SubElement(test, "failure", type=row.status, message=printable(f"{row.status}: {gist(row)}")).text = text
    for element in (root, suite):
        element.attrib |= {"tests": str(len(rows)), "failures": str(len(suite.findall("*/failure"))), "errors": "0"}
    suite.attrib["skipped"] = str(len(suite.findall("*/skipped")))
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, encoding="unicode")}\n'
