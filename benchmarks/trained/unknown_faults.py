"""Faults that no cause describes. Each edits a node in place, by an amount that grows with `strength`."""

import numpy as np


def one_scaled_row(node, random, strength):
    matrix = node.weights[random.choice(["W", "R"])]
    matrix[random.integers(len(matrix)), random.integers(matrix.shape[1])] *= 1 + strength


def one_changed_weight(node, random, strength):
    tensor = node.weights[random.choice(list(node.weights))]
    tensor.flat[random.integers(tensor.size)] += strength


def other_training_run(node, random, strength):
    """As a few more steps of training would: a change of low rank, unlike any rounding."""
    for matrix in node.weights["R"]:
        matrix += strength * matrix.std() * np.outer(*(random.normal(size=size) for size in matrix.shape))


def noisy_biases(node, random, strength):
    node.weights["B"] += strength * random.normal(size=node.weights["B"].shape)


def two_units_mixed(node, random, strength):
    pair = random.choice(node.hidden, 2, replace=False)
    R = node.weights["R"]
    R[..., pair] += strength * (R[..., pair[::-1]] - R[..., pair])


def weak_vector_tail(node, random, strength):
    node.weights["R"][..., -3:] *= 1 - strength


def noisy_inputs(node, random, strength):
    seed = random.integers(2**32)

    def edit(feed):
        X = feed["X"]
        noise = np.random.default_rng(seed).normal(0, strength * X.std(), X.shape)
        return {"X": X + noise.astype(X.dtype)}

    node.before.append(edit)


def one_wrong_value(node, random, strength):
    where = random.random(4)

    def edit(outputs):
        Y = outputs["Y"].copy()
        Y[tuple((where * Y.shape).astype(int))] += strength
        return {"Y": Y}

    node.after.append(edit)


def fading_outputs(node, random, strength):
    def edit(outputs):
        Y = outputs["Y"]
        by_step, by_unit = (np.linspace(1, 0, size, endpoint=False)[::-1] for size in (len(Y), Y.shape[-1]))
        return {"Y": Y * (1 - strength * by_step[:, None, None, None] * by_unit)}

    node.after.append(edit)


UNKNOWN_FAULTS = (
    one_scaled_row, one_changed_weight, other_training_run, noisy_biases, two_units_mixed, weak_vector_tail,
    noisy_inputs, one_wrong_value, fading_outputs,
)  # fmt: skip
