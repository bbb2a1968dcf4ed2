"""A file that is not read is called what it is."""

import gzip
import io
import tarfile
import zipfile

import numpy as np
import onnx
import pytest

import conformance
from conformance.errors import InputError
from conformance.files.tensors import read_tensors


def tar():
    with tarfile.open(fileobj=(stream := io.BytesIO()), mode="w") as archive:
        archive.addfile(tarfile.TarInfo("model.onnx"))
    return stream.getvalue()


def zipped():
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        archive.writestr("model.onnx", b"")
    return stream.getvalue()


FILES = {
    "model.tar.gz": (gzip.compress(tar()), "a gzip archive"),
    "model.tar": (tar(), "a tar archive"),
    "model.zip": (zipped(), "a zip archive, which"),
    "picture.onnx": (b"\x89PNG\r\n\x1a\n" + bytes(20), "an image"),
    "paper.pdf": (b"%PDF-1.7\n%\xe2\xe3\n1 0 obj", "a PDF"),
    "model.gguf": (b"GGUF\x03" + bytes(20), "a GGUF model"),
    "sh.rnnn": (b"rnnoise-nu model file version 1\n42 24 0\n1 -2 3 4\n", "an RNNoise model"),
    "model.param": (b"7767517\n2 2\nInput in0 0 1 in0\n", "an ncnn model"),
    "model.xml": (b'<?xml version="1.0"?>\n<net name="m" version="11">', "an OpenVINO IR model"),
    "model.mnn": (b"\x20\x00\x00\x00\x1c\x00" + bytes(20), "an MNN model"),
    "frozen.pb": (b"\n\x10\n\x01x\x12\x0bPlaceholder", "a TensorFlow graph"),
}


@pytest.mark.parametrize("name", FILES)
def test_a_known_kind_is_named_as_a_model_and_as_arrays(tmp_path, name):
    data, title = FILES[name]
    (path := tmp_path / name).write_bytes(data)
    for read in (conformance.diagnose, read_tensors):
        with pytest.raises(InputError, match=f"it is {title}"):
            read(path)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"404: Not Found", "it is text that begins with '404: Not Found'"),
        (bytes(range(200, 256)) + bytes(9), "no known format"),
        (b"\x08\x04\x12\x02\n\x00\xa2\x1f\x00", "no known format"),  # Core ML begins much as ONNX does
        (onnx.ModelProto(ir_version=9, doc_string="x" * 900, graph={"name": "g" * 50}).SerializeToString()[:-9], "cut"),
    ],
    ids=["text", "bytes", "protobuf", "onnx"],
)
def test_only_what_begins_as_onnx_is_said_to_be_cut_short(tmp_path, data, words):
    (path := tmp_path / "model.onnx").write_bytes(data)
    with pytest.raises(InputError, match=words) as refusal:
        conformance.diagnose(path)
    assert ("cut short" in str(refusal.value)) == (words == "cut")


def test_raw_numbers_may_begin_like_an_archive(tmp_path):
    (path := tmp_path / "x.bin").write_bytes(data := b"\x1f\x8b\x08\x3f" * 3)
    (array,) = read_tensors(path, raw_dtype="float32").arrays.values()
    np.testing.assert_array_equal(array, np.frombuffer(data, np.float32))
