"""Weights of other recurrent layers are called what they are, and never read as a plain cell."""

import numpy as np
import pytest
from click.testing import CliRunner

from conformance.cli import main

CELL = {"weight_ih": (16, 3), "weight_hh": (16, 4)}
LSTM = {f"{name}_l0": shape for name, shape in CELL.items()}
MAMBA = {"A_log": (8, 4), "D": (8,), "x_proj.weight": (10, 8), "dt_proj.weight": (8, 2), "conv1d.weight": (8, 1, 4)}
OTHERS = [
    ("a Mamba", MAMBA),
    ("a gated delta net", {"A_log": (2,), "in_proj_qkvz.weight": (16, 4), "conv1d.weight": (12, 1, 4)}),
    ("an RWKV", {"time_decay": (4,), "receptance.weight": (4, 4), "key.weight": (4, 4)}),
    ("an xLSTM", {"igate_preact.weight": (2, 4), "fgate_preact.weight": (2, 4), "multihead_norm.weight": (4,)}),
    ("layer-norm", CELL | {"layernorm_i.weight": (16,), "layernorm_h.weight": (16,), "layernorm_c.weight": (4,)}),
    ("layer-norm", {"i2h.weight": (16, 3), "h2h.weight": (16, 4), "ln_cell.weight": (4,)}),
    ("ConvGRU", {f"conv{gate}.weight": (4, 7, 3, 3) for gate in "zrq"}),
    ("ConvGRU", {"conv_lstm.cell_list.0.conv.weight": (16, 7, 3, 3)}),
]


def inspect(tmp_path, shapes, *words):
    random = np.random.default_rng(0)
    np.savez(tmp_path / "w.npz", **{key: random.normal(size=shape) for key, shape in shapes.items()})
    return CliRunner().invoke(main, ["inspect", str(tmp_path / "w.npz"), *words])


def under(module, shapes):
    return {f"{module}.{key}": shape for key, shape in shapes.items()}


@pytest.mark.parametrize(("kind", "shapes"), OTHERS)
@pytest.mark.parametrize("words", [(), ("--convention", "pytorch")])
def test_they_are_named_with_the_way_to_bring_the_model(tmp_path, kind, shapes, words):
    result = inspect(tmp_path, under("layers.0.mixer", shapes), *words)
    assert result.exit_code == 2
    assert all(part in result.output for part in (kind, "ONNX", "conformance add --module")), result.output


def test_plain_layers_beside_them_can_be_chosen(tmp_path):
    shapes = under("mixer", MAMBA) | under("rnn", LSTM)
    assert "choose them with --module" in inspect(tmp_path, shapes).output
    assert 'LSTM "rnn' in inspect(tmp_path, shapes, "--module", "rnn").output


@pytest.mark.parametrize("beside", [{"ln_h.weight": (4,), "ln_h.bias": (4,)}, {"front.weight": (3, 2, 3, 3)}])
@pytest.mark.parametrize("cell", [LSTM, CELL])
def test_a_plain_cell_beside_a_norm_or_a_convolution_is_read(tmp_path, cell, beside):
    result = inspect(tmp_path, under("conv_lstm", under("rnn", cell) | beside))
    assert 'LSTM "conv_lstm' in result.output
