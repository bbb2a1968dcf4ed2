import subprocess
import sys

import pytest

import conformance
from conformance.reports.reproducers import write_reproducers


@pytest.mark.parametrize(
    ("runtime", "change"), [("onnx-reference", "clip.ignored"), ("tract", "clip.ignored"), ("openvino", None)]
)
def test_other_real_runtimes(runtime, change, tmp_path, command):
    (tmp_path / "cases.toml").write_text('[[cases]]\ncell = "lstm"\nclip = [0.0, 0.5]\n')
    assert command("regenerate-golden", "--models", tmp_path, "--golden", tmp_path / "golden").returncode == 0
    report = conformance.run(runtimes=[runtime], exports=["node"], models=tmp_path, golden=tmp_path / "golden")
    plain, clipped = report.results
    assert plain.status == "pass"
    # A release that mends its clip passes.
    assert clipped.status == "pass" or [cause.change for cause in clipped.diagnosis.causes] == [change]
    for _, folder in write_reproducers(report, tmp_path / "reproducers"):
        done = subprocess.run([sys.executable, folder / "reproduce.py"], capture_output=True, text=True)
        assert done.stdout.startswith("WRONG"), done.stderr


def test_bfloat16_from_openvino_is_read_as_such():
    (result,) = conformance.run(runtimes=["openvino"], exports=["node"], pattern="rnn-op22-bf16").results
    assert result.status == "pass"
