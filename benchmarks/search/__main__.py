"""python -m benchmarks.search [CASE...]: CPU time and memory of `conformance diagnose`, start-up included."""

import argparse
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import psutil

from benchmarks.search.cases import pyannote, resemblyzer
from benchmarks.trained.timing import beside_polygraphy
from testing.cases import strange_case
from testing.models import onnx_model

# For each case: what the diagnosis has to say, and within how many seconds.
CASES = {
    "resemblyzer-bias": (resemblyzer, "The recurrent bias Rb is dropped", 20),
    "resemblyzer-other-weights": (partial(resemblyzer, noise=0.3), "--thorough", 30),
    "pyannote-gates": (partial(pyannote, order=(0, 2, 1, 3)), "Read the gates", 10),
    "pyannote-chaotic": (partial(pyannote, order=(0, 3, 1, 2)), "gate-order.ifgo]", 30),
    "pyannote-chaotic-with-y": (partial(pyannote, order=(0, 3, 1, 2), with_y=True), "Read the gates", 30),
    "pyannote-other-weights": (partial(pyannote, noise=0.3), "--thorough", 30),
}
MOST_SECONDS_TO_THE_DIFFERENCE, MOST_BYTES, MOST_RATIO = 3, 1e9, 2
SMALL_SEEDS = range(300, 312)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)}, small; by default all")
parser.add_argument("--folder", default="build/trained", help="where the public files are, or are downloaded to")
parser.add_argument("--verbose", action="store_true", help="print each diagnosis")


def meets_target(name, options):
    write, says, most_seconds = CASES[name]
    with tempfile.TemporaryDirectory() as scratch:
        words = [sys.executable, "-m", "conformance", "diagnose", *write(options.folder, Path(scratch))]
        child = subprocess.Popen(words, cwd=scratch, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        text = child.stdout.readline()
        first = sum(psutil.Process(child.pid).cpu_times()[:2])
        text += child.stdout.read()
        usage = os.wait4(child.pid, 0)[2]
    seconds, memory = usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024
    is_right = says in " ".join(text.split())
    print(
        f"{name}: {'right' if is_right else 'WRONG'}, the difference after {first:.1f} s, all in {seconds:.1f} s "
        f"(target {most_seconds}), {memory / 1e9:.2f} GB",
        flush=True,
    )
    if options.verbose or not is_right:
        print(text)
    return is_right and first <= MOST_SECONDS_TO_THE_DIFFERENCE and seconds <= most_seconds and memory <= MOST_BYTES


def small_ones_are_quick():
    drawn = map(strange_case, SMALL_SEEDS)
    cases = [case for case in drawn if all(np.isfinite(output).all() for output in case.observed.values())]
    ratios = [beside_polygraphy(onnx_model(case.model), case.model.inputs, case.observed)[0] for case in cases]
    print(
        f"{len(ratios)} small, unexplained, against polygraphy: median {median(ratios):.1f}x, most {max(ratios):.1f}x"
    )
    return median(ratios) <= MOST_RATIO


def main():
    options = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
    chosen = options.cases or [*CASES, "small"]
    met = [small_ones_are_quick() if name == "small" else meets_target(name, options) for name in chosen]
    raise SystemExit(int(not all(met)))


main()
