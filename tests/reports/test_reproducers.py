import shlex
import subprocess
import sys

import onnx
import pytest

import conformance
from conformance.suite.results.findings import findings


@pytest.fixture
def reproducer(command, tmp_path):
    def folder_for(runtime, pattern):
        command("run", "--runtime", runtime, "--export", "node", "-k", pattern, "-j", 1, "--reproducers", tmp_path)
        (script,) = tmp_path.glob("*/reproduce.py")
        return script.parent

    return folder_for


def reproduce(folder):
    return subprocess.run([sys.executable, folder / "reproduce.py"], capture_output=True, text=True)


@pytest.mark.parametrize(
    ("backend", "case"), [("SwappedGates", "gru-after-op14-f32"), ("IgnoredMask", "mask-lstm-op14-f32")]
)
def test_a_script_fails_until_the_fault_is_mended(backend, case, reproducer, monkeypatch, request):
    monkeypatch.setenv("PYTHONPATH", str(request.config.rootpath))
    folder = reproducer(f"tests.faulty_backends:{backend}", case)
    onnx.checker.check_model(folder / "model.onnx")
    script, failed = folder / "reproduce.py", reproduce(folder)
    assert (failed.returncode, failed.stdout[:5]) == (1, "WRONG"), failed.stderr
    assert "import conformance" not in script.read_text()
    script.write_text(script.read_text().replace(backend, "Sound"))
    assert reproduce(folder).returncode == 0


def test_a_script_turns_telemetry_off_before_it_imports_onnxruntime(reproducer):
    folder = reproducer("onnxruntime", "lstm-op14-f64")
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
