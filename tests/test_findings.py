"""The findings page and the faults that `inspect` knows, against the records that they are written from."""

import importlib
from pathlib import Path

import pytest

from conformance.diagnosis.deployed import inspection, known_faults
from conformance.diagnosis.deployed.traits import as_traits
from conformance.graphs.building.build import build
from conformance.suite.catalogue.loading import load_catalogue

ROOT = Path(__file__).parent.parent


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    return importlib.import_module


def test_the_page_and_the_shipped_faults_are_those_of_the_records(script):
    page = script("findings_page")
    records = page.read_records(script("findings").NAMES)
    advice = "run `python scripts/findings.py`"
    assert page.shipped_faults(records) == known_faults.FILE.read_text(), advice
    assert page.page(records) == page.PAGE.read_text(encoding="utf-8"), advice


def test_each_note_is_about_a_recorded_fault(script):
    records = script("findings_page").read_records(script("findings").NAMES)
    recorded = {(entry["party"], entry["name"]) for record in records.values() for entry in record["faults"]}
    for note in script("findings_words").notes():
        parties = note.get("in") or {party for party, _ in recorded}
        for name in [*note["faults"], *filter(None, [note.get("covered_by")])]:
            assert any((party, name) in recorded for party in parties), name


def test_inspect_reads_off_a_model_the_traits_of_its_case(script, monkeypatch):
    conditions, seen = script("findings_conditions"), []
    monkeypatch.setattr(inspection, "hazards_of", lambda traits: seen.append(traits) or [])
    forward = (case for case in load_catalogue(ROOT / "models") if case.family == "forward")
    cases = [case for case in forward if case.isolates and not case.is_large]
    # An initializer that may be overridden counts as stored.
    for case in (case for case in cases if not case.overridable):
        inspection.inspect(build(case.network(case.given())))
        stated = {trait for trait in conditions.traits_of(case.features, "node") if trait[0] in conditions.OF_THE_MODEL}
        assert stated <= seen[-1], case.id
        assert {key for key, _ in seen[-1] - stated} <= {"functions"}, case.id
    assert len(seen) > 100


def test_a_condition_takes_in_no_case_that_was_right(script):
    def case(cell="lstm", **keys):
        return as_traits({"cell": cell, "export": "node", "padded": False, "shapes": "static", "fed": ""} | keys)

    conditions = script("findings_conditions")
    wrong = [case(cell, padded=True, shapes="dynamic") for cell in ("lstm", "rnn")]
    right = [case(padded=True), case(shapes="dynamic"), case(padded=True, shapes="dynamic", fed="W")]
    assert conditions.merged(conditions.conditions_of(wrong, right)) == [
        {"cell": ["lstm", "rnn"], "export": ["node"], "padded": [True], "shapes": ["dynamic"], "fed": [""]}
    ]
    assert conditions.conditions_of(wrong, wrong) == []
