"""python -m benchmarks.streams silero_vad.onnx [--audio speech.wav] [--seeds 3]

Each log holds 50 calls' speech probabilities, and nothing else. The model is in the silero-vad package.
"""

import argparse
import time

import numpy as np
import onnx
from onnx import numpy_helper
from scipy.io import wavfile

import conformance
from testing.wrappers import FAULTS, log_of

CALLS, SAMPLES = 50, 576
MIXED = {
    "swapped": lambda states: {"state": states["state"][::-1].copy()},
    "c-lost": lambda states: {"state": states["state"] * np.array([1, 0], np.float32)[:, None, None]},
}
# The first cannot be told from these outputs; the second has no name.
UNKNOWN_FAULTS = ("earlier-stream", "decaying-state")


def audio_for(seed, recording):
    random = np.random.default_rng(seed)
    if recording is None or seed % 2:
        return random.uniform(-0.3, 0.3, (CALLS, 1, SAMPLES)).astype(np.float32)
    start = random.integers(len(recording) - CALLS * SAMPLES)
    return (recording[start:][: CALLS * SAMPLES].reshape(CALLS, 1, SAMPLES) / 2**15).astype(np.float32)


def with_gates_swapped(model):
    broken = onnx.load_from_string(model.SerializeToString())
    graphs = [broken.graph]
    for graph in graphs:
        graphs += [attribute.g for node in graph.node for attribute in node.attribute if attribute.HasField("g")]
        for tensor in (*graph.initializer, *(node.attribute[0].t for node in graph.node if node.op_type == "Constant")):
            if list(tensor.dims) in ([512, 128], [512]):
                blocks = np.split(numpy_helper.to_array(tensor), 4)
                tensor.CopyFrom(
                    numpy_helper.from_array(np.concatenate([blocks[at] for at in (0, 2, 1, 3)]), tensor.name)
                )
    return broken


def probabilities(model, fault, audio, steady):
    states, sources = {"state": np.zeros((2, 1, 128), np.float32)}, {"state": "stateN"}
    mixed = MIXED.get(fault)
    if fault == "gates":
        model = with_gates_swapped(model)
    if fault == "earlier-stream":
        states = {"state": log_of(model, {"input": audio_for(99, None)}, states, sources, steady=steady)["stateN"][-1]}
    if fault == "decaying-state":
        mixed = lambda states: {"state": states["state"] * np.float32(0.9)}  # noqa: E731
    return log_of(model, {"input": audio}, states, sources, fault, mixed, steady)["output"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--audio", help="16-bit, 16 kHz; even seeds take speech from it, and the others are noise")
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--only", action="append")
    parser.add_argument("--seconds", type=float, help="for each search")
    options = parser.parse_args()
    model, recording = onnx.load(options.model), options.audio and wavfile.read(options.audio)[1]
    steady = {"sr": np.array(16000)} if any(value.name == "sr" for value in model.graph.input) else {}
    for fault in options.only or ["sound", *FAULTS, "gates", *UNKNOWN_FAULTS]:
        right, start, answers = 0, time.process_time(), set()
        for seed in range(options.seeds):
            audio = audio_for(seed, recording)
            outputs = {"output": probabilities(model, fault, audio, steady)}
            result = conformance.diagnose(
                model, {"input": audio, **steady}, outputs, stream=True, seconds=options.seconds
            )
            names = [cause.change for cause in result.causes]
            answers.add(" ".join([result.verdict, *names]))
            if fault in FAULTS:
                right += (result.verdict, names) == ("explained", [FAULTS[fault]])
            elif fault == "gates":
                right += result.verdict == "explained" and {cause.kind for cause in result.causes} == {"gate-order"}
            else:
                right += result.verdict == ("match" if fault == "sound" else "unexplained")
        seconds = (time.process_time() - start) / options.seeds
        print(f"{fault:15} {right} of {options.seeds}  {seconds:5.1f} s  {'; '.join(sorted(answers))}", flush=True)


main()
