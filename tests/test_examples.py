import os
import subprocess
import sys
from pathlib import Path

EXAMPLES = Path(__file__).parent.parent / "examples"


def run(*words):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return subprocess.run(words, capture_output=True, text=True, env=os.environ | {"PATH": path})


def test_the_flat_buffer_is_a_gate_order_and_not_rounding():
    said = " ".join(run(sys.executable, EXAMPLES / "flat_buffer_gru.py").stdout.split())
    assert said.startswith("Cause: The gates are stored as")
    assert "cannot test" in said
