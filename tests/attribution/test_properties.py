"""On random models, with torch as the port: no fault above the stated tolerance passes, and no sound port fails."""

import copy

import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import conformance
from testing.torch_modules import FAULTS
from tests.diagnosis.models import Regressor, export

MODELS = st.builds(
    Regressor,
    cell=st.sampled_from(["RNN", "GRU", "LSTM"]),
    hidden=st.sampled_from([2, 5, 16]),
    offset=st.sampled_from([0.0, 0.0, 40.0, 1013.0]),
    seed=st.integers(0, 10**6),
)
SIZES = st.tuples(st.integers(2, 12), st.integers(1, 3), st.just(Regressor.WIDTH))


@settings(max_examples=25)
@given(MODELS, SIZES, st.sampled_from([None, 4, 6]))
def test_no_sound_port_is_called_faulty(module, sizes, decimals):
    x = torch.randn(sizes)
    y = module(x).detach().numpy()
    result = conformance.diagnose(export(module, x), x, y if decimals is None else y.astype(float).round(decimals))
    assert result.verdict in ("match", "inconclusive"), result


@settings(max_examples=25)
@given(MODELS, SIZES, st.sampled_from(FAULTS), st.integers(-18, -2), st.integers(0, 100))
def test_no_fault_above_the_stated_tolerance_passes(module, sizes, fault, octave, place):
    x, port = torch.randn(sizes), copy.deepcopy(module)
    fault(port, np.random.default_rng(place), 2.0**octave)
    exact = copy.deepcopy(module).double()(x.double())
    y = port(x).detach()
    result = conformance.diagnose(export(module, x), x, y, seconds=0.1, accept="precision")
    if result.conforms:
        assert (y - exact).abs().max() <= result.diagnosis.tolerance, result
        assert result.diagnosis.tolerance <= 1e-3 + 16 * np.spacing(y.abs().max().numpy())
