"""python -m benchmarks.operators [KIND...]: linear attention, causal convolutions, and cells of primitive operators."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import onnx

import conformance
from testing.operators import attention, trial
from testing.scoring import of_a_sound_port

MOST_SECONDS, MOST_BYTES = 20, 1e9
LARGE = attention.Spec(
    lengths=(256,), query_heads=16, key_heads=16, heads=16, key_size=128, value_size=128, is_layer=True
)


def operators(seed):
    case, random = trial.case_for(seed)
    fault = str(random.choice(case.visible_faults()))
    word, result = trial.diagnosed(case, fault)
    return word, f"{case.label} {fault}", result


def cells(seed):
    from testing import other_cells  # torch is slow to import

    cell = list(other_cells.CELLS)[seed % len(other_cells.CELLS)]
    module, x, model, random = other_cells.drawn(cell, seed)
    for fault in random.permutation(other_cells.FAULTS).tolist():
        if made := other_cells.planted(module, x, fault, random):
            word, result = trial.cell_diagnosed(module, x, model, fault, *made)
            return word, f"{cell} {fault} {made[1]}", result
    raise AssertionError("no fault shows")


def sound(seed):
    """Two in three are of the operators."""
    if seed % 3:
        case, _ = trial.case_for(seed)
        label, result = case.label, conformance.diagnose(case.model, case.inputs, case.port(""))
    else:
        from testing import other_cells

        label = list(other_cells.CELLS)[seed % len(other_cells.CELLS)]
        module, x, model, _ = other_cells.drawn(label, seed)
        result = conformance.diagnose(model, {"x": x}, other_cells.outputs_of(module, x))
    return of_a_sound_port(result.verdict), label, result


KINDS = {"operators": (operators, 300, 0.97), "cells": (cells, 200, 0.9), "sound": (sound, 300, 0.0)}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("kinds", nargs="*", metavar="KIND", help=f"of {', '.join(KINDS)}, large; by default all")
parser.add_argument("--cases", type=int, help="of each kind")
parser.add_argument("--first", type=int, default=0, help="the first seed")
parser.add_argument("--verbose", action="store_true", help="print every case, not only the bad ones")


def meets_target(kind, options):
    diagnose, count, least_named = KINDS[kind]
    tally, seconds = Counter(), []
    for seed in range(options.first, options.first + (options.cases or count)):
        started = time.process_time()
        word, label, result = diagnose(seed)
        seconds.append(time.process_time() - started)
        tally[word] += 1
        if options.verbose or not word.startswith(("named", "match")):
            causes = [f"{cause.change} {cause.node}" for cause in result.causes]
            print(f"  {kind} {seed}: {word} in {seconds[-1]:.1f} s: {label} -> {result.verdict} {causes}", flush=True)
    print(f"{tally.total()} {kind}: {dict(sorted(tally.items()))}; CPU median {np.median(seconds):.1f} s", flush=True)
    named = sum(number for word, number in tally.items() if word.startswith("named"))
    return named >= least_named * tally.total() and not any(word.isupper() for word in tally)


def large_one_is_quick(fault):
    """Time the command, start-up included, on a layer of 16 heads of 128 by 128 over 256 steps."""
    case = attention.case_of(LARGE, np.random.default_rng(0))
    with tempfile.TemporaryDirectory() as scratch:
        onnx.save(case.model, Path(scratch, "model.onnx"))
        np.savez(Path(scratch, "in.npz"), **case.inputs)
        outputs = case.port(fault)
        np.savez(Path(scratch, "out.npz"), **outputs | {"y": outputs["y"] ** (3 if fault == "no name" else 1)})
        words = ["-m", "conformance", "diagnose", "model.onnx", "--inputs", "in.npz", "--outputs", "out.npz"]
        child = subprocess.Popen([sys.executable, *words], cwd=scratch, stdout=subprocess.PIPE, text=True)
        text, usage = child.stdout.read(), os.wait4(child.pid, 0)[2]
    seconds, memory = usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024
    is_right = {"": "Verdict: match", "no name": "Verdict: unexplained"}.get(fault, fault) in text
    print(
        f"large, {fault or 'sound'}: {'right' if is_right else 'WRONG'}, {seconds:.1f} s, {memory / 1e9:.2f} GB",
        flush=True,
    )
    return is_right and seconds <= MOST_SECONDS and memory <= MOST_BYTES


def main():
    options = parser.parse_args()
    if unknown := set(options.kinds) - {*KINDS, "large"}:
        parser.error(f"unknown kind {unknown.pop()!r}")
    kinds = options.kinds or [*KINDS, "large"]
    met = [meets_target(kind, options) for kind in kinds if kind in KINDS]
    if "large" in kinds:
        met += map(
            large_one_is_quick, ("", "decay.after-write", "state.not-carried-every-64", "scale.query", "no name")
        )
    raise SystemExit(int(not all(met)))


main()
