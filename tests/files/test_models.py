import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

from conformance.errors import InputError
from conformance.files import limits
from conformance.files.models import external_files, read_model, write_model
from conformance.files.tensors import read_tensors

A = np.arange(400, dtype=np.float32)


def graph(nodes, output, initializers=()):
    return helper.make_graph(nodes, "g", [], [helper.make_tensor_value_info(output, 1, [400])], initializers)


def model(depth=1):
    """Has a tensor in an attribute, in a subgraph's initializers and in the main graph's."""
    constant = graph([helper.make_node("Constant", [], ["c"], value=numpy_helper.from_array(A + 2, "value"))], "c")
    body = graph([helper.make_node("Add", ["outer", "inner"], ["y"])], "y", [numpy_helper.from_array(A + 1, "inner")])
    for level in range(depth):
        choice = helper.make_node("If", ["flag"], [f"y{level}"], then_branch=body, else_branch=constant)
        body = graph([choice], f"y{level}")
    body.initializer.extend([numpy_helper.from_array(A, "outer"), numpy_helper.from_array(np.array(True), "flag")])
    return helper.make_model(body, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


@pytest.fixture
def path(tmp_path):
    (folder := tmp_path / "model").mkdir()
    external = {"save_as_external_data": True, "location": "data", "convert_attribute": True}
    onnx.save(model(), folder / "model.onnx", **external)
    return folder / "model.onnx"


def test_external_data_are_loaded_everywhere(path):
    assert (path.parent / "data").stat().st_size >= 3 * A.nbytes
    assert read_model(path) == model()
    assert external_files(path) == [(path.parent / "data").resolve()]
    np.testing.assert_equal(read_tensors(path).arrays, {"outer": A, "inner": A + 1, "flag": True})


@pytest.mark.parametrize("way", ["parent", "absolute", "symlink"])
def test_external_data_may_not_leave_the_folder(path, way):
    (outside := path.parent.parent / "outside").write_bytes((path.parent / "data").read_bytes())
    (path.parent / "link").symlink_to(outside)
    edited = onnx.load(path, load_external_data=False)
    constant = next(each.g for each in edited.graph.node[0].attribute if each.name == "else_branch").node[0]
    location = next(entry for entry in constant.attribute[0].t.external_data if entry.key == "location")
    location.value = {"parent": "../outside", "absolute": str(outside), "symlink": "link"}[way]
    path.write_bytes(edited.SerializeToString())
    for reader in (read_model, external_files, read_tensors):
        with pytest.raises(InputError, match="stays inside the model's folder"):
            reader(path)


def test_external_data_in_a_cache_of_links(path, tmp_path):
    (snapshot := tmp_path / "snapshots" / "main").mkdir(parents=True)
    for name, blob in {"model.onnx": "1f", "data": "2e"}.items():
        (path.parent / name).rename(path.parent / blob)
        (snapshot / name).symlink_to(f"../../model/{blob}")
    assert read_model(snapshot / "model.onnx") == model()


def test_short_or_missing_external_data(path):
    (path.parent / "data").write_bytes(bytes(10))
    with pytest.raises(InputError, match="data is cut short"):
        read_model(path)
    (path.parent / "data").unlink()
    with pytest.raises(InputError, match="data is missing"):
        read_model(path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (model().SerializeToString()[:-900], "cut short"),
        (b"\x08\x08", "not an ONNX model"),
        (b"PK\x03\x04 and so on", "a zip archive"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"<!DOCTYPE html>", "web page"),
        (model(limits.GRAPH_NESTING + 1).SerializeToString(), "nested deeper"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_a_model(tmp_path, content, message):
    (tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_model(tmp_path / "model.onnx")


def test_a_model_too_large_for_one_file(path, monkeypatch):
    original, old_data = model(), (path.parent / "data").read_bytes()
    monkeypatch.setattr(limits, "PROTOBUF_BYTES", 3000)
    write_model(original, path)
    assert original == model() == read_model(path)
    assert [file.name for file in external_files(path)] != ["data"]
    assert (path.parent / "data").read_bytes() == old_data
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    np.testing.assert_array_equal(session.run(None, {})[0], 2 * A + 1)
