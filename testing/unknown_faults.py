"""Faults that no convention describes. Each edits a node in place."""

import numpy as np


def random_weights(node, random):
    for tensor in node.weights.values():
        tensor[...] = random.permuted(tensor.ravel()).reshape(tensor.shape)


def one_scaled_row(node, random):
    matrix = node.weights[random.choice(["W", "R"])]
    matrix[random.integers(len(matrix)), random.integers(matrix.shape[1])] *= random.choice([1.05, 1.5, 3, -1])


def one_changed_weight(node, random):
    tensor = node.weights[random.choice(list(node.weights))]
    tensor.flat[random.integers(tensor.size)] += 0.5


def noisy_weights(node, random):
    node.weights["R"] *= 1 + random.normal(0, 0.1, node.weights["R"].shape)


def weak_last_unit(node, random):
    node.weights["R"][..., -1] *= random.choice([0.9, 0.5])


def two_units_exchanged(node, random):
    node.weights["R"][..., :2] = node.weights["R"][..., 1::-1].copy()


def one_offset_feature(node, random):
    amount = random.choice([0.02, 0.3])

    def edit(feed):
        X = feed["X"].copy()
        X[..., 0] += amount
        return {"X": X}

    node.before.append(edit)


def smeared_inputs(node, random):
    node.before.append(lambda feed: {"X": 0.7 * feed["X"] + 0.3 * np.roll(feed["X"], 1, axis=0)})


def unevenly_scaled_outputs(node, random):
    factors = np.linspace(1, random.choice([1.004, 1.04, 0.8]), node.hidden)

    def edit(outputs):
        return {name: (tensor * factors).astype(tensor.dtype) for name, tensor in outputs.items()}

    node.after.append(edit)


def a_late_nan(node, random):
    _add_to_one_late_value(node, random, np.nan)


def one_wrong_output(node, random):
    _add_to_one_late_value(node, random, random.choice([0.003, 0.3]))


def _add_to_one_late_value(node, random, amount):
    where = random.random(3)

    def edit(outputs):
        Y = outputs["Y"].copy()
        Y[(-2, *(where * Y.shape[1:]).astype(int))] += amount
        return {"Y": Y}

    node.after.append(edit)


UNKNOWN_FAULTS = (
    random_weights, one_scaled_row, a_late_nan, one_changed_weight, noisy_weights, weak_last_unit, two_units_exchanged,
    one_offset_feature, smeared_inputs, unevenly_scaled_outputs, one_wrong_output,
)  # fmt: skip
