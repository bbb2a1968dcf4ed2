"""python -m benchmarks.verdicts [faulty] [sound]: false verdicts on faults that have no name, and on sound ports."""

import argparse
import os
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

from benchmarks.trained.models import HELD_OUT, MODELS, download
from benchmarks.verdicts.scoring import score

LEAST_MATCHING = 0.95  # of the sound ports

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("kinds", nargs="*", metavar="KIND", help="faulty or sound; by default both")
parser.add_argument("--folder", default="build/trained", help="where the public files are, or are downloaded to")
parser.add_argument("--cases", type=int, default=1000, help="of each kind")
parser.add_argument("--first", type=int, default=0, help="the first seed")
parser.add_argument("--jobs", type=int, help="processes")
parser.add_argument("--verbose", action="store_true", help="print every case, not only the bad ones")


def meets_target(kind, options, pool):
    seeds, tallies = range(options.first, options.first + options.cases), defaultdict(Counter)
    for seed, outcome in zip(seeds, pool.map(partial(score, kind, options.folder), seeds), strict=True):
        tallies[outcome.form][outcome.word] += 1
        if options.verbose or outcome.word.isupper():
            print(
                f"  {kind} {seed} {outcome.form}: {outcome.word} in {outcome.seconds:.1f} s: {outcome.detail}",
                flush=True,
            )
    for form, tally in tallies.items():
        print(f"{tally.total()} {kind}, {form}: {dict(sorted(tally.items()))}")
    total = sum(tallies.values(), Counter())
    print(f"{len(seeds)} {kind}: {dict(sorted(total.items()))}", flush=True)
    is_plain_enough = kind == "faulty" or total["match"] >= LEAST_MATCHING * len(seeds)
    return is_plain_enough and not any(word.isupper() for word in total)


def main():
    options = parser.parse_args()
    if unknown := set(options.kinds) - {"faulty", "sound"}:
        parser.error(f"unknown kind {unknown.pop()!r}")
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
    download(options.folder, MODELS | HELD_OUT)
    with ProcessPoolExecutor(options.jobs, get_context("spawn")) as pool:
        met = [meets_target(kind, options, pool) for kind in options.kinds or ["faulty", "sound"]]
    raise SystemExit(int(not all(met)))


main()
