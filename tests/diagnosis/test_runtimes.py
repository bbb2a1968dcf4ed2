"""One model on several runtimes, and the workarounds for their real faults."""

import json
from xml.etree import ElementTree

import numpy as np
import onnx
import onnxruntime
import pytest

import conformance
from conformance.attribution.verdicts import Diagnosis
from conformance.diagnosis.result import DiagnoseResult
from conformance.diagnosis.runtimes.survey import survey
from conformance.errors import InputError, UnavailableError
from conformance.runtimes.base import Target
from testing.one_node import node_model


def run(model, inputs, provider="CPUExecutionProvider"):
    options = onnxruntime.SessionOptions()
    if provider != "CPUExecutionProvider":
        onnxruntime.preload_dlls()
        provider = (provider, {"use_tf32": "0"})
    return onnxruntime.InferenceSession(model.SerializeToString(), options, [provider]).run(None, inputs)


def operators(model):
    return [node.op_type for node in model.graph.node]


def test_each_runtime_has_a_line_a_test_and_a_record(command, tmp_path):
    onnx.save(node_model("GRU", lengths=True)[0], path := tmp_path / "model.onnx")
    junit, report = tmp_path / "junit.xml", tmp_path / "report.json"
    runtimes = ["--runtime", "onnxruntime", "--runtime", "onnx-reference"]
    done = command("diagnose", path, *runtimes, "--junit", junit, "--json", report)
    lines = [line.split()[:3] for line in done.stdout.splitlines() if line.startswith("onnx")]
    assert (done.returncode, lines) == (1, [["onnxruntime", "cpu", "match"], ["onnx-reference", "cpu", "explained"]])
    tests = ElementTree.parse(junit).findall("*/testcase")
    assert {test.get("name"): test.find("failure") is None for test in tests} == {
        "onnxruntime.cpu": True,
        "onnx-reference.cpu": False,
    }
    stored = json.loads(report.read_text())
    assert (stored["verdict"], [row["status"] for row in stored["runtimes"]]) == ("explained", ["match", "explained"])
    assert stored["runtimes"][1]["causes"][0]["change"] == "padding.lengths-ignored"


def test_ignored_lengths_are_masked_around_the_node(tmp_path):
    from onnx.reference import ReferenceEvaluator

    options = {"cell": "LSTM", "direction": "bidirectional", "lengths": True, "dynamic": True}
    model, _ = node_model(**options)
    result = conformance.diagnose(model, runtime="onnx-reference", fix=tmp_path / "fixed.onnx")
    assert "runtimes" not in result.to_json()
    assert (result.verdict, result.conforms) == ("explained", False)
    fixed, inputs = onnx.load(result.fixed), node_model(**options, steps=11, batch=5)[1]
    assert operators(fixed).count("LSTM") == 2
    for got, wanted in zip(ReferenceEvaluator(fixed).run(None, inputs), run(model, inputs), strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-5)


def test_only_the_node_at_fault_is_rewritten(tmp_path):
    sound, clipped = (
        onnx.compose.add_prefix(node_model("GRU", **attributes)[0], prefix)
        for prefix, attributes in (("sound/", {}), ("clipped/", {"clip": 0.5}))
    )
    model = onnx.compose.merge_models(sound, clipped, io_map=[])
    result = conformance.diagnose(model, runtime="onnx-reference", fix=tmp_path / "fixed.onnx")
    fixed = onnx.load(result.fixed)
    assert [node for node in fixed.graph.node if node.op_type == "GRU"] == list(sound.graph.node)
    assert operators(fixed).count("Scan") == 1


def test_a_refused_model_gets_one_that_runs(tmp_path):
    model, inputs = node_model("RNN", layout=1)
    result = conformance.diagnose(model, fix=tmp_path / "fixed.onnx")
    assert not result.conforms
    Y = run(*node_model("RNN"))[0]
    np.testing.assert_allclose(run(onnx.load(result.fixed), inputs)[0], Y.transpose(2, 0, 1, 3), atol=1e-6)


def test_a_refusal_has_one_status_alone_and_among_several(tmp_path, command):
    onnx.save(node_model("RNN", layout=1)[0], tmp_path / "model.onnx")
    for others in ((), ("--runtime", "onnx-reference")):
        done = command("diagnose", "model.onnx", "--runtime", "onnxruntime", *others, "--json", "d.json", cwd=tmp_path)
        assert (done.returncode, "--fix" in done.text) == (1, True)
        assert json.loads((tmp_path / "d.json").read_text())["runtimes"][0]["status"] == "refused"


def test_nothing_is_written_where_no_rewrite_helps(tmp_path):
    model, _ = node_model("RNN", outputs=["Y"], bias=False, steps=2)
    result = conformance.diagnose(model, runtime="tests.faulty_backends:Widened", fix=tmp_path / "fixed.onnx")
    assert result.repair.startswith("Nothing was written: none of")
    assert not list(tmp_path.iterdir())


def test_a_provider_that_was_asked_for_is_never_skipped():
    def diagnose(target):
        if target.provider == "cuda" or target.runtime == "tract":
            raise UnavailableError("not here")
        return DiagnoseResult(Diagnosis("match"))

    targets = [Target("onnxruntime"), Target("onnxruntime", "cuda"), Target("tract")]
    result = survey(targets, diagnose, required=["all"])
    assert (result.conforms, [row.status for row in result.runtimes]) == (True, ["match", "unavailable", "unavailable"])
    for name in ("cuda", "tract"):
        with pytest.raises(UnavailableError):
            survey(targets, diagnose, required=["all", name])


def test_torch_is_no_runtime_for_a_model():
    with pytest.raises(InputError, match="does not run ONNX"):
        conformance.diagnose(node_model("RNN")[0], runtime=["torch"])


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("options", "form"),
    [
        ({"cell": "GRU", "direction": "bidirectional", "lengths": True, "dynamic": True}, "Scan"),
        ({"cell": "LSTM", "fed": ["B"]}, "LSTM"),
        ({"cell": "LSTM", "input_forget": 1}, "LSTM"),
    ],
    ids=["reset-before", "fed-bias", "coupled"],
)
def test_the_workaround_is_right_on_the_gpu_and_stays_there(options, form, tmp_path):
    model, inputs = node_model(**options)
    result = conformance.diagnose(model, provider="cuda", fix=tmp_path / "fixed.onnx")
    assert not result.conforms
    assert result.fixed, str(result)
    fixed = onnx.load(result.fixed)
    assert form in operators(fixed), str(result)
    again = conformance.diagnose(fixed, provider="cuda")
    assert (again.elsewhere, again.causes) == ((), ()), str(again)
    for got, wanted in zip(run(fixed, inputs, "CUDAExecutionProvider"), run(model, inputs), strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-4)
