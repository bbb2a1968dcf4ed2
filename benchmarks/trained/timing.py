"""The two commands side by side, on the same files. Times are of CPU, so that a busy machine sways them little."""

import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx

from benchmarks.trained import cases

AS_POLYGRAPHY_FILES = """
import numpy as np
from polygraphy.comparator import RunResults
from polygraphy.json import save_json
save_json([dict(np.load("inputs.npz"))], "inputs.json")
results = RunResults()
results.add([dict(np.load("outputs.npz"))], runner_name="port")
results.save("outputs.json")
"""


def ratio(kind, folder, seed):
    """The time of `conformance diagnose` over that of `polygraphy run`, and both."""
    if kind == "single":
        case = cases.faulty_case(folder, seed, 1)
    else:
        case = next(case for case, moved in cases.strange_cases(folder, seed) if moved > 3e-3)
    return beside_polygraphy(case.model.pieces.trained.model, case.model.inputs, case.observed)


def beside_polygraphy(model, inputs, outputs):
    with tempfile.TemporaryDirectory() as scratch:
        onnx.save(model, f"{scratch}/model.onnx")
        np.savez(f"{scratch}/inputs.npz", **inputs)
        np.savez(f"{scratch}/outputs.npz", **outputs)
        subprocess.run([sys.executable, "-c", AS_POLYGRAPHY_FILES], cwd=scratch, check=True, capture_output=True)
        files = ["--inputs", "inputs.npz", "--outputs", "outputs.npz"]
        ours = _seconds(scratch, "First wrong", "-m", "conformance", "diagnose", "model.onnx", *files)
        files = ["--load-inputs", "inputs.json", "--load-outputs", "outputs.json"]
        polygraphy = Path(sys.executable).with_name("polygraphy")
        theirs = _seconds(scratch, "Difference exceeds tolerance", polygraphy, "run", "model.onnx", "--onnxrt", *files)
    return ours / theirs, ours, theirs


def _seconds(folder, says, *words):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run([sys.executable, *words], cwd=folder, capture_output=True, text=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    if says.lower() not in done.stdout.lower():
        sys.exit(f"{words} failed:\n{done.stdout}{done.stderr}")
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
