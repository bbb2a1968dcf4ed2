"""python -m benchmarks.quantised [--hidden 16]... [--form LSTM:dynamic]... [--seeds 1] [--verbose]

Each model is judged sound and with a planted fault: against the float model's outputs, against its own on
onnxruntime, and against the float model.
"""

import argparse
import tempfile
import time
import warnings
from collections import Counter
from itertools import product
from pathlib import Path

import conformance
from testing.quantising import Net, damaged, outputs_of, quantised

FORMS = ["LSTM:dynamic", "LSTM:per-channel", "LSTMCell:dynamic", "GRUCell:fused", "LSTMCell:qdq", "GRUCell:qdq"]
DAMAGE = {"scale": "scale.wrong-scale", "zero-point": "scale.wrong-zero-point", "saturation": "scale.saturated"}


def questions(net, how, folder):
    """Each with what it asks, the arguments of `diagnose`, and the start of the right answer."""
    inputs, source = net.inputs(), net.exported()
    sound, swapped = quantised(net, how, folder), quantised(net.with_gates_swapped(), how, folder)
    right = outputs_of(source, inputs)
    yield "sound, float outputs", (sound, inputs, right), {}, "precision"
    yield "sound, own outputs", (sound, inputs, outputs_of(sound, inputs)), {}, "precision"
    yield "sound, on onnxruntime", (sound,), {}, "precision"
    yield "sound, against", (sound,), {"against": source}, "precision"
    yield "swapped gate, float outputs", (swapped, inputs, right), {}, "gate-order"
    yield "swapped gate, int8 outputs", (swapped, inputs, outputs_of(sound, inputs)), {}, "gate-order"
    yield "swapped gate, against", (swapped,), {"against": source}, "gate-order"
    for fault, name in DAMAGE.items():
        yield f"wrong {fault}, against", (damaged(sound, fault),), {"against": source}, name
    if how == "qdq":
        yield "activation saturates, against", (damaged(sound, "activation"),), {"against": source}, "scale.saturated"
        yield (
            "activation saturates, float outputs",
            (damaged(sound, "activation"), inputs, right),
            {},
            "scale.saturated",
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hidden", type=int, action="append")
    parser.add_argument("--form", action="append")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--seconds", type=float)
    parser.add_argument("--verbose", action="store_true")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    asked, right, seconds = Counter(), Counter(), Counter()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    for form, hidden, seed in product(options.form or FORMS, options.hidden or [16, 64, 256], seeds):
        cell, how = form.split(":")
        with tempfile.TemporaryDirectory() as folder:
            for what, arguments, keywords, wanted in questions(Net(cell, hidden // 2, hidden, seed), how, Path(folder)):
                start = time.process_time()
                result = conformance.diagnose(*arguments, **keywords, seconds=options.seconds)
                answer = " ".join(cause.change for cause in result.causes) or result.verdict
                is_right = answer.startswith(wanted) and len(result.causes) <= 1 and result.verdict != "ambiguous"
                asked[what] += 1
                right[what] += is_right
                seconds[what] = max(seconds[what], time.process_time() - start)
                if options.verbose or not is_right:
                    print(f"--- {form} {hidden} seed {seed}, {what}\n{result}", flush=True)
    for what, count in asked.items():
        print(f"{what:38} {right[what]} of {count}, at most {seconds[what]:.1f} s")


main()
