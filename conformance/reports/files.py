"""Writing a run in each format that was asked for."""

import importlib
import json
from collections.abc import Mapping
from pathlib import Path

from conformance.errors import InputError
from conformance.files.atomic import write_text
from conformance.suite.results.report import Report


def write_reports(report: Report, paths: Mapping[str, Path | None]) -> None:
    """Write a file for each format in `paths`. One that cannot be written does not cost the others."""
    errors = []
    for kind, path in paths.items():
        try:
            if path:
                write_text(path, _rendered(report, kind))
        except InputError as error:
            errors.append(str(error))
    if errors:
        raise InputError("; ".join(errors))


def _rendered(report: Report, kind: str) -> str:
    if kind == "json":
        return json.dumps(report.to_json(), indent=1, allow_nan=False) + "\n"
    rendered: str = importlib.import_module(f"conformance.reports.{kind}").render(report)  # HTML is slow to import
    return rendered
