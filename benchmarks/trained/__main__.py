"""python -m benchmarks.trained [KIND...]: `diagnose` on public trained models, from their end outputs alone."""

import argparse
import os
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from statistics import median

from benchmarks.trained import timing
from benchmarks.trained.cases import model_name
from benchmarks.trained.models import HELD_OUT, MODELS, download
from benchmarks.trained.scoring import score

# For each kind of case: how many, and the share of them that may be missed.
KINDS = {
    "single": (200, 0.02),
    "pair": (200, 0.10),
    "sound": (80, 0.0),
    "device-single": (200, 0.10),
    "device-sound": (128, 0.02),
    "strange": (500, 0.0),
}
MOST_CASES = max(count for count, _ in KINDS.values())
TIMED = 24
# Times that of polygraphy: the most for the median, and for any one.
RATIOS = {"single": (1, float("inf")), "strange": (2, 10)}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("kinds", nargs="*", metavar="KIND", help=f"of {', '.join(KINDS)}, timing; by default all")
parser.add_argument("--folder", default="build/trained", help="where the public files are, or are downloaded to")
parser.add_argument("--cases", type=int, help="of each kind")
parser.add_argument("--first", type=int, default=0, help="the first seed")
parser.add_argument("--model", action="append", choices=[*MODELS, *HELD_OUT], help="keep only the cases on this model")
parser.add_argument("--jobs", type=int, help="processes")
parser.add_argument("--verbose", action="store_true", help="print every case, not only the bad ones")


def seeds_for(options, usual):
    seeds = range(options.first, options.first + (options.cases or usual))
    return [seed for seed in seeds if not options.model or model_name(seed) in options.model]


def meets_target(kind, options, pool):
    usual, may_miss = KINDS[kind]
    seeds, tally, times = seeds_for(options, usual), Counter(), []
    for seed, outcome in zip(seeds, pool.map(partial(score, kind, options.folder), seeds), strict=True):
        tally[outcome.word] += 1
        times.append(outcome.seconds)
        if options.verbose or outcome.word.isupper() or outcome.word == "missed":
            place = f"{kind} {seed} {model_name(seed)}"
            print(f"  {place}: {outcome.word} in {outcome.seconds:.1f} s: {outcome.detail}", flush=True)
    spent = f"CPU median {median(times):.1f} s, most {max(times):.1f} s"
    print(f"{len(seeds)} {kind}: {dict(sorted(tally.items()))}; {spent}", flush=True)
    return not any(word.isupper() for word in tally) and tally["missed"] <= may_miss * len(seeds)


def is_quick(kind, options):
    ratios = []
    for seed in seeds_for(options, TIMED):
        ratio, ours, theirs = timing.ratio(kind, options.folder, seed)
        ratios.append(ratio)
        if options.verbose:
            print(f"  {kind} {seed} {model_name(seed)}: {ours:.1f} s against {theirs:.1f} s", flush=True)
    print(f"{len(ratios)} {kind} against polygraphy: median {median(ratios):.2f}x, most {max(ratios):.2f}x", flush=True)
    return median(ratios) <= RATIOS[kind][0] and max(ratios) <= RATIOS[kind][1]


def main():
    options, met = parser.parse_args(), []
    if unknown := set(options.kinds) - {*KINDS, "timing"}:
        parser.error(f"unknown kind {unknown.pop()!r}")
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
    download(options.folder, sorted({model_name(seed) for seed in seeds_for(options, MOST_CASES)}))
    with ProcessPoolExecutor(options.jobs, get_context("spawn")) as pool:
        for kind in options.kinds or [*KINDS, "timing"]:
            if kind == "timing":
                met += [is_quick(timed, options) for timed in RATIOS]
            else:
                met.append(meets_target(kind, options, pool))
    raise SystemExit(int(not all(met)))


main()
