import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parent.parent / "examples"


def run(*words):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return subprocess.run(words, capture_output=True, text=True, env=os.environ | {"PATH": path})


def test_the_flat_buffer_is_a_gate_order_and_not_rounding():
    said = " ".join(run(sys.executable, EXAMPLES / "flat_buffer_gru.py").stdout.split())
    assert said.startswith("Cause: The gates are stored as")
    assert "cannot test" in said


@pytest.mark.skipif(not shutil.which("cc"), reason="no C compiler")
def test_the_c_gru_passes_until_its_bug_is_compiled_in():
    assert run(EXAMPLES / "c_gru/run.sh").returncode == 0
    faulty = run(EXAMPLES / "c_gru/run.sh", "-DGATE_BUG")
    assert faulty.returncode == 1
    assert "gate-order.rzn" in faulty.stdout
