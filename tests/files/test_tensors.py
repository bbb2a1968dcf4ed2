import argparse
import os
import subprocess
import sys
import wave
from pathlib import Path

import h5py
import ml_dtypes
import numpy as np
import onnx
import pytest
import safetensors.torch
import torch

from conformance.errors import InputError
from conformance.files.models import read_model
from conformance.files.tensors import arrays_from, read_tensors, write_tensors, write_updated

A = np.random.default_rng(0).normal(size=(3, 4))


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16, ml_dtypes.bfloat16, np.int64])
@pytest.mark.parametrize("suffix", [".npz", ".safetensors", ".pt", ".h5"])
def test_named_arrays_come_back_as_written(tmp_path, suffix, dtype):
    arrays = {"layer/kernel": (A * 9).astype(dtype).T, "file": np.array(2, dtype)}
    write_tensors(path := tmp_path / f"pesos ñ{suffix}", arrays)
    file = read_tensors(path)
    assert {name: (each.dtype, each.shape, each.tobytes()) for name, each in file.arrays.items()} == {
        name: (each.dtype, each.shape, each.tobytes()) for name, each in arrays.items()
    }
    assert not file.resolution


@pytest.mark.parametrize("suffix", [".npy", ".pb", ".csv", ".json", ".bin", ".pt", ".npz"])
def test_one_unnamed_array(tmp_path, suffix):
    write_tensors(path := tmp_path / f"one{suffix}", {"": A})
    np.testing.assert_equal(read_tensors(path, raw_dtype="float64").arrays, {"": A.ravel() if suffix == ".bin" else A})


def test_files_of_the_real_writers(tmp_path):
    tensor = torch.tensor(A).bfloat16()
    safetensors.torch.save_file({"w": tensor}, tmp_path / "w.safetensors")
    np.testing.assert_array_equal(read_tensors(tmp_path / "w.safetensors").arrays["w"].astype("f4"), tensor.float())
    np.savez_compressed(tmp_path / "w.npz", np.asfortranarray(A), big=A.astype(">f8"), note="text")
    np.testing.assert_equal(arrays := read_tensors(tmp_path / "w.npz").arrays, {"arr_0": A, "big": A})
    assert arrays["big"].dtype.isnative


@pytest.mark.parametrize("zipped", [True, False])
def test_checkpoint(tmp_path, zipped):
    module = torch.nn.GRU(2, 3)
    checkpoint = {"epoch": 3, "state_dict": module.state_dict(keep_vars=True), "history": [0.5]}
    torch.save(checkpoint, path := tmp_path / "pytorch_model.bin", _use_new_zipfile_serialization=zipped)
    expected = {f"state_dict.{name}": tensor.numpy() for name, tensor in module.state_dict().items()}
    np.testing.assert_equal(read_tensors(path).arrays, expected)


def test_a_saved_tuple_is_numbered(tmp_path):
    torch.save(torch.nn.LSTM(2, 3)(torch.ones(4, 1, 2)), tmp_path / "outputs.pt")
    shapes = {name: array.shape for name, array in read_tensors(tmp_path / "outputs.pt").arrays.items()}
    assert shapes == {"0": (4, 1, 3), "1": (1, 1, 3), "2": (1, 1, 3)}


def test_pickled_objects_are_never_loaded(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"w": MakesFolder()}, tmp_path / "a.pt")
    torch.save(torch.nn.GRU(2, 3), tmp_path / "b.pt")
    np.savez(tmp_path / "c.npz", w=np.array([MakesFolder()]))
    for name, message in {"a.pt": "could run code", "b.pt": "pickled torch.nn.*GRU", "c.npz": "never loaded"}.items():
        with pytest.raises(InputError, match=message):
            read_tensors(tmp_path / name)
    assert not (tmp_path / "ran").exists()


class Settings:
    made = 0

    def __init__(self):
        Settings.made += 1

    def __reduce__(self):
        return Settings, ()


@pytest.mark.parametrize("zipped", [True, False])
def test_a_checkpoint_with_other_objects_is_read_and_copied_without_making_them(tmp_path, zipped):
    others = {"best": np.float64(0.5), "arguments": argparse.Namespace(rate=0.1, out=Path("runs")), "own": Settings()}
    others |= {"mean": np.asfortranarray(A), "table": torch.eye(2).to_sparse(), "phase": torch.ones(1) * 1j}
    narrow = torch.float8_e4m3fn if zipped else torch.float16  # torch's older format has no float8
    checkpoint = {"w": torch.tensor(A), "scale": torch.ones(2).to(narrow), **others}
    torch.save(checkpoint, tmp_path / "a.pt", _use_new_zipfile_serialization=zipped)
    made = Settings.made
    arrays = read_tensors(tmp_path / "a.pt").arrays
    np.testing.assert_equal(arrays.pop("scale").astype(float), [1, 1])
    np.testing.assert_equal(arrays, {"w": A, "mean": A, "table": np.eye(2)})
    write_updated(tmp_path / "a.pt", tmp_path / "b.pt", {"w": -A})
    assert Settings.made == made
    with torch.sparse.check_sparse_tensor_invariants():
        copy = torch.load(tmp_path / "b.pt", weights_only=False)
    np.testing.assert_equal([copy["w"].numpy(), copy["mean"], copy["best"]], [-A, A, 0.5])
    assert (copy["arguments"], type(copy["own"])) == (others["arguments"], Settings)


@pytest.mark.parametrize("suffix", [".npz", ".safetensors", ".pt", ".h5", ".json"])
def test_a_copy_with_some_arrays_replaced(tmp_path, suffix):
    write_tensors(tmp_path / f"a{suffix}", {"kept": A, "layer/w": A})
    write_updated(tmp_path / f"a{suffix}", tmp_path / f"b{suffix}", {"layer/w": -A})
    np.testing.assert_equal(read_tensors(tmp_path / f"b{suffix}").arrays, {"kept": A, "layer/w": -A})


def test_every_array_saved_into_one_npy_file_is_read(tmp_path):
    with (path := tmp_path / "two.npy").open("wb") as file:
        np.save(file, A)
        np.save(file, A[0])
    np.testing.assert_equal(read_tensors(path).arrays, {"0": A, "1": A[0]})
    path.write_bytes(path.read_bytes() + A.tobytes())
    with pytest.raises(InputError, match="96 bytes follow its last array"):
        read_tensors(path)


def test_float8_in_safetensors_and_a_user_block_in_hdf5(tmp_path):
    safetensors.torch.save_file({"q": torch.ones(2).to(torch.float8_e5m2)}, tmp_path / "w.safetensors")
    np.testing.assert_equal(read_tensors(tmp_path / "w.safetensors").arrays["q"].astype(float), [1, 1])
    with h5py.File(tmp_path / "w.h5", "w", userblock_size=2048) as file:
        file["w"] = A
    np.testing.assert_equal(read_tensors(tmp_path / "w.h5").arrays, {"w": A})


@pytest.mark.parametrize("width", [1, 2, 3, 4])
def test_wav_samples_lie_within_their_resolution(tmp_path, width):
    true = np.tanh(A).reshape(-1, 2)
    codes = (true * (2 ** (8 * width - 1) - 1)).astype(np.int64) + (128 if width == 1 else 0)
    with wave.open(str(path := tmp_path / "a.wav"), "wb") as file:
        file.setparams((2, width, 48000, 0, "NONE", ""))
        file.writeframes(b"".join(int(code).to_bytes(width, "little", signed=width > 1) for code in codes.flat))
    read = read_tensors(path)
    assert (np.abs(read.arrays[""] - true) <= read.resolution[""]).all()
    assert read.resolution[""].max() <= 2.0 ** (2 - 8 * width)
    path.write_bytes(path.read_bytes()[: -2 * width])
    with pytest.raises(InputError, match="cut short"):
        read_tensors(path)


def test_other_kinds_of_model_are_called_what_they_are(tmp_path):
    (tmp_path / "lite.bin").write_bytes(b"\x1c\0\0\0TFL3" + bytes(40))
    (tmp_path / "a.mlmodel").write_bytes(b"\x08\x04")
    (tmp_path / "a.mlpackage").mkdir()
    kinds = {"lite.bin": "LiteRT", "a.mlmodel": "Core ML", "a.mlpackage": "Core ML"}
    for name, kind in kinds.items():
        for reader in (read_tensors, read_model):
            with pytest.raises(InputError, match=kind):
                reader(tmp_path / name)


def test_folder_of_tensor_protos(tmp_path):
    for index in range(11):
        onnx.save_tensor(onnx.numpy_helper.from_array(A + index, "" if index else "X"), tmp_path / f"input_{index}.pb")
    arrays = read_tensors(tmp_path).arrays
    assert list(arrays) == ["X", *(f"input_{index}" for index in range(1, 11))]
    np.testing.assert_array_equal(arrays["input_10"], A + 10)


def test_raw_numbers_need_a_type_that_fits(tmp_path):
    (path := tmp_path / "w.bin").write_bytes(np.array([1.5, 2, 3], ">f4").tobytes())
    np.testing.assert_array_equal(read_tensors(path, raw_dtype=">f4").arrays[""], [1.5, 2, 3])
    for dtype, message in {None: "--raw-dtype", "float64": "12 bytes are not", "object": "unknown dtype"}.items():
        with pytest.raises(InputError, match=message):
            read_tensors(path, raw_dtype=dtype)


@pytest.mark.parametrize("kind", ["link", "storage", "virtual"])
def test_hdf5_cannot_reach_other_files(tmp_path, kind):
    write_tensors(other := tmp_path / "other.h5", {"w": A})
    with h5py.File(tmp_path / "w.h5", "w") as file:
        if kind == "link":
            file["w"] = h5py.ExternalLink(other, "w")
        elif kind == "storage":
            file.create_dataset("w", (4,), "u1", external=[(str(other), 0, 4)])
        else:
            layout = h5py.VirtualLayout(A.shape, A.dtype)
            layout[:] = h5py.VirtualSource(other, "w", A.shape)
            file.create_virtual_dataset("w", layout)
    with pytest.raises(InputError, match="save the arrays themselves"):
        read_tensors(tmp_path / "w.h5")


@pytest.mark.parametrize("suffix", [".npz", ".npy", ".safetensors", ".pt", ".h5", ".pb", ".json"])
def test_a_file_cut_short_is_refused(tmp_path, suffix):
    write_tensors(path := tmp_path / f"w{suffix}", {"w": A})
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(InputError, match="cut short"):
        read_tensors(path)


def test_a_refused_write_leaves_the_old_file(tmp_path):
    (path := tmp_path / "w.csv").write_text("old")
    for arrays in ({"a": A, "b": A}, {"a": A[None]}):
        with pytest.raises(InputError, match=r"use \.np"):
            write_tensors(path, arrays)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


def test_arrays_held_by_a_program():
    tree = {"a": {"w": torch.tensor(A, requires_grad=True), "b": [1.5, 2]}, "list": [A], "name": "text"}
    np.testing.assert_equal(arrays_from(tree), {"a/w": A, "a/b": [1.5, 2], "list/0": A})


def test_npz_needs_no_heavy_library(tmp_path):
    np.savez(tmp_path / "w.npz", w=A)
    script = (
        "import sys, pathlib; from conformance.files.tensors import read_tensors;"
        "read_tensors(pathlib.Path(sys.argv[1]));"
        "print({'torch', 'h5py', 'onnx', 'safetensors', 'ml_dtypes', 'scipy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path / "w.npz"], text=True).strip() == "set()"
