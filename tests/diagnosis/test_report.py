"""What a diagnosis says in the terminal and on its page."""

from dataclasses import replace

import pytest

from conformance.attribution import doubts
from conformance.attribution.decide import decide
from conformance.attribution.evidence import Evidence
from conformance.attribution.notes import Detail
from conformance.causes import quantisation
from conformance.causes.change import Change, either
from conformance.diagnosis.result import DiagnoseResult, RuntimeResult
from conformance.reports.diagnosis import report
from conformance.reports.diagnosis_page import render_diagnosis

CHANGE = Change("clip", "ignored", (), "It is not clipped.", either("Clip it", "remove the clip"), nodes=("<b>\x1b",))
EXPLAINED = DiagnoseResult(decide(Evidence(explanations=((CHANGE,),), error=0.96, error_after=2.4e-7)))


def test_details_wait_for_verbose_and_doubts_do_not():
    found = Evidence(agrees=True, notes=("Tanh is assumed.", Detail("Tried 5.")), doubts=(doubts.ONE_CALL,))
    result = DiagnoseResult(decide(found))
    brief = report(result)
    assert [words in brief for words in (doubts.ONE_CALL.words, "Tanh is assumed.", "Tried 5.")] == [True, True, False]
    assert brief.splitlines()[-1].startswith("Verdict: inconclusive. ")
    assert "Tried 5." in report(result, verbose=True)
    assert "Tried 5." in render_diagnosis(result, "model.onnx")
    assert "Tried 5." in result.to_json()["notes"]


@pytest.mark.parametrize(
    ("side", "whose", "remedy"),
    [
        ({}, "The code that gave the outputs", CHANGE.remedy),
        ({"runtime": "tract"}, "tract:", "Clip it."),
        ({"is_against_source": True}, "The export,", "Remove the clip."),
    ],
)
def test_the_blame_and_the_remedy_suit_the_comparison(side, whose, remedy):
    said = dict(map(str.strip, line.split(":", 1)) for line in report(replace(EXPLAINED, **side)).splitlines() if line)
    assert said["Whose fault"].startswith(whose)
    assert said["Fix"] == remedy


def test_a_runtime_is_not_blamed_for_a_wrong_scale():
    diagnosis = decide(Evidence(explanations=((quantisation.WRONG_SCALE,),)))
    assert "Whose fault: The model:" in report(DiagnoseResult(diagnosis, runtime="tract"))


def test_several_runtimes_are_counted_without_those_that_are_missing():
    right = DiagnoseResult(decide(Evidence(agrees=True, notes=("One row.",))))
    rows = [RuntimeResult("a", "cpu", right), RuntimeResult("b", "cpu", EXPLAINED)]
    rows.append(RuntimeResult("c", "cpu", EXPLAINED, "unavailable", "not installed"))
    said = report(replace(EXPLAINED, runtimes=tuple(rows)))
    assert "passes on 1 of the 2 tried. 1 more could not be tried" in said
    assert "One row." in said


def test_a_name_stays_text():
    page = render_diagnosis(EXPLAINED, "<i>.onnx", ["Add `<u>`."])
    assert not any(text in page for text in ("<b>", "<i>", "<u>", "\x1b"))
    assert "<code>&lt;u&gt;</code>" in page
    assert "\x1b" not in report(EXPLAINED)
