"""`run --write-known`: an entry for each finding that fails the run, as narrow as the run can make it."""

import json
import re
from pathlib import Path
from typing import Any

from conformance.exporters.registry import maker_of
from conformance.files.toml_files import add_lines
from conformance.runtimes.registry import name_and_release
from conformance.suite.results.check_result import CheckResult
from conformance.suite.results.report import Report

NO_REASON = "No reason has been given yet."
_RELEASE = re.compile(r"\d+(\.\d+)*")  # without a build's own additions


def write_known(report: Report, path: Path) -> int:
    """Add the entries at the end of the file, which may be new, and return how many they are."""
    groups: dict[str, list[CheckResult]] = {}
    for result in report.results:
        if result.fails:
            groups.setdefault(json.dumps(_keys(result, report)), []).append(result)
    lines = []
    for keys, results in groups.items():
        table = json.loads(keys) | {"export": sorted({result.export or "native" for result in results})}
        lines += ["", "[[deviation]]", *(f"{key} = {_written(value)}" for key, value in table.items())]
        if not results[0].model:
            lines.append(f"when = {{ case = {_written(sorted({result.case for result in results}))} }}")
        lines.append(f"reason = {_written(NO_REASON)}")
    if lines:
        add_lines(path, lines[1:])
    return len(groups)


def _keys(result: CheckResult, report: Report) -> dict[str, Any]:
    maker = maker_of(result.export) if result.blame == "exporter" else ""
    keys: dict[str, Any] = {"model": result.model} if result.model else {}
    keys["runtime"] = maker or name_and_release(result.runtime)[0]
    version = report.environment["versions"].get(maker or result.runtime, "")
    if found := _RELEASE.match(version):
        keys["versions"] = f"=={found[0]}"
    if not maker:
        keys["provider"] = result.provider
    keys["status"] = result.status
    if result.diagnosis:
        keys["change"] = list(result.subjects)
    return keys


def _written(value: Any) -> str:
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    return json.dumps(value, ensure_ascii=False)
