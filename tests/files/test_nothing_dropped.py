"""Every array in a file of inputs or outputs is returned, or the file is refused with that array's name."""

import json
import zipfile

import h5py
import numpy as np
import onnx
import pytest
import safetensors.numpy
import torch

from conformance.errors import InputError
from conformance.files.tensors import arrays_from, read_tensors

Y = np.float32([1.5, 2.5])
COMPLEX, WORDS = Y.astype(np.complex64), np.array(["a", "b"])


def save(path, other):
    """Y, and `other` under the name h."""
    if path.suffix == ".npz":
        np.savez(path, Y=Y, h=other)
    elif path.suffix == ".pt":
        torch.save({"Y": torch.tensor(Y), "h": other}, path)
    elif path.suffix == ".json":
        path.write_text(json.dumps({"Y": Y.tolist(), "h": other}))
    elif path.suffix == ".safetensors":
        safetensors.numpy.save_file({"Y": Y, "h": other}, path)
    elif path.suffix == ".h5":
        with h5py.File(path, "w") as file:
            file["Y"], file["h"] = Y, other
    else:
        path.mkdir()
        for name, array in {"Y": Y, "h": other}.items():
            onnx.save_tensor(onnx.numpy_helper.from_array(array, name), path / f"{name}.pb")
    return path


@pytest.mark.parametrize(
    ("suffix", "other"),
    [
        (".npz", COMPLEX),
        (".npz", WORDS),
        (".npz", np.zeros(2, "f4,i4")),
        (".pt", torch.tensor(COMPLEX)),
        (".pt", [[1.5, 2.5]]),
        (".pt", 1.5),
        (".pt", np.float32(1.5)),
        (".pt", COMPLEX),
        (".pt", ["a"]),
        (".json", ["a", "b"]),
        (".json", []),
        (".json", True),
        (".json", "[1.5, 2.5]"),
        (".safetensors", COMPLEX),
        (".h5", COMPLEX),
        (".h5", WORDS.astype("S")),
        ("", COMPLEX),
        ("", WORDS.astype(object)),
    ],
)
def test_what_is_not_real_numbers_is_refused_by_name_except_among_weights(tmp_path, suffix, other):
    path = save(tmp_path / f"saved{suffix}", other)
    with pytest.raises(InputError, match="its entry 'h'"):
        read_tensors(path, strict=True)
    np.testing.assert_equal(read_tensors(path).arrays, {"Y": Y})


def test_pickled_objects_are_refused_by_name(tmp_path):
    with pytest.raises(InputError, match="its entry 'h': it holds pickled"):
        read_tensors(save(tmp_path / "saved.npz", np.array([{}], object)))


@pytest.mark.parametrize("suffix", [".npz", ".pt", ".json", ".safetensors", ".h5", ""])
def test_booleans_are_returned(tmp_path, suffix):
    mask = np.array([[True, False]])
    other = {".pt": torch.tensor(mask), ".json": mask.tolist()}.get(suffix, mask)
    np.testing.assert_array_equal(read_tensors(save(tmp_path / f"saved{suffix}", other)).arrays["h"], mask, strict=True)


def test_an_array_in_an_attribute_is_refused(tmp_path):
    with h5py.File(tmp_path / "saved.h5", "w") as file:
        file["Y"], file.attrs["h"], file.attrs["epoch"] = Y, Y, 3
    with pytest.raises(InputError, match="'h' is an attribute"):
        read_tensors(tmp_path / "saved.h5", strict=True)


def test_members_of_an_archive_count_whatever_their_suffix(tmp_path):
    path = save(tmp_path / "saved.npz", Y)
    with zipfile.ZipFile(path, "a") as archive, archive.open("H", "w") as member:
        np.save(member, -Y)
    np.testing.assert_equal(read_tensors(path).arrays, {"Y": Y, "h": Y, "H": -Y})
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("c.csv", "1.5,2.5")
    with pytest.raises(InputError, match=r"'c\.csv' is not a NumPy array"):
        read_tensors(path, strict=True)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('{"step": 0, "label": 0}\n{"step": 1, "label": 1}', {"label": [0, 1]}),
        ('{"level": "info", "y": 1.5}\n{"level": "info", "y": 2.5}', {"y": Y}),
        ('{"data": [1.5, 2.5], "shape": [2], "h": [3.5]}', {"data": Y, "h": [3.5]}),
        (
            '{"name": "Y", "data": [1.5, 2.5], "h": [3.5]}\n{"name": "c", "data": [4.5]}',
            {"Y": Y, "h": [3.5], "c": [4.5]},
        ),
        ('{"Y": {"0": 1.5, "1": 2.5}}', {"Y": Y}),
        ("y = [1.5, 2.5]\nY = [3.5]", {"y": Y, "Y": [3.5]}),
        ("Y:\n1.5 2.5\nh:\n3.5\n", {"Y": Y, "h": [3.5]}),
        ("Y = [1.5, 2.5]\nh = [-Infinity]", {"Y": Y, "h": [-np.inf]}),
    ],
)
def test_every_array_of_a_text_is_returned(tmp_path, text, expected):
    (tmp_path / "saved.txt").write_text(text)
    np.testing.assert_equal(read_tensors(tmp_path / "saved.txt", strict=True).arrays, expected)


@pytest.mark.parametrize("text", ["h =\n 1.5\nh =\n 2.5", "float h[1] = {1.5};\nfloat h[] = {2.5};"])
def test_a_name_that_is_used_twice_is_refused(tmp_path, text):
    (tmp_path / "saved.txt").write_text(text)
    with pytest.raises(InputError, match="'h' is used for two arrays"):
        read_tensors(tmp_path / "saved.txt")


def test_arrays_that_a_program_holds():
    assert list(arrays_from({"Y": Y, "h": COMPLEX})) == ["Y"]
    with pytest.raises(InputError, match="'h' is of type complex64"):
        arrays_from({"Y": Y, "h": COMPLEX}, strict=True)
