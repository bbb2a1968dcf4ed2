"""python -m benchmarks.workarounds [--runtime NAME]... [--provider cuda] [--only FEATURE]...

Each feature is one recurrent node. Where a runtime does not compute it, `--fix` is asked for a model that it does.
That model is then run on new inputs, and held against the original on onnxruntime's CPU provider.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import onnx

import conformance
from conformance.attribution.observation import Observation
from conformance.errors import UnavailableError
from conformance.execution.observing import Observe
from conformance.execution.pipeline import Pipeline
from conformance.execution.pool import Pool
from conformance.execution.script import single_call
from conformance.runtimes.base import Target
from testing.one_node import node_model

AFTER = {"cell": "GRU", "linear_before_reset": 1}
FEATURES = {
    "reset-before": {"cell": "GRU"},
    "lengths": {"cell": "LSTM", "lengths": True},
    "lengths-bidirectional": {**AFTER, "direction": "bidirectional", "lengths": True},
    "lengths-dynamic": {"cell": "LSTM", "direction": "bidirectional", "lengths": True, "dynamic": True},
    "reverse": {"cell": "LSTM", "direction": "reverse"},
    "reverse-gru": {**AFTER, "direction": "reverse"},
    "bidirectional": {"cell": "RNN", "direction": "bidirectional"},
    "activations": {"cell": "LSTM", "activations": ["HardSigmoid", "Softsign", "Tanh"]},
    "activation-each-way": {"cell": "RNN", "direction": "bidirectional", "activations": ["Tanh", "Relu"]},
    "omitted-alpha": {"cell": "RNN", "activations": ["ThresholdedRelu"]},
    "clip": {"cell": "LSTM", "clip": 0.5},
    "coupled": {"cell": "LSTM", "input_forget": 1},
    "peepholes": {"cell": "LSTM", "peepholes": True},
    "batch-first": {**AFTER, "layout": 1},
    "fed-bias": {"cell": "LSTM", "fed": ["B"]},
    "no-bias": {"cell": "LSTM", "bias": False, "states": True},
    "only-final": {**AFTER, "outputs": ["Y_h"], "states": True},
    "direction-written": {**AFTER, "direction": "forward"},
}


def works(fixed, options, target, pool):
    """On inputs that `--fix` never saw."""
    random = np.random.default_rng(1)
    plain, inputs = node_model(**options | {"layout": 0} if "layout" in options else options)
    inputs["X"] = random.normal(size=inputs["X"].shape).astype(np.float32)
    if "sequence_lens" in inputs:
        inputs["sequence_lens"] = np.array([2, 5, 6], np.int32)
    if options.get("activations") == ["ThresholdedRelu"]:  # onnxruntime has this fault itself
        plain = node_model(**options, activation_alpha=[1.0])[0]
    native = inputs | {"X": np.ascontiguousarray(inputs["X"].swapaxes(0, 1))} if options.get("layout") else inputs
    jobs = [
        Observe(Pipeline(Target("onnxruntime")), {"": plain.SerializeToString()}, partial(single_call, inputs)),
        Observe(Pipeline(target), {"": fixed.SerializeToString()}, partial(single_call, native)),
    ]
    right, seen = (outcome for _, outcome in sorted(pool.run(jobs), key=lambda pair: pair[0]))
    if not isinstance(seen, Observation) or seen.elsewhere:
        return False
    for name, wanted in right.outputs.items():
        wanted = np.moveaxis(wanted, -2, 0) if options.get("layout") else wanted
        if seen.outputs[name].shape != wanted.shape or not np.abs(seen.outputs[name] - wanted).max() < 1e-4:
            return False
    return True


def measure(target, features, folder, pool):
    for feature in features:
        model, inputs = node_model(**FEATURES[feature])
        path = folder / f"{target.runtime}-{feature}.onnx"
        result = conformance.diagnose(model, inputs, runtime=target.runtime, provider=target.provider, fix=path)
        if result.verdict == "match":
            continue
        is_silent = result.verdict != "inconclusive" and result.diagnosis.error is not None
        fault = ", ".join(cause.change for cause in result.causes) or (
            "unexplained" if is_silent else "refused or crashed"
        )
        if result.elsewhere:
            fault, is_silent = "fallback", True
        outcome = "none"
        if result.fixed:
            outcome = "works" if works(onnx.load(path), FEATURES[feature], target, pool) else "WRONG"
        how = result.repair.removeprefix(f"Wrote {path}. ").partition(" On ")[0]
        print(f"| {target.runtime} {target.provider} | {feature} | {fault} | {outcome} | {how} |", flush=True)
        yield target.runtime, fault, is_silent, outcome


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runtime", action="append")
    parser.add_argument("--provider", default="cpu")
    parser.add_argument("--only", action="append", choices=FEATURES)
    options = parser.parse_args()
    rows = []
    with tempfile.TemporaryDirectory() as folder, Pool(1, 300) as pool:
        for runtime in options.runtime or ["onnxruntime", "onnx-reference", "openvino", "tract", "opencv", "mnn"]:
            try:
                rows += measure(Target(runtime, options.provider), options.only or FEATURES, Path(folder), pool)
            except UnavailableError as error:
                print(f"{runtime}: {error}")
    for words, is_silent in (("silently wrong", True), ("refused or crashed", False)):
        outcomes = [outcome for _, _, silent, outcome in rows if silent == is_silent]
        print(
            f"{words}: {len(outcomes)}, of which {outcomes.count('works')} work and {outcomes.count('WRONG')} are wrong"
        )
    distinct = {(runtime, fault) for runtime, fault, silent, outcome in rows if silent and outcome == "works"}
    print(f"distinct silent faults with a working model: {len(distinct)}")


main()
