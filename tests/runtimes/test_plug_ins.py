import sys

import pytest

import conformance
from conformance.errors import InputError
from conformance.runtimes.ort_builds import clash, cuda_advice, installed_builds

REWRITER = "tests.runtimes.plug_ins:Rewritten"


def test_a_rewriter_inherits_its_hosts_deviations_and_answers_for_its_own_faults():
    pattern = "rnn-thresholded-scale2-op14-f32 or rnn-clip0.8-op14-f32 or rnn-op14-f32"
    report = conformance.run(runtimes=[REWRITER], exports=["node"], pattern=pattern, provider_options={"drop": "clip"})
    results = {result.case: result for result in report.results}
    assert results["rnn-op14-f32"].status == "pass"
    assert "ThresholdedRelu" in results["rnn-thresholded-scale2-op14-f32"].known
    assert [result.case for result in report.results if result.fails] == ["rnn-clip0.8-op14-f32"]
    (target,) = report.environment["targets"]
    assert (target["version"], target["option drop"]) == ("0.3", "clip")


def test_options_are_refused_where_nothing_takes_them():
    with pytest.raises(InputError, match="--provider-option is only for"):
        conformance.run(runtimes=["onnx-reference"], provider_options={"drop": "clip"})


def test_two_builds_of_onnxruntime_in_one_folder_are_told(tmp_path, monkeypatch):
    assert len(installed_builds()) == 1
    assert clash(installed_builds()) is None
    (tmp_path / "onnxruntime").mkdir()
    (tmp_path / "onnxruntime" / "__init__.py").touch()
    owners = {"onnxruntime": "onnxruntime", "onnxruntime-gpu": "onnxruntime", "onnxruntime-genai": "onnxruntime_genai"}
    for name, package in owners.items():
        folder = tmp_path / f"{name.replace('-', '_')}-1.30.0.dist-info"
        folder.mkdir()
        (folder / "METADATA").write_text(f"Name: {name}\nVersion: 1.30.0\n")
        (folder / "RECORD").write_text(f"{package}/__init__.py,,\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "onnxruntime", raising=False)
    assert "onnxruntime 1.30.0 and onnxruntime-gpu 1.30.0 are installed" in clash(installed_builds())


def test_advice_on_cuda_libraries_names_the_versions_and_the_command():
    advice = cuda_advice("1.32.0", "13.0")
    assert "CUDA 13.0" in advice
    assert "pip install 'onnxruntime-gpu[cuda,cudnn]==1.32.0'" in advice
