"""Read-only installs, full disks, kills and awkward names."""

import ctypes
import json
import os
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from testing.cases import Planting, planted
from testing.faults import gates_read_as
from testing.models import draw_model, onnx_model
from testing.port import run_model

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's limits and capabilities")
ONE_CASE = ["run", "--runtime", "onnxruntime", "--export", "node", "-k", "lstm-op14-f32"]


@pytest.fixture
def diagnosis(tmp_path):
    """The command for a port whose gates are swapped."""
    (folder := tmp_path / "modèle d'été 1").mkdir()
    model = draw_model(np.random.default_rng(2), view="all")
    port = planted(model, [Planting(next(gates_read_as(model.nodes[0], "rzn")), [0], None)])
    onnx.save(onnx_model(model), folder / "model.onnx")
    np.savez(folder / "in.npz", **model.inputs)
    np.savez(folder / "out.npz", **run_model(port))
    return ["diagnose", folder / "model.onnx", "--inputs", folder / "in.npz", "--outputs", folder / "out.npz"]


def obey_permissions():
    """Root ignores them, unless it drops CAP_DAC_OVERRIDE."""
    ctypes.CDLL(None).prctl(24, 1)


def test_a_read_only_install_and_home_are_enough(process, diagnosis, tmp_path, request):
    root, installed = request.config.rootpath, tmp_path / "site-packages à lire"
    shutil.copytree(root / "conformance", package := installed / "conformance")
    for folder in ("models", "golden"):
        shutil.copytree(root / folder, package / "_data" / folder)
    subprocess.run(["chmod", "-R", "a-w", installed], check=True)
    if not subprocess.run(["touch", package / "x"], preexec_fn=obey_permissions, capture_output=True).returncode:
        pytest.skip("this user can write anywhere")
    env = {"PYTHONPATH": str(installed), "HOME": str(installed), "CONFORMANCE_CACHE": "", "XDG_CACHE_HOME": ""}
    options = {"cwd": installed, "env": env, "preexec_fn": obey_permissions}
    done = process(*ONE_CASE, "--verbose", **options)
    assert (done.returncode, str(package) in done.stdout) == (0, True), done.text
    assert "gate-order" in process(*diagnosis, **options).stdout
    done = process(*ONE_CASE, "--json", "report.json", **options)
    assert (done.returncode, "cannot write report.json" in done.stderr) == (2, True)


@pytest.mark.parametrize("arguments", [["--help"], ONE_CASE])
def test_a_full_standard_output_is_an_error_of_its_own(arguments):
    with Path("/dev/full").open("w") as full:
        done = subprocess.run([sys.executable, "-m", "conformance", *arguments], stdout=full, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (2, b"Error: cannot write the output: No space left on device\n")


def limit_file_size():
    resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


@pytest.mark.parametrize("flag", ["--fix", "--json"])
@pytest.mark.parametrize("killed", [False, True], ids=["full disk", "killed"])
def test_a_failed_write_leaves_the_old_file_whole(flag, killed, diagnosis, tmp_path):
    (old := tmp_path / "résultat d'hier.onnx").write_text("old")
    # Python ignores the signal that goes with the limit. Put back, it kills the process in the middle of the write.
    start = "import signal; signal.signal(signal.SIGXFSZ, signal.SIG_DFL); " * killed + "import conformance.__main__"
    words = [sys.executable, "-B", "-c", start, *(diagnosis if flag == "--fix" else ONE_CASE), flag, old]
    env = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
    done = subprocess.run(words, preexec_fn=limit_file_size, capture_output=True, text=True, env=env)
    assert done.returncode == (-signal.SIGXFSZ if killed else 2), done.stderr
    assert killed or "cannot write" in done.stderr
    assert old.read_text() == "old"


def test_awkward_paths_and_node_names_stay_text(process, diagnosis, tmp_path):
    model, name = onnx.load(diagnosis[1]), "<img src=x> [red]é[/red] \x1b[31m"
    (node,) = (node for node in model.graph.node if node.op_type == "GRU")
    node.name = name
    onnx.save(model, diagnosis[1])
    files = {flag: diagnosis[1].with_name(f"é {flag}.onnx") for flag in ("--fix", "--html", "--json")}
    env = {"PYTHONIOENCODING": "ascii", "COLUMNS": "30", "PYTHONPROFILEIMPORTTIME": "1"}
    done = process(*diagnosis, *(word for pair in files.items() for word in pair), env=env)
    assert "[red]" in done.stdout
    assert "\x1b" not in done.stdout
    assert "torch" not in {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "<img src=x>" not in files["--html"].read_text()
    assert json.loads(files["--json"].read_text())["causes"][0]["node"] == name
    assert process("diagnose", files["--fix"], *diagnosis[2:]).returncode == 0
