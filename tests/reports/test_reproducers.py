import shlex
import subprocess
import sys

import onnx
import pytest

import conformance
from conformance.reports.reproducers import write_reproducers
from conformance.suite.results.findings import findings


def reproduce(folder):
    return subprocess.run([sys.executable, folder / "reproduce.py"], capture_output=True, text=True)


@pytest.mark.parametrize(
    ("backend", "case"), [("SwappedGates", "gru-after-op14-f32"), ("IgnoredMask", "mask-lstm-op14-f32")]
)
def test_a_script_fails_until_the_fault_is_mended(backend, case, tmp_path, monkeypatch, request):
    monkeypatch.setenv("PYTHONPATH", str(request.config.rootpath))
    report = conformance.run(runtimes=[f"tests.faulty_backends:{backend}"], exports=["node"], pattern=case)
    ((_, folder),) = write_reproducers(report, tmp_path)
    onnx.checker.check_model(folder / "model.onnx")
    script, failed = folder / "reproduce.py", reproduce(folder)
    assert (failed.returncode, failed.stdout[:5]) == (1, "WRONG"), failed.stderr
    assert "import conformance" not in script.read_text()
    script.write_text(script.read_text().replace(backend, "Sound"))
    assert reproduce(folder).returncode == 0


def test_a_script_turns_telemetry_off_before_it_imports_onnxruntime(tmp_path):
    report = conformance.run(runtimes=["onnxruntime"], exports=["node"], pattern="lstm-op14-f64", jobs=1)
    ((_, folder),) = write_reproducers(report, tmp_path)
    script = (folder / "reproduce.py").read_text()
    assert script.index('setdefault("ORT_DISABLE_TELEMETRY", "1")') < script.index("import onnxruntime")


def test_the_rerun_commands_of_a_passing_run_pass(command):
    pattern = "lstm-op14-f32 or lstm-op14-f64 or rnn-thresholded-scale2-op14-f32"
    report = conformance.run(runtimes=["onnxruntime"], exports=["node"], pattern=pattern, jobs=1)
    assert report.conforms
    assert [finding.status for finding in findings(report)] == ["mismatch", "unsupported"]
    for finding in findings(report):
        rerun = command(*shlex.split(finding.rerun)[1:])
        assert (rerun.returncode, finding.example.case in rerun.text) == (0, True)
