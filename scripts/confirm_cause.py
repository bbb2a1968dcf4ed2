"""Checks the causes named in a reproducer's folder, with no code of this package.

python scripts/confirm_cause.py FOLDER     after FOLDER/reproduce.py has failed

Each cause is written into the model, as an edit of its recurrent nodes. If the causes are right, onnxruntime's CPU
provider computes from the edited model what the faulty runtime computed from the original. A cause that no edit
can express, such as a swallowed NaN, is looked for in the arrays or in the exported graph.
"""

import json
import os
import sys
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
import onnxruntime

TOLERANCES = {"float32": 2e-5, "float16": 5e-3}
B, LENGTHS, INITIAL_H, INITIAL_C, P = 3, 4, 5, 6, 7  # positions among a node's inputs


def without_inputs(*positions):
    def edit(node, failure):
        for position in positions:
            if position < len(node.input):
                node.input[position] = ""

    return edit


def with_attributes(**values):
    """None removes one."""

    def edit(node, failure):
        kept = [attribute for attribute in node.attribute if attribute.name not in values]
        kept += [helper.make_attribute(name, value) for name, value in values.items() if value is not None]
        node.ClearField("attribute")
        node.attribute.extend(kept)

    return edit


def forward_activations_in_both(node, failure):
    (names,) = (attribute.strings for attribute in node.attribute if attribute.name == "activations")
    with_attributes(activations=names[: len(names) // 2] * 2)(node, failure)


def candidate_biases_merged(node, failure):
    stored = next(tensor for tensor in failure.model.graph.initializer if tensor.name == node.input[B])
    biases = numpy_helper.to_array(stored).copy()
    gates = biases.reshape(len(biases), 2, 3, -1)
    gates[:, 0, 2] += gates[:, 1, 2]
    gates[:, 1, 2] = 0
    stored.CopyFrom(numpy_helper.from_array(biases, stored.name))


def batch_first_states_read_as_time_first(node, failure):
    """onnxruntime has no layout=1, so the arrays are moved instead."""
    with_attributes(layout=None)(node, failure)
    for value in (*failure.model.graph.input, *failure.model.graph.output):
        value.type.tensor_type.ClearField("shape")
    for name, tensor in failure.inputs.items():
        if name.startswith("initial"):
            failure.inputs[name] = tensor.reshape(tensor.swapaxes(0, 1).shape)
    failure.inputs["X"] = failure.inputs["X"].swapaxes(0, 1).copy()
    failure.actual = {"Y": failure.actual["Y"].transpose(1, 2, 0, 3)}


def backward_outputs_left_reversed(node, failure):
    failure.actual["Y"][:, -1] = failure.actual["Y"][::-1, -1].copy()


def final_states_never_updated(failure):
    states = [state for state in "hc" if f"Y_{state}" in failure.actual]
    return all(np.allclose(failure.actual[f"Y_{state}"], failure.inputs[f"initial_{state}"]) for state in states)


def final_state_of_the_first_row(failure):
    got, exact = failure.actual["Y_h"], stored(failure.folder / "expected.npz", failure.call)["Y_h"]
    return np.allclose(got[:, 0], exact[:, 0], atol=TOLERANCES["float32"]) and not got[:, 1:].any()


def state_leaked(failure):
    """The second call gives the second half of one call on the sequence twice over."""
    for value in (*failure.model.graph.input, *failure.model.graph.output):
        value.type.tensor_type.ClearField("shape")
    X = failure.inputs["X"]
    (Y,) = on_the_cpu(failure.model).run(["Y"], {"X": np.concatenate([X, X])})
    return failure.call == 1 and np.allclose(Y[len(X) :], failure.actual["Y"], atol=TOLERANCES["float32"])


def lstm_reproduces(failure, clip_gates=True, clip_cell=False, clip_before_peephole=False):
    """A forward LSTM by hand, for clips that ONNX cannot express."""
    (node,) = (node for node in failure.model.graph.node if node.op_type == "LSTM")
    limit = next(attribute.f for attribute in node.attribute if attribute.name == "clip")
    given = {tensor.name: numpy_helper.to_array(tensor) for tensor in failure.model.graph.initializer} | failure.inputs
    W, R = given["W"][0], given["R"][0]
    bias = given["B"][0].reshape(2, -1).sum(axis=0) if "B" in given else 0
    Pi, Po, Pf = given["P"][0].reshape(3, -1) if "P" in given else (0, 0, 0)
    zeros = np.zeros((1, given["X"].shape[1], R.shape[1]))
    h, c, Y = given.get("initial_h", zeros)[0], given.get("initial_c", zeros)[0], []

    def clipped(value, applies):
        return np.clip(value, -limit, limit) if applies else value

    def gate(value):
        return 1 / (1 + np.exp(-clipped(value, clip_gates)))

    for x in given["X"]:
        i, o, f, g = np.split(x @ W.T + h @ R.T + bias, 4, axis=1)
        c = clipped(gate(f + Pf * c) * c + gate(i + Pi * c) * np.tanh(clipped(g, clip_gates)), clip_cell)
        h = gate(clipped(o, clip_before_peephole) + Po * c) * np.tanh(c)
        Y.append(h)
    return np.allclose(Y, failure.actual["Y"][:, 0], rtol=0, atol=TOLERANCES["float32"])


EDITS = {
    "axes.initial-state-NDH-as-DNH": batch_first_states_read_as_time_first,
    "direction.output-left-reversed": backward_outputs_left_reversed,
    "activation.ignored": with_attributes(activations=None, activation_alpha=None, activation_beta=None),
    "activation.shared": forward_activations_in_both,
    "activation.missing-parameters-zero": with_attributes(activation_alpha=[0.0], activation_beta=[0.0]),
    "bias.dropped": without_inputs(B),
    "bias.merged-outside": candidate_biases_merged,
    "clip.ignored": with_attributes(clip=None),
    "coupled-gates.ignored": with_attributes(input_forget=None),
    "direction.not-reversed": with_attributes(direction="forward"),
    "padding.lengths-ignored": without_inputs(LENGTHS),
    "peephole.ignored": without_inputs(P),
    "reset-gate.after": with_attributes(linear_before_reset=1),
}


def stored(path, call):
    return {name.partition("/")[2]: tensor for name, tensor in np.load(path).items() if name.startswith(f"{call}/")}


class Failure:
    """The call at which the reproducer stopped."""

    def __init__(self, folder):
        self.folder, self.model = folder, onnx.load(folder / "model.onnx")
        self.call = int(np.load(folder / "actual.npz").files[0].partition("/")[0])
        self.inputs, self.actual = stored(folder / "inputs.npz", self.call), stored(folder / "actual.npz", self.call)

    def is_live(self):
        """[steps, rows]"""
        steps, rows = self.inputs["X"].shape[:2]
        return np.arange(steps)[:, None] < self.inputs.get("sequence_lens", np.full(rows, steps))


def all_finite(tensors):
    return all(np.isfinite(tensor).all() for tensor in tensors.values())


def swallowed(failure):
    """Every unit of a step is computed from all of its X, and at the first from all of initial_h."""
    inputs = failure.inputs
    poisoned = np.isnan(inputs["X"]).any(axis=2) & failure.is_live()
    if "initial_h" in inputs:
        poisoned[0] |= np.isnan(inputs["initial_h"][0]).any(axis=1)
    return np.isfinite(failure.actual["Y"][:, 0][poisoned]).any()


def overflow(failure):
    exact = stored(failure.folder / "expected.npz", failure.call)
    return all_finite(failure.inputs) and all_finite(exact) and not all_finite(failure.actual)


def leaked_from_padding(failure):
    live = failure.inputs | {"X": failure.inputs["X"][failure.is_live()]}
    return all_finite(live) and not all_finite(failure.actual)


def depends_on_earlier_calls(failure):
    """The script had passed the first call, and this one has its inputs."""
    first = stored(failure.folder / "inputs.npz", 0)
    return failure.call > 0 and all(np.array_equal(first[name], failure.inputs[name]) for name in first)


SEEN_IN_THE_ARRAYS = {
    "call.depends-on-earlier-calls": depends_on_earlier_calls,
    "clip.before-output-peephole": partial(lstm_reproduces, clip_before_peephole=True),
    "clip.cell": partial(lstm_reproduces, clip_gates=False, clip_cell=True),
    "state.final-first-row-only": final_state_of_the_first_row,
    "state.final-initial": final_states_never_updated,
    "state.leaked": state_leaked,
    "non-finite.leaked-from-padding": leaked_from_padding,
    "non-finite.overflow": overflow,
    "non-finite.swallowed": swallowed,
}


def invalid(path):
    try:
        onnx.checker.check_model(path, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return True
    return False


def frozen_size(path):
    """It runs at the sizes of the first call, which it was exported with, and not at those of every later one."""
    session, archive, runs = on_the_cpu(onnx.load(path)), path.with_name("inputs.npz"), []
    for call in sorted({name.partition("/")[0] for name in np.load(archive).files}):
        expected = stored(path.with_name("expected.npz"), call)
        try:
            outputs = session.run(list(expected), stored(archive, call))
            runs.append([each.shape for each in outputs] == [each.shape for each in expected.values()])
        except Exception:  # onnxruntime's errors share no other base
            runs.append(False)
    return runs[0] and not all(runs)


SEEN_IN_THE_EXPORT = {"export.invalid": invalid, "export.frozen-size": frozen_size}


def on_the_cpu(model):
    return onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])


def edits_reproduce(failure, names):
    for node in failure.model.graph.node:
        if node.op_type in ("RNN", "GRU", "LSTM"):
            for name in names:
                EDITS[name](node, failure)
    outputs = on_the_cpu(failure.model).run(list(failure.actual), failure.inputs)
    error = max(np.abs(ours - theirs).max() for ours, theirs in zip(outputs, failure.actual.values(), strict=True))
    return error <= TOLERANCES[failure.inputs["X"].dtype.name]


def is_confirmed(folder, names):
    if "state.final-initial" in names and len(names) > 1:  # it leaves Y to show the other causes
        failure, others = Failure(folder), [name for name in names if name != "state.final-initial"]
        is_unchanged, failure.actual = final_states_never_updated(failure), {"Y": failure.actual["Y"]}
        seen = SEEN_IN_THE_ARRAYS.get(others[0]) if len(others) == 1 else None
        return is_unchanged and (seen(failure) if seen else edits_reproduce(failure, others))
    if len(names) == 1 and names[0] in SEEN_IN_THE_EXPORT:
        return SEEN_IN_THE_EXPORT[names[0]](folder / "exported.onnx")
    if len(names) == 1 and names[0] in SEEN_IN_THE_ARRAYS:
        return SEEN_IN_THE_ARRAYS[names[0]](Failure(folder))
    if not names or set(names) - set(EDITS):
        sys.exit(f"There is no check for {', '.join(set(names) - set(EDITS)) or 'a fault without a cause'}.")
    return edits_reproduce(Failure(folder), names)


if __name__ == "__main__":
    folder = Path(sys.argv[-1])
    diagnosis = json.loads((folder / "diagnosis.json").read_text())["diagnosis"] or {"causes": []}
    names = sorted({cause["change"] for cause in diagnosis["causes"] if not cause["allowed"]})
    if not is_confirmed(folder, names):
        sys.exit(f"Not confirmed: {', '.join(names)}.")
    print(f"Confirmed: {', '.join(names)}.")
