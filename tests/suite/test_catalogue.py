from itertools import combinations, product

import numpy as np
import pytest

from conformance.attribution.observation import Observation
from conformance.errors import InputError
from conformance.reference.arithmetic import Rounded
from conformance.runtimes.base import Target
from conformance.suite.cases.layer import LayerCase
from conformance.suite.catalogue.loading import expand
from conformance.suite.catalogue.pairwise import cover
from conformance.suite.catalogue.selection import select
from conformance.suite.check import Check
from conformance.suite.goldens.making import measured_golden

FACTORS = {"a": [0, 1, 2, 3], "b": [0, 1, 2], "c": [0, 1, 2], "d": [0, 1], "e": [0, 1]}


def allowed(row):
    """Whatever has a = 3 has b = 0, and so cannot have d = 1, though nothing forbids that pair by itself."""
    return not (row.get("a") == 3 and row.get("b", 0) != 0) and not (row.get("b") == 0 and row.get("d") == 1)


def meetings(rows, strength):
    return {chosen for row in rows for chosen in combinations(sorted(row.items()), strength)}


@pytest.mark.parametrize(("strength", "most"), [(1, 5), (2, 18)])
def test_few_rows_cover_all_that_can_meet(strength, most):
    every = [dict(zip(FACTORS, values, strict=True)) for values in product(*FACTORS.values())]
    rows = cover(FACTORS, allowed, strength)
    assert meetings(rows, strength) == meetings(filter(allowed, every), strength)
    assert all(allowed(row) and row.keys() == FACTORS.keys() for row in rows)
    assert len(rows) <= most


def test_the_rows_stay_as_they_are_since_stored_goldens_depend_on_them():
    rows = cover({"a": "xyz", "b": "01", "c": "pq"}, lambda row: True)
    assert ["".join(row[key] for key in "abc") for row in rows] == ["x0p", "x1q", "y0q", "y1p", "z0p", "z1q"]


def test_quick_needs_a_quick_case():
    with pytest.raises(InputError, match="quick = true"):
        select(expand({"cell": "rnn"}), quick=True)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"cell": "rnn", "cell_state": 100}, "needs an LSTM"),
        ({"non_finite": "nan-padding"}, "no padding"),
        ({"preactivation": 1e6, "dtype": "float16"}, "range of float16"),
        ({"row_scale": 0}, "row_scale has to be"),
        ({"overridable": True}, "needs `fed`"),
        ({"threads": 0}, "threads has to be"),
        ({"cell": "gru"}, 'cell has to be one of "rnn", "gru-before"'),
        ({"layout": True}, "layout has to be one of 0, 1"),
        ({"steps": 2.5}, "steps has to be a whole number"),
        ({"clip": float("inf")}, "clip has to be a finite number"),
    ],
)
def test_keys_that_make_no_case_are_refused(keys, words):
    with pytest.raises(InputError, match=words):
        expand(keys)


@pytest.mark.parametrize("size", [8.0, 300.0, 1e6])
@pytest.mark.parametrize("key", ["preactivation", "cell_state", "hidden_state", "input_scale", "row_scale"])
def test_a_magnitude_is_reached_and_leaves_the_case_well_conditioned(key, size):
    case = LayerCase(hidden_size=19, **{key: size})
    golden = measured_golden(case)
    case.vet(golden)
    largest = {"cell_state": golden.expected["Y_c"], "hidden_state": golden.given["initial_h"]}
    assert 0.7 * size <= np.abs(largest.get(key, golden.given["X"])).max() <= 1.5 * size
    in_tf32 = {name: tensor.astype(np.float32) for name, tensor in case.expect(golden.given, Rounded(11)).items()}
    assert Check(case, golden, Target("", tf32=True), "node").compare(Observation(in_tf32)).comparison.passes


def test_nan_spreads_through_its_own_row_from_its_own_step():
    golden = measured_golden(LayerCase(non_finite="nan"))
    ((step, row, _),) = np.argwhere(np.isnan(golden.given["X"]))
    wanted = np.zeros(golden.expected["Y"].shape, bool)
    wanted[step:, :, row] = True
    assert step > 0
    np.testing.assert_array_equal(np.isnan(golden.expected["Y"]), wanted)
    assert np.isfinite(golden.expected["other/Y"]).all()
