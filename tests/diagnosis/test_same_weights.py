"""`--against` spends little on weights that no rearrangement could turn into each other."""

from dataclasses import replace

import numpy as np

from conformance.diagnosis.arrays.same_weights import share_numbers
from conformance.reference.layer import Layer


def drawn(seed):
    random = np.random.default_rng(seed)
    return Layer("gru", random.uniform(-1, 1, (1, 48, 8)), random.uniform(-1, 1, (1, 48, 16)))


def test_rearranged_negated_scaled_or_rounded_weights_are_the_same_numbers():
    layer, other = drawn(0), drawn(1)
    moved = -3 * np.random.default_rng(2).permuted(layer.R.ravel()).reshape(layer.R.shape)
    assert share_numbers(layer, replace(other, R=moved), 2.0**-24, 0.0)
    assert share_numbers(layer, replace(other, W=layer.W.astype(np.float16)), 2.0**-11, 0.0)
    assert share_numbers(layer, replace(other, W=layer.W.round(3)), 2.0**-24, 5e-4)


def test_weights_from_the_same_distribution_are_not():
    for unit in (2.0**-24, 2.0**-11, 2.0**-8):
        assert not share_numbers(drawn(0), drawn(1), unit, 0.0)
