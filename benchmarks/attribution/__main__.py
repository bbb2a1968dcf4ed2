"""python -m benchmarks.attribution [--cases N] [--first SEED]: how often `diagnose` names what was planted."""

import argparse
import os
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from testing.trial import score

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--cases", type=int, default=1000, help="of faulty and of sound models; a fifth as many strange")
parser.add_argument("--first", type=int, default=0, help="the first seed")
parser.add_argument("--kind", action="append", choices=["faulty", "sound", "strange"], help="by default all")
parser.add_argument("--jobs", type=int, help="processes")


def main():
    options, failed = parser.parse_args(), False
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
    with ProcessPoolExecutor(options.jobs, get_context("spawn")) as pool, tempfile.TemporaryDirectory() as folder:
        for kind, count in {"faulty": options.cases, "sound": options.cases, "strange": options.cases // 5}.items():
            if options.kind and kind not in options.kind:
                continue
            seeds, tally, started = range(options.first, options.first + count), Counter(), time.monotonic()
            for seed, (outcomes, detail) in zip(
                seeds, pool.map(score, [kind] * count, seeds, [Path(folder)] * count), strict=True
            ):
                tally.update(outcomes)
                if detail:
                    print(f"  {kind} {seed}: {', '.join(outcomes)}: {detail}", flush=True)
            print(f"{count} {kind}: {dict(sorted(tally.items()))} in {time.monotonic() - started:.0f} s", flush=True)
            failed |= any(outcome.isupper() for outcome in tally) or tally["missed"] > count / 100
    raise SystemExit(int(failed))


main()
