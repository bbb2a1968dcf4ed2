"""What the user hears at once, how they bound the search, and what it gives when nothing fits."""

from itertools import count

import numpy as np
import onnx
import pytest

import conformance
from conformance.attribution import limits
from testing import faults
from testing.cases import Planting, planted
from testing.models import draw_model, onnx_model
from testing.port import run_model

MODEL = draw_model(np.random.default_rng(2), view="Y")


def ported(edit=lambda node: None):
    """With the gates in reverse order."""
    node = MODEL.nodes[0]
    fault = next(faults.gates_read_as(node, faults.GATES[node.op][::-1]))
    port = planted(MODEL, [Planting(fault, [0], None)])
    edit(port.nodes[0])
    return onnx_model(MODEL), MODEL.inputs, run_model(port)


def one_weight_off(node):
    node.weights["W"][0, 0, 0] += 0.05


def test_the_difference_is_printed_before_the_verdict(command, tmp_path):
    model, inputs, outputs = ported()
    onnx.save(model, tmp_path / "model.onnx")
    np.savez(tmp_path / "in.npz", **inputs)
    np.savez(tmp_path / "out.npz", **outputs)
    words = [tmp_path / "model.onnx", "--inputs", tmp_path / "in.npz", "--outputs", tmp_path / "out.npz"]
    first, second, *_ = command("diagnose", *words, "--thorough").text.splitlines()
    assert first.startswith("Looking for the cause of a difference in Y of layer0, step ")
    assert second.startswith("Cause:")
    assert "gate-order." in second


def test_a_sound_model_announces_nothing():
    heard = []
    assert conformance.diagnose(onnx_model(MODEL), MODEL.inputs, run_model(MODEL), on_difference=heard.append).conforms
    assert heard == []


def test_a_search_that_runs_out_of_time_says_so(monkeypatch):
    monkeypatch.setattr(limits, "monotonic", count().__next__)  # a second passes at each look
    diagnosis = conformance.diagnose(*ported(one_weight_off), seconds=0.5).diagnosis
    assert diagnosis.verdict == "unexplained"
    assert diagnosis.first_divergence is not None
    assert "--seconds 0.5 stopped the search" in diagnosis.notes[-1]
    assert not any("Tried each of" in note for note in diagnosis.notes)


def test_a_search_that_ends_in_time_does_not(monkeypatch):
    monkeypatch.setattr(limits, "monotonic", lambda: 0.0)
    result = conformance.diagnose(*ported(), seconds=0.5)
    assert result.verdict == "explained"
    assert "--seconds" not in str(result)


@pytest.mark.parametrize("seconds", [0, -1, float("nan")])
def test_seconds_have_to_be_positive(seconds):
    with pytest.raises(conformance.ConformanceError, match="--seconds has to be more than 0"):
        conformance.diagnose(*ported(), seconds=seconds)


def test_a_change_that_removes_most_of_the_error_is_a_lead_and_not_a_cause():
    result = conformance.diagnose(*ported(one_weight_off))
    assert (result.verdict, result.causes) == ("unexplained", ())
    (lead,) = [note for note in result.diagnosis.notes if note.startswith("Partial match, not the cause")]
    assert lead.count('at "layer0"') == 1
    assert f"gate-order.{faults.GATES[MODEL.nodes[0].op][::-1]}" in lead
