"""python -m benchmarks.cells [--cache DIR] [--faults N] [-k TEXT]"""

import argparse
import gc
import time
from collections import Counter
from pathlib import Path

import numpy as np

from benchmarks.cells.spellings import spellings, unrolled
from conformance.diagnosis.deployed.inspection import inspect
from testing.cells.faults import faults_of
from testing.cells.lookalikes import LOOKALIKES, lookalike
from testing.cells.trial import agrees, is_recognised, outcome


def score_spellings(options):
    totals, recognised, tried = Counter(), 0, 0
    for number, (name, (network, build)) in enumerate(spellings(options.cache).items()):
        if options.k not in name:
            continue
        try:
            model = build()
        except ImportError as error:
            print(f"{name}: left out, as {error.name} is not installed")
            continue
        assert agrees(model, network.run, network.feed()), f"{name} is not the network that it should be"
        is_found, random, counts = is_recognised(network, model), np.random.default_rng(number), Counter()
        faults = list(faults_of(network, random))
        for at in random.permutation(len(faults))[: options.faults]:
            word, report = outcome(model, faults[at])
            counts[word] += 1
            if word != "repaired":
                print(f"{name}, {faults[at].name}: {word}\n{report}")
        print(f"{name}: {'recognised' if is_found else 'NOT RECOGNISED'}, {dict(counts)}", flush=True)
        totals += counts
        recognised, tried = recognised + is_found, tried + 1
    print(f"Recognised {recognised} of {tried} spellings. Of {totals.total()} faults: {dict(totals)}.")


def score_lookalikes():
    inspections = {build.__name__: inspect(lookalike(build)) for build in LOOKALIKES}
    found = [name for name, inspection in inspections.items() if inspection.layers or inspection.others]
    print(f"Found a cell in {len(found)} of {len(LOOKALIKES)} look-alikes. {', '.join(found)}")


def score_growth():
    seconds = {}
    for steps in (200, 2000):
        model = unrolled(steps)
        gc.collect()
        start = time.process_time()
        (layer,) = inspect(model).layers
        seconds[layer.steps] = time.process_time() - start
    short, long = seconds.values()
    print(f"200 steps take {short:.2f} s, and 2,000 take {long:.2f} s: {long / short:.1f} times as long.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--cache", type=Path, default=Path("build/cells"), help="where exported models are kept")
    parser.add_argument("--faults", type=int, help="how many to plant in each spelling; all by default")
    parser.add_argument("-k", default="", help="only the spellings with this in their names")
    options = parser.parse_args()
    score_spellings(options)
    if not options.k:
        score_lookalikes()
        score_growth()
