"""A case that offers nothing but `Case` itself, as a user's own model would, gets goldens, causes and reports."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx
import pytest

from conformance.errors import InputError
from conformance.graphs.building.build import build
from conformance.reference.tolerance import PRECISIONS
from conformance.reports import html, terminal
from conformance.runtimes.base import Target
from conformance.suite.cases.base import Case, Traits, outputs_on
from conformance.suite.cases.layer import LayerCase
from conformance.suite.catalogue.locations import Locations
from conformance.suite.collector import Collector
from conformance.suite.goldens.golden_store import checksum
from conformance.suite.goldens.regenerate import regenerate
from conformance.suite.plan import checks_for
from tests.suite.in_process import NoPool

GRU = LayerCase(cell="gru-after", initial="none")  # only to read the arrays as a layer


@dataclass(frozen=True)
class FromFiles(Case):
    folder: Path
    id = "mine"
    traits = Traits("float32", ("node",))

    @property
    def digest(self):
        return checksum((self.folder / "numbers.npz").read_bytes())

    @property
    def features(self):
        return {"family": "from files"}

    def given(self):
        return dict(np.load(self.folder / "numbers.npz"))

    def models(self, golden):
        return {"": (self.folder / "model.onnx").read_bytes()}

    def calls(self, golden, sessions):
        return sessions.load().run({"X": golden.given["X"]})

    def program(self, given):
        return GRU.network(given).run(GRU.read_feed(given))

    def second_opinions(self, golden):
        yield "onnxruntime", outputs_on(self, "onnxruntime", "node", golden), PRECISIONS["float32"]


def save(folder, given):
    np.savez(folder / "numbers.npz", **given)
    onnx.save(build(GRU.network(given)), folder / "model.onnx")


def test_it_is_stored_run_diagnosed_reported_and_found_stale(tmp_path):
    case, locations = FromFiles(tmp_path), Locations(tmp_path, tmp_path / "golden")
    save(tmp_path, GRU.given())
    assert regenerate([case], [case], locations, jobs=1).changed == {"mine": "missing"}

    def run():
        targets = [Target("onnxruntime"), Target("tests.faulty_backends:SwappedGates")]
        checks = checks_for([case], targets, ["node"], locations.golden)
        return Collector(0.0, None, locations, [], True, False, None).run(NoPool(), checks, targets, [])

    report = run()
    assert [(result.status, result.subjects) for result in report.results] == [
        ("pass", ("",)),
        ("mismatch", ("gate-order.rzn",)),
    ]
    assert "gate-order.rzn" in terminal.render(report)
    assert 'download="' in html.render(report)

    save(tmp_path, replace(GRU, seed=1).given())
    with pytest.raises(InputError, match="the golden for mine is stale"):
        run()
