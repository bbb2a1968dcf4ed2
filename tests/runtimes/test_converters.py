"""The runtimes that need a converter, and WebGPU. Each skips where it is not installed."""

import os
import re
import subprocess
import sys
from importlib.util import find_spec

import onnx
import pytest

import conformance
from conformance.errors import UnavailableError
from conformance.graphs.building.build import build
from conformance.graphs.building.exporter_form import in_exporter_form
from conformance.reports.reproducers import SCRIPT, write_reproducers
from conformance.suite.cases.layer import LayerCase
from conformance.suite.results.findings import findings

WITHOUT_US = "import runpy, sys; sys.modules['conformance'] = None; runpy.run_path(sys.argv[1], run_name='__main__')"
needs_ncnn = pytest.mark.skipif(not (find_spec("ncnn") and find_spec("pnnx")), reason="the ncnn extra is not installed")


def run_or_skip(**options):
    try:
        return conformance.run(jobs=1, boundaries=False, **options)
    except UnavailableError as error:
        pytest.skip(str(error))


def model_of(**keys):
    case = LayerCase(**keys)
    return build(case.network(case.given()))


@pytest.mark.parametrize(
    ("runtime", "provider", "case", "cause", "converter"),
    [
        ("ncnn", "cpu", "gru-before", "reset-gate.after", "pnnx"),
        ("litert", "cpu", "rnn", "state.final-initial", None),  # it is right without XNNPACK
        ("litert", "cpu", "lstm-out.yh", "unexplained", "onnx2tf"),
        ("onnxruntime", "webgpu", "lstm-clip0.8-peep", "clip.before-output-peephole", None),
    ],
)
def test_a_fault_is_named_and_its_script_fails_by_itself(tmp_path, runtime, provider, case, cause, converter):
    report = run_or_skip(runtimes=[runtime], providers=[provider], exports=["node"], pattern=f"{case}-op14-f32")
    ((finding, folder),) = write_reproducers(report, tmp_path)
    assert finding.subject == cause
    assert re.findall(r"The fault is in the converter, (\w+)", str(finding.example.diagnosis.notes)) == [
        converter
    ] * bool(converter)
    done = subprocess.run([sys.executable, "-c", WITHOUT_US, folder / SCRIPT], capture_output=True, text=True)
    assert done.returncode == 1
    assert "WRONG in call" in done.stdout, done.stderr


@needs_ncnn
def test_pnnx_is_not_blamed_alone_where_it_read_the_model_rightly():
    report = run_or_skip(runtimes=["ncnn"], exports=["node"], pattern="lstm-nostate-op14-f32")
    (finding,) = findings(report)
    assert finding.subject == "state.final-first-row-only"
    assert "The fault is in ncnn or in the last stage of pnnx" in str(finding.example.diagnosis.notes)


@needs_ncnn
def test_a_projects_file_is_converted_as_it_is(command, tmp_path):
    bare = model_of(cell="gru-after", direction="bidirectional")
    onnx.save(bare, tmp_path / "bare.onnx")
    onnx.save(in_exporter_form(bare), tmp_path / "exported.onnx")
    project = tmp_path / "conformance.toml"
    project.write_text('[models.bare]\nonnx = "bare.onnx"\n[models.exported]\nonnx = "exported.onnx"\n')
    assert command("regenerate-golden", "--project", project).returncode == 0
    report = run_or_skip(runtimes=["ncnn"], project=project)
    assert {(result.model, result.status, result.message) for result in report.results} == {
        ("bare", "unsupported", "pnnx: it leaves GRU unconverted"),
        ("exported", "pass", None),
    }


@pytest.mark.skipif(not find_spec("ai_edge_litert"), reason="the litert extra is not installed")
def test_a_missing_converter_says_how_to_install_it(tmp_path):
    words = [sys.executable, "-m", "conformance", "run", "--runtime", "litert", "-k", "rnn-op14-f32", "--jobs", "1"]
    environment = os.environ | {"CONFORMANCE_ONNX2TF": str(tmp_path / "onnx2tf")}
    done = subprocess.run(words, env=environment, capture_output=True, text=True)
    assert "pip install onnx2tf" in " ".join(done.stderr.split())
    assert "Traceback" not in done.stderr


def test_webgpu_shows_where_each_node_ran():
    report = run_or_skip(providers=["webgpu"], exports=["node"], pattern="lstm-op14-f32 or rnn-op14-f32")
    assert {result.case: (result.status, result.message) for result in report.results} == {
        "lstm-op14-f32": ("pass", None),
        "rnn-op14-f32": ("fallback", "RNN on CPUExecutionProvider"),
    }
