"""python -m benchmarks.projects: CPU time and memory of a passing project run, against a bare session."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from scipy.io import wavfile

from benchmarks.trained.sources import fetched

BARE = """
import glob, numpy as np, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession("model.onnx", options, ["CPUExecutionProvider"])
for file in sorted(glob.glob("samples/*.npz")):
    session.run(None, dict(np.load(file)))
"""
FEW, MANY = 32, 320
MOST_RATIO, MOST_MEMORY_GROWTH = 2, 1.2
AUDIO_SAMPLES = 16_000

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--folder", default="build/trained", help="where the public files are, or are downloaded to")


def cost_of(words, folder):
    """The CPU time and the largest memory of a command with its workers."""
    before, peak = os.times(), 0
    child = subprocess.Popen([sys.executable, *words], cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    process = psutil.Process(child.pid)
    while child.poll() is None:
        try:
            peak = max(peak, sum(one.memory_info().rss for one in (process, *process.children(recursive=True))))
        except psutil.Error:
            continue
        time.sleep(0.1)
    if child.returncode:
        sys.exit(f"{words} failed")
    after = os.times()
    return after.children_user + after.children_system - before.children_user - before.children_system, peak


def measured(public, count):
    """The costs of pyannote's segmentation model on so many clips: ours, and the bare session's."""
    audio = wavfile.read(fetched(public, "gtcrn/test_wavs/mix.wav"))[1] / np.float32(2**15)
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copy(fetched(public, "pyannote/model.onnx"), Path(scratch, "model.onnx"))
        Path(scratch, "samples").mkdir()
        for number, start in enumerate(np.linspace(0, len(audio) - AUDIO_SAMPLES, count, dtype=int)):
            np.savez(
                f"{scratch}/samples/{number:03}.npz", input_values=audio[None, None, start : start + AUDIO_SAMPLES]
            )
        cost_of(["-m", "conformance", "add", "model.onnx", "--inputs", "samples/*.npz"], scratch)
        cost_of(["-m", "conformance", "regenerate-golden"], scratch)
        ours, bare = cost_of(["-m", "conformance", "run", "-j1"], scratch), cost_of(["-c", BARE], scratch)
    print(f"{count} samples: {ours[0]:.2f} s and {ours[1] / 1e6:.0f} MB; a bare session {bare[0]:.2f} s", flush=True)
    return ours, bare


def main():
    folder = Path(parser.parse_args().folder).absolute()
    (few, few_bare), (many, many_bare) = measured(folder, FEW), measured(folder, MANY)
    ratio, growth = (many[0] - few[0]) / (many_bare[0] - few_bare[0]), many[1] / few[1]
    print(f"Each further sample takes {ratio:.2f} times the bare session's time. Memory grows {growth:.2f} times.")
    raise SystemExit(int(ratio > MOST_RATIO or growth > MOST_MEMORY_GROWTH))


main()
