import subprocess
import sys

import onnx
import pytest

import conformance
from conformance.reports.reproducers import write_reproducers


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
