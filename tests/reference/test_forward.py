"""The reference against code that shares nothing with it."""

import itertools

import numpy as np
import pytest
import torch

from conformance.errors import InputError
from conformance.reference.forward import run
from conformance.reference.layer import Feed, Layer
from conformance.reference.program import joined_directions, run_stack

TORCH_GATES = {"rnn": "h", "gru": "rzn", "lstm": "ifgo"}


def layers_of(module, cell):
    def both(name, depth):
        suffixes = ["", "_reverse"][: 1 + module.bidirectional]
        return np.stack([getattr(module, f"{name}_l{depth}{suffix}").detach().numpy() for suffix in suffixes])

    return [
        Layer(
            cell,
            both("weight_ih", depth),
            both("weight_hh", depth),
            np.concatenate([both("bias_ih", depth), both("bias_hh", depth)], axis=1) if module.bias else None,
            projection=both("weight_hr", depth) if module.proj_size else None,
            direction="bidirectional" if module.bidirectional else "forward",
            reset_after=True,
            gates=TORCH_GATES[cell],
        )
        for depth in range(module.num_layers)
    ]


@pytest.mark.parametrize(
    ("cell", "projection", "bidirectional", "bias", "depth", "ragged"),
    [
        (*cell, *rest)
        for cell in [("rnn", 0), ("gru", 0), ("lstm", 0), ("lstm", 2)]
        for rest in itertools.product([False, True], [False, True], [1, 3], [False, True])
    ],
)
def test_agrees_with_torch_in_float64(cell, projection, bidirectional, bias, depth, ragged):
    torch.manual_seed(0)
    options = {"proj_size": projection} if projection else {}
    module = getattr(torch.nn, cell.upper())(3, 5, depth, bias=bias, bidirectional=bidirectional, **options).double()
    count = depth * (1 + bidirectional)
    X, h, c = (torch.randn(shape).double() for shape in [(6, 4, 3), (count, 4, projection or 5), (count, 4, 5)])
    lengths = [2, 6, 1, 4] if ragged else [6] * 4
    packed = torch.nn.utils.rnn.pack_padded_sequence(X, lengths, enforce_sorted=False)
    with torch.no_grad():
        Y, states = module(packed, (h, c) if cell == "lstm" else h)

    feed = Feed(X.numpy(), np.array(lengths), h.numpy(), c.numpy() if cell == "lstm" else None)
    ours = run_stack(layers_of(module, cell), feed)

    assert np.abs(joined_directions(ours["Y"]) - torch.nn.utils.rnn.pad_packed_sequence(Y)[0].numpy()).max() < 1e-12
    for name, state in zip(["Y_h", "Y_c"], states if cell == "lstm" else [states], strict=False):
        assert np.abs(ours[name] - state.numpy()).max() < 1e-12


@pytest.mark.parametrize("cell", ["rnn", "gru", "lstm"])
def test_guided_by_its_own_output_it_gives_the_same(cell):
    torch.manual_seed(1)
    (layer,) = layers_of(getattr(torch.nn, cell.upper())(3, 5, bidirectional=True).double(), cell)
    feed = Feed(np.random.default_rng(0).normal(size=(6, 3, 3)), np.array([3, 0, 6]))
    free = run(layer, feed)
    for name, tensor in run(layer, feed, forced_states=free["Y"]).items():
        assert np.abs(tensor - free[name]).max() < 1e-14


def test_no_steps_returns_the_initial_state():
    layer = Layer("gru", np.ones((1, 6, 3)), np.ones((1, 6, 2)))
    outputs = run(layer, Feed(np.zeros((0, 4, 3)), initial_h=np.full((1, 4, 2), 0.5)))
    assert outputs["Y"].shape == (0, 1, 4, 2)
    assert (outputs["Y_h"] == 0.5).all()


def test_a_wrong_shape_says_what_was_expected():
    layer = Layer("gru", np.ones((1, 6, 3)), np.ones((1, 6, 2)))
    with pytest.raises(InputError, match=r"expected X as \[time, batch, 3\], found \[2, 1, 4\]"):
        run(layer, Feed(np.zeros((2, 1, 4))))
