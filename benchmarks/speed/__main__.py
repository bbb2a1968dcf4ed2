"""python -m benchmarks.speed [--provider cuda]: each speed and memory target beside what this machine does."""

import argparse
import importlib.util
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks.speed import workloads

LARGE = {"steps": 1000, "batch": 8, "input_size": 256, "hidden_size": 1024}
# A child's peak memory starts from its parent's, so a small process stands between.
PEAK = (
    "import resource, subprocess, sys; code = subprocess.call(sys.argv[1:]);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss); sys.exit(code)"
)
FORWARD = """
import time
from benchmarks.speed.workloads import drawn
case, given = drawn(**{})
start = time.perf_counter(); case.expect(given); print(time.perf_counter() - start)
"""
WITHOUT_TORCH = "import sys; sys.modules['torch'] = None; from {} import main; sys.exit(main())"
missed = []


class Cost(NamedTuple):
    seconds: float
    gigabytes: float
    said: str


def python(*words, repeats=1, says=""):
    """The fastest of some runs. It has to succeed, or else to say `says`."""
    costs = []
    for _ in range(repeats):
        start = time.perf_counter()
        done = subprocess.run(
            [sys.executable, "-S", "-c", PEAK, sys.executable, *map(str, words)], capture_output=True, text=True
        )
        if not (says in done.stdout if says else done.returncode == 0):
            sys.exit(f"{words} failed:\n{done.stdout}{done.stderr}")
        said, _, peak = done.stdout.strip().rpartition("\n")
        costs.append(Cost(time.perf_counter() - start, int(peak) / 1e6, said))
    return min(costs)


def conformance(*words, **options):
    return python("-m", "conformance", *words, **options)


def report(name, ours, yardstick, most, unit="s"):
    is_met = most is None or ours / yardstick <= most
    if not is_met:
        missed.append(name)
    target = f"target {most:g}x, {'met' if is_met else 'MISSED'}" if most else "no target"
    print(f"{name}: {ours:.3g} {unit} against {yardstick:.3g} {unit}, {ours / yardstick:.3g}x ({target})", flush=True)


def measure_run(scratch, provider):
    ours, bare = {}, {}
    for count in (1, 100, 1000):
        folder = workloads.catalogue(scratch / str(count), count, conformance)
        flags = ["--models", folder, "--golden", folder / "golden", "--provider", provider, "--jobs", 1]
        turns = [  # the two take turns, so that a machine whose speed drifts slows both
            (
                conformance("run", "--runtime", "onnxruntime", "--export", "node", *flags),
                python(Path(__file__).with_name("bare.py"), folder, provider),
            )
            for _ in range(3)
        ]
        ours[count], bare[count] = map(min, zip(*turns, strict=True))
    per_case, bare_per_case = ((costs[1000].seconds - costs[1].seconds) / 999 for costs in (ours, bare))
    report("each further case", per_case, bare_per_case, 1.5)
    report("start-up", ours[1].seconds, bare[1].seconds, 3)
    report("ten times the cases, time", ours[1000].seconds, ours[100].seconds, 11)
    report("ten times the cases, memory", ours[1000].gigabytes, ours[100].gigabytes, 11, "GB")
    return per_case


def measure_polygraphy(scratch, verdict_seconds):
    small = workloads.ported(scratch / "small", faults=3)
    saved, compare = scratch / "saved.json", ["run", small[0], "--onnxrt"]
    polygraphy = Path(sys.executable).with_name("polygraphy")
    python(polygraphy, *compare, "--save-outputs", saved)
    compare += ["--load-outputs", saved]
    theirs = python(polygraphy, *compare, repeats=3).seconds
    ours = conformance("diagnose", *small, repeats=3, says="Read the gates").seconds
    report("one verdict, against polygraphy", verdict_seconds, theirs, 0.01)
    report("three faults, against polygraphy", ours, theirs, 0.5)
    theirs = python("-c", WITHOUT_TORCH.format("polygraphy.tools"), *compare, repeats=3).seconds
    report("the same, with torch hidden from polygraphy", ours, theirs, None)


def measure_large(scratch):
    short, long = (
        conformance(
            "diagnose", *workloads.ported(scratch / f"t{steps}", 1, **LARGE | {"steps": steps}), says="Read the gates"
        )
        for steps in (100, 1000)
    )
    report("a large LSTM, against one float64 pass", long.seconds, float(python("-c", FORWARD.format(LARGE)).said), 3)
    report("a large LSTM, memory", long.gigabytes, 2, 1, "GB")
    report("ten times the steps, time", long.seconds, short.seconds, 11)
    report("ten times the steps, memory", long.gigabytes, short.gigabytes, 11, "GB")


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--provider", choices=["cpu", "cuda"], default="cpu")
provider = parser.parse_args().provider
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode, as the yardsticks do
with tempfile.TemporaryDirectory() as folder:
    per_case = measure_run(Path(folder), provider)
    if provider == "cpu":
        if not importlib.util.find_spec("polygraphy"):
            sys.exit("The other measurements need polygraphy: pip install '.[benchmarks]'")
        measure_polygraphy(Path(folder), per_case)
        measure_large(Path(folder))
sys.exit(bool(missed))
