"""What a user would hand to `diagnose`, in each form, for a sound port or for one with a fault that has no name."""

from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count, islice
from typing import Any

import numpy as np

from benchmarks.trained import cases as trained_cases
from benchmarks.trained.arithmetic import int8_by_row, int8_by_tensor
from benchmarks.trained.models import MODELS
from testing import cases as small_cases
from testing.cases import VISIBLE, distance
from testing.models import onnx_model

MOST_SIZES = 60  # of one fault that are tried
ABOVE_ROUNDING = 3  # times as far as printing or 8 bits alone: how far a fault on top of them has to move the output


@dataclass
class Question:
    model: Any
    inputs: Any
    outputs: Any
    label: str
    must_show: bool = True  # if not, the fault may still lie within the tolerance
    options: dict = field(default_factory=dict)


def small(is_faulty, folder, scratch, seed):
    case = (small_cases.strange_case if is_faulty else small_cases.sound_case)(seed)
    yield Question(onnx_model(case.model), case.model.inputs, case.observed, case.label)


def trained(is_faulty, folder, scratch, seed):
    cases = trained_cases.strange_cases(folder, seed) if is_faulty else [(trained_cases.sound_case(folder, seed), 1)]
    for case, moved in cases:
        yield _of_trained(case, seed, case.observed, moved > VISIBLE["float32"])


def trained_int8(is_faulty, folder, scratch, seed):
    arithmetic = (int8_by_tensor, int8_by_row)[seed % 3 % 2]
    # Some faults never move a model's output further than 8 bits do. The same model then gets the next fault.
    for next_seed in count(seed, len(MODELS)):
        for case, moved in islice(trained_cases.strange_cases(folder, next_seed), MOST_SIZES):
            rounded = trained_cases.on_device(case.port, arithmetic).outputs()
            # A port whose outputs the rounding alone ruins can show no fault, so it is taken as it is.
            if moved > min(max(VISIBLE["float32"], ABOVE_ROUNDING * distance(rounded, case.observed)), 0.3):
                yield _of_trained(case, seed, rounded, True)


def _of_trained(case, seed, outputs, must_show):
    label = f"{trained_cases.model_name(seed)} {case.label}"
    return Question(case.model.pieces.trained.model, case.model.inputs, outputs, label, must_show)


def printed(ask, is_faulty, folder, scratch, seed):
    """The outputs as a table with four to six decimals or, if there are several, rounded and saved as arrays."""
    decimals = 4 + seed % 3
    for question in ask(is_faulty, folder, scratch, seed + 10**6 * (ask is small)):
        outputs = {name: np.round(tensor.astype(np.float64), decimals) for name, tensor in question.outputs.items()}
        (name, first), *others = outputs.items()
        size = np.abs(np.nan_to_num(first)).max()
        if not others and first.size < 10**5:
            outputs = scratch / "out.txt"
            outputs.write_text(f"{name} = " + np.array2string(
                first, threshold=first.size, separator=", ", formatter={"float_kind": f"{{:.{decimals}f}}".format}
            ))  # fmt: skip
        is_fine_enough = ABOVE_ROUNDING * 10.0**-decimals < VISIBLE["float32"] * size
        must_show = question.must_show and (is_fine_enough or ask is small)
        yield replace(question, outputs=outputs, label=f"{question.label}, {decimals} decimals", must_show=must_show)


def checkpoint(is_faulty, folder, scratch, seed):
    from testing import torch_modules  # torch is slow to import

    module, port, x, label = torch_modules.drawn(seed, is_faulty)
    path = torch_modules.saved(module, scratch / "model.pt", as_training_left_it=seed % 2 == 1)
    options = {"batch_first": True} if module.rnn.batch_first else {}
    yield Question(path, {"x": x}, {"y": port(x).detach()}, label, options=options)


def int8(is_faulty, folder, scratch, seed):
    """A quantised ONNX model, against onnxruntime's outputs for a faulty one that was quantised in the same way."""
    from testing import torch_modules
    from testing.quantising import Net, outputs_of, quantised

    random = np.random.default_rng([10, seed])
    net = Net("LSTM", 8, int(random.choice([16, 32])), seed)
    model, inputs = quantised(net, "reduced", scratch), net.inputs(seed)
    sound = outputs_of(model, inputs)
    rounding = distance(sound, outputs_of(net.exported(), inputs))
    while True:
        for port, label in torch_modules.with_a_growing_fault(net, random):
            outputs = outputs_of(quantised(port, "reduced", scratch), inputs)
            if distance(outputs, sound) > ABOVE_ROUNDING * rounding:
                yield Question(model, inputs, outputs, label)


ASKING = {
    "small": small,
    "checkpoint": checkpoint,
    "printed": partial(printed, small),
    "int8": int8,
    "trained": trained,
    "trained, printed": partial(printed, trained),
    "trained, int8": trained_int8,
}
