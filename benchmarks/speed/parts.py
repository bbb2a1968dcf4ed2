"""python -m benchmarks.speed.parts   Where a worker's CPU time goes in each passing case of `run`."""

import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

from benchmarks.speed import workloads
from conformance.runtimes.base import Target
from conformance.suite.catalogue.loading import load_catalogue
from conformance.suite.goldens.golden_store import read_stored
from conformance.suite.plan import checks_for

CASES = 200
seconds = Counter()


def timed(part, work, *arguments):
    start = time.process_time()
    result = work(*arguments)
    seconds[part] += time.process_time() - start
    return result


def conformance(*words):
    subprocess.run([sys.executable, "-m", "conformance", *words], check=True, capture_output=True)


with tempfile.TemporaryDirectory() as scratch:
    folder = workloads.catalogue(Path(scratch, "cases"), CASES, conformance)
    checks = checks_for(load_catalogue(folder), [Target("onnxruntime")], ["node"], folder / "golden")
    checks[0].observe()  # which imports the runtime
    for check in checks:
        stored = timed("reading the golden", read_stored, check.golden_source)
        golden = timed("the reference, for the later calls", check.case.completed, stored)
        loaded = replace(check, golden_source=golden)
        model = timed("building the model", loaded.model)
        seen = timed(
            "the session and its watched calls", replace(loaded, exported={"": model.SerializeToString()}).observe
        )
        assert timed("tolerances and comparing", loaded.compare, seen).comparison.passes
for part, total in seconds.most_common():
    print(f"{part}: {1000 * total / CASES:.2f} ms")
