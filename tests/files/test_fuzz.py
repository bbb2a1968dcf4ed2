"""Whatever a file holds, reading it gives arrays or an InputError."""

import json

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as numpy_st

from conformance.errors import InputError
from conformance.files.tensors import read_tensors, write_tensors

QUICK = settings(max_examples=150, derandomize=True, deadline=None, database=None)
FRAGMENTS = [
    *"[](){},;:=\"'#.-+e \n\t|\x00\u0663",
    *("1", "0.5", "-2.", "1e999", "1e-9999", "9" * 30, "nan", "inf", "...", "1,5", "null", "x", "y =", "[1.5]", "[]"),
    *("array(", "tensor(", "dtype=float16", "dtype=int64", "dtype=bfloat16", "dtype=S", "grad_fn=<A>", "w[2] ="),
]
KEYS = ["polygraphy_class", "lst", "outputs", "values", "array", "shape", "data", "dtype", "a", ""]
WORDS = ["RunResults", "IterationResult", "LazyArray", "ndarray", "float32", "NaN", "AAAA"]
DOCUMENTS = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 3) | st.floats() | st.sampled_from(WORDS),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=3),
    max_leaves=12,
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz")


def check(path, content):
    path.write_bytes(content)
    try:
        file = read_tensors(path)
    except InputError:
        return
    assert file.arrays
    for name, resolution in file.resolution.items():
        assert resolution.shape == file.arrays[name].shape
        assert (resolution >= 0).all()


@QUICK
@given(st.sampled_from(["", "[", "x = tensor(["]), st.lists(st.sampled_from(FRAGMENTS), max_size=14), st.booleans())
def test_text(folder, opening, fragments, close):
    closing = {"[": "]", "x = tensor([": "])"}.get(opening, "") if close else ""
    check(folder / "a.txt", (opening + "".join(fragments) + closing).encode())


@QUICK
@given(DOCUMENTS)
def test_json(folder, document):
    check(folder / "a.json", json.dumps(document).encode())


@pytest.mark.filterwarnings("ignore")  # NumPy warns of some damaged headers before it fails on them
@pytest.mark.parametrize("suffix", [".npy", ".npz", ".safetensors", ".pb", ".onnx"])
def test_damaged_files(folder, suffix):
    path, array = folder / f"a{suffix}", np.ones((2, 2), np.float32)
    if suffix == ".onnx":
        graph = onnx.helper.make_graph([], "g", [], [], [onnx.numpy_helper.from_array(array, "w")])
        onnx.save(onnx.helper.make_model(graph), path, save_as_external_data=True, size_threshold=0, location="data")
    else:
        write_tensors(path, {"w": array})
    sound = path.read_bytes()

    @settings(QUICK, max_examples=QUICK.max_examples // 2)
    @given(st.dictionaries(st.integers(0, len(sound) - 1), st.integers(0, 255), min_size=1, max_size=3))
    def damaged(changes):
        check(path, bytes(changes.get(index, byte) for index, byte in enumerate(sound)))

    damaged()


@QUICK
@given(
    numpy_st.arrays(np.float64, numpy_st.array_shapes(max_side=3), elements=st.floats(-1e6, 1e6)),
    st.sampled_from([".3f", ".6g", ".2e"]),
)
def test_printed_numbers_are_within_their_resolution(folder, array, style):
    (folder / "a.txt").write_text(np.array2string(array, formatter={"float": lambda value: format(value, style)}))
    file = read_tensors(folder / "a.txt")
    if "" in file.resolution and file.resolution[""].any():
        assert (np.abs(file.arrays[""] - array) <= file.resolution[""] * 1.0001 + 1e-9 * np.abs(array) + 1e-300).all()
    else:  # whole numbers are taken to be exact
        np.testing.assert_allclose(file.arrays[""], array, rtol=1e-5)
