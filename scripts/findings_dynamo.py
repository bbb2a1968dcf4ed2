"""Runs torch's dynamo exporter on one case of each row of the matrix. That would be too slow for the catalogue."""

import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from conformance.errors import InputError
from conformance.execution.pool import Pool
from conformance.reports.matrix.rows import COMBINED, Row, feature_row
from conformance.runtimes.base import Target
from conformance.suite.cases.seeded import SeededCase
from conformance.suite.catalogue.loading import entry_for, expand, load_catalogue
from conformance.suite.catalogue.locations import locate
from conformance.suite.catalogue.scope import scope_of
from conformance.suite.check import Check
from conformance.suite.collector import Collector
from conformance.suite.goldens.golden_store import file_name
from conformance.suite.results.report import Report

OPSET = 22  # the rows' own cases have one that this exporter does not write
TIMEOUT = 300.0  # it traces a recurrent layer step by step


def one_for_each_row(cases: Sequence[SeededCase]) -> list[SeededCase]:
    """Return an LSTM's case where the row has one. Both of torch's exporters start from the same modules."""
    chosen: dict[Row, SeededCase] = {}
    for case in sorted(cases, key=lambda case: case.features.get("cell") != "lstm"):
        if "torchscript" in case.traits.exports:
            chosen.setdefault(feature_row(case.features), case)
    del chosen[COMBINED]  # the catalogue's own dynamo cases fill it
    return [_at_its_opset(case) for case in chosen.values()]


def _at_its_opset(case: SeededCase) -> SeededCase:
    try:
        return expand(case.definition | {"opset": OPSET, "isolates": case.isolates})[0]
    except InputError:  # its family has a fixed opset
        return case


def run_rows(folder: Path) -> Report:
    models, golden = folder / "rows.toml", folder.absolute() / "golden"
    cases = one_for_each_row(load_catalogue(locate().models))
    models.write_text("".join(f'{entry_for(case)}\nisolates = "{case.isolates}"\n\n' for case in cases))
    words = ["regenerate-golden", "--models", str(models), "--golden", str(golden)]
    subprocess.run([sys.executable, "-m", "conformance", *words], check=True)
    usual, for_doubles = Target("onnxruntime"), Target("onnx-reference")  # the first has no float64 kernels
    checks = [
        Check(case, golden / file_name(case.id), for_doubles if case.dtype == "float64" else usual, "dynamo")
        for case in cases
    ]
    collector = Collector(time.monotonic(), None, scope_of(None, models, golden), (), True, False, None)
    with Pool(None, TIMEOUT) as pool:
        return collector.run(pool, checks, [usual, for_doubles], ())
