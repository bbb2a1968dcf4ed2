import json
import subprocess
import sys

import pytest

import conformance


@pytest.fixture(scope="session")
def models(tmp_path_factory, command):
    folder = tmp_path_factory.mktemp("models")
    (folder / "cases.toml").write_text('[[cases]]\ncell = "lstm"\nclip = [0.0, 0.5]\n')
    assert command("regenerate-golden", "--models", folder, "--golden", folder / "golden").returncode == 0
    return folder


@pytest.mark.parametrize(
    ("runtime", "change"), [("onnx-reference", "clip.ignored"), ("tract", "clip.ignored"), ("openvino", None)]
)
def test_other_real_runtimes(runtime, change, models, command, tmp_path):
    catalogue, files = ["--models", models, "--golden", models / "golden"], ["--json", "r.json", "--reproducers", "all"]
    command("run", "--runtime", runtime, "--export", "node", "-j", 1, *catalogue, *files, cwd=tmp_path)
    plain, clipped = json.loads((tmp_path / "r.json").read_text())["results"]
    assert plain["status"] == "pass"
    if clipped["status"] != "pass":  # a release that mends its clip passes
        assert [cause["change"] for cause in clipped["diagnosis"]["causes"]] == [change]
        (script,) = tmp_path.glob("all/*/reproduce.py")
        done = subprocess.run([sys.executable, script], capture_output=True, text=True)
        assert done.stdout.startswith("WRONG"), done.stderr


def test_bfloat16_from_openvino_is_read_as_such():
    (result,) = conformance.run(runtimes=["openvino"], exports=["node"], pattern="rnn-op22-bf16").results
    assert result.status == "pass"
