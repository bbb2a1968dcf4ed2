"""A finding as an issue for the runtime's or the exporter's own tracker, in Markdown."""

from collections.abc import Mapping

import onnx

from conformance.exporters.registry import maker_of
from conformance.graphs.nodes import RECURRENT_OPERATORS
from conformance.graphs.state_operators import FORMS
from conformance.graphs.walking import all_nodes
from conformance.reports import finding_text
from conformance.reports.markdown import fenced, text
from conformance.reports.matrix.states import companions_of, version_of
from conformance.reports.reproducers.scripts import SCRIPT
from conformance.suite.check import Check
from conformance.suite.results.findings import Finding
from conformance.suite.results.report import Report

_HEADLINES = {
    "mismatch": "Wrong results, with no error",
    "variant": "Results that differ where the specification is silent",
    "crash": "A crash on a valid model",
    "fallback": "Recurrent work runs on another provider",
    "unsupported": "A valid model is refused",
}
_MOST_NODES = 3


def bug_report(finding: Finding, check: Check, files: Mapping[str, bytes], report: Report) -> str:
    environment, target = report.environment, check.target
    title = _HEADLINES[finding.status]
    if finding.cause:
        title = finding.cause.summary.removesuffix(".")
    lines = [f"# {text(f'{finding.party}: {title}')}", "", "## What happens", ""]
    lines.append(text(" ".join([f"{_HEADLINES[finding.status]}.", *finding_text.gist(finding, report)])))
    if finding.status == "mismatch":
        rule = finding_text.advice_for(finding.example, finding.cause) if finding.cause else ""
        yardstick = "expected.npz has the outputs in float64, and limits.npz what rounding can explain."
        lines += ["", "## What is expected", "", text(f"{rule} {yardstick}")]
    lines += ["", "## To reproduce", "", "With the attached folder:", "", *fenced(f"python {SCRIPT}")]
    if "model.onnx" in files:
        lines += ["", *_model_in_brief(onnx.load_from_string(files["model.onnx"]))]
    versions = {target.runtime: version_of(report, target.runtime, target.provider) or "of unknown version"}
    for name in filter(None, (maker_of(check.export), "onnx", "numpy")):
        versions.setdefault(name, environment["versions"].get(name, ""))
    facts = [f"{name} {version}" for name, version in versions.items()]
    facts += companions_of(report, target.runtime, target.provider)
    facts += [f"Python {environment['python']}", environment["platform"]]
    if environment["gpus"] and target.provider != "cpu":
        facts += [*environment["gpus"], f"driver {environment['driver']}"]
    return "\n".join([*lines, "", "## Environment", "", text(", ".join(facts)), ""])


def _model_in_brief(model: onnx.ModelProto) -> list[str]:
    opset = next((entry.version for entry in model.opset_import if entry.domain == ""), None)
    lines = [f"opset {opset}", *(onnx.helper.printable_value_info(value) for value in model.graph.input)]
    nodes = [node for node in all_nodes(model.graph) if node.op_type in (*RECURRENT_OPERATORS, *FORMS)]
    lines += [str(onnx.helper.printable_node(node)) for node in nodes[:_MOST_NODES]]
    return [f"    {line}" for line in lines]
