"""A user's own engine, described in TOML. The engine here is written out in NumPy."""

import numpy as np
import pytest
import torch

import conformance
from conformance.errors import InputError

ENGINE = """
name = "my engine"
matrices = "in x out"
naming = "flat"

[gru]
gates = "nzr"
reset = "after"
update = "replaces"

[gru.arrays]
wx = "W"
bx = "Wb"
wh = "R"
inner = "Rb:n"
"""
X = np.random.default_rng(0).normal(size=(6, 2, 3)).astype(np.float32)


@pytest.fixture
def module():
    torch.manual_seed(0)
    return torch.nn.GRU(3, 4)


def engine(wx, bx, wh, inner):
    h, outputs = np.zeros((2, 4)), []
    for x in X:
        (xn, xz, xr), (hn, hz, hr) = np.split(x @ wx.reshape(3, 12) + bx, 3, 1), np.split(h @ wh.reshape(4, 12), 3, 1)
        z, r = 1 / (1 + np.exp(-xz - hz)), 1 / (1 + np.exp(-xr - hr))
        h = (1 - z) * h + z * np.tanh(xn + r * (hn + inner))
        outputs.append(h)
    return np.array(outputs, np.float32)


def test_convert_writes_the_buffer_that_the_engine_reads(module, tmp_path):
    (toml := tmp_path / "Engine.toml").write_text(ENGINE, encoding="utf-16")
    conformance.convert(module, path := tmp_path / "w.bin", target=str(toml))
    outputs = engine(*np.split(np.fromfile(path, np.float32), [36, 48, 96]))
    np.testing.assert_allclose(outputs, module(torch.tensor(X))[0].detach(), atol=1e-6)
    assert conformance.diagnose(path, X, outputs, convention=str(toml), raw_dtype="float32").verdict == "match"


def test_the_convention_that_a_diagnosis_finds_is_saved_and_makes_the_port_right(module, tmp_path):
    def port(weights):
        """It takes torch's arrays, but reads R without transposing it, and has z first."""
        order = np.r_[4:8, 0:4, 8:12]
        own = {name: torch.tensor(np.asarray(array)) for name, array in weights.items()}
        own["weight_hh_l0"] = own["weight_hh_l0"].reshape(4, 12).T
        other = torch.nn.GRU(3, 4)
        other.load_state_dict({name: array[order] for name, array in own.items()})
        return other(torch.tensor(X))[0].detach()

    weights, toml = module.state_dict(), tmp_path / "port.toml"
    found = conformance.diagnose(weights, X, port(weights), save_convention=toml)
    assert {cause.kind for cause in found.causes} == {"gate-order", "weight-layout"}
    assert conformance.diagnose(weights, X, port(weights), convention=toml).verdict == "match"
    torch.testing.assert_close(port(conformance.convert(weights, target=toml).arrays), module(torch.tensor(X))[0])


def test_a_fault_that_is_no_layout_is_not_saved(module, tmp_path):
    weights = {name: tensor.clone() for name, tensor in module.state_dict().items()}
    module.bias_ih_l0.data.zero_()
    result = conformance.diagnose(weights, X, module(torch.tensor(X))[0], save_convention=tmp_path / "port.toml")
    assert ("No convention was saved" in str(result), list(tmp_path.iterdir())) == (True, [])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("gates =", "gate =", "Did you mean gates"),
        ('"nzr"', '"nzz"', "letters z, r, n"),
        ('reset = "after"', "", "lacks reset"),
        ('"in x out"', '"columns"', 'one of "out x in", "in x out"'),
        ('wh = "R"', 'wh = "R:zr"', "R:n must be in one array"),
        ('"Rb:n"', '"Rb:f"', "no Rb:f"),
        ('"Wb"', "3", "expected W, R"),
        ('naming = "flat"', "batch_first = 3", "true or false"),
        ("[gru]", "[gru", "not valid TOML"),
    ],
)
def test_mistakes_in_the_file_are_named(module, tmp_path, old, new, message):
    (toml := tmp_path / "engine.toml").write_text(ENGINE.replace(old, new))
    with pytest.raises(InputError, match=f"engine.toml.*{message}"):
        conformance.convert(module, target=toml)
