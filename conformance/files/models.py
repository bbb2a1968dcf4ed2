"""ONNX models and single tensors, with their external data."""

import os
from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]
from onnx import numpy_helper

from conformance.errors import InputError, NotAModelError
from conformance.files import limits
from conformance.files.atomic import replacing, write_bytes
from conformance.files.formats.registry import by_contents, refuse_foreign_folder
from conformance.files.originals import is_marked, unmark
from conformance.files.other_kinds import why_no_model
from conformance.files.sources import OpenFile, opened, parsed_as, reading
from conformance.reference.layer import Array

_INLINE_BYTES = 1024  # shapes and other small tensors stay in the model, where shape inference needs them


def read_model(path: Path) -> onnx.ModelProto:
    """The model, with its external data loaded."""
    with reading(path):
        refuse_foreign_folder(path)
        with opened(path) as source:
            return _loaded(source)


def external_files(path: Path) -> list[Path]:
    """Return the other files in which an ONNX model or tensor keeps its data, whatever its own name is."""
    with reading(path), opened(path) as source:
        tensors: list[onnx.TensorProto] = []
        try:
            tensors += _tensors(_parsed(source))
        except NotAModelError:
            if source.suffix == ".pb":
                with suppress(DecodeError):
                    tensors.append(onnx.TensorProto.FromString(source.read(limits.PROTOBUF_BYTES)))
        return list(dict.fromkeys(_data_file(tensor, path) for tensor in filter(_is_external, tensors)))


def write_model(model: onnx.ModelProto, path: Path) -> None:
    """Write a model atomically.

    Past protobuf's limit, tensors go to a file with a new name, so that an older model at `path` keeps its own.
    """
    refuse_tflite_name(path)
    if is_marked(model):  # it no longer stands for the file that it was translated from
        model = deepcopy(model)
        for holder in (model, *(node for graph in _graphs(model.graph, 0) for node in graph.node)):
            unmark(holder)
    held = sum(len(tensor.raw_data) for tensor in _tensors(model))
    if held < limits.PROTOBUF_BYTES * 0.9:
        write_bytes(path, model.SerializeToString())
        return
    data = Path(os.path.realpath(path)).with_name(f"{path.name[:100]}.{os.urandom(4).hex()}.data")
    slim = onnx.ModelProto()
    slim.CopyFrom(model)
    with replacing(data) as scratch, scratch.open("wb") as stream:
        for tensor in _tensors(slim):
            raw = tensor.raw_data
            if len(raw) > _INLINE_BYTES:
                onnx.external_data_helper.set_external_data(tensor, data.name, stream.tell(), len(raw))
                stream.write(raw)
                tensor.ClearField("raw_data")
    try:
        write_bytes(path, slim.SerializeToString())
    except BaseException:
        with suppress(OSError):
            data.unlink()
        raise


def refuse_tflite_name(path: Path) -> None:
    if path.suffix.lower() == ".tflite":
        raise InputError(f"cannot write {path}: what is written is an ONNX model, so give a name that ends in .onnx")


def initializers(source: OpenFile) -> Iterator[tuple[str, Array]]:
    for graph in _graphs(_loaded(source).graph, 0):
        if isinstance(graph, onnx.GraphProto):
            for tensor in graph.initializer:
                yield tensor.name, _array(tensor)


def read_tensor_proto(source: OpenFile) -> tuple[str, Array]:
    with parsed_as("an ONNX TensorProto"):
        tensor = onnx.TensorProto.FromString(source.read(limits.PROTOBUF_BYTES))
    if tensor.data_type == onnx.TensorProto.UNDEFINED:
        raise InputError("it is not an ONNX TensorProto; TensorFlow graphs and ONNX sequences are not read")
    _load_data([tensor], source)
    return str(tensor.name), _array(tensor)


def _array(tensor: onnx.TensorProto) -> Array:
    with parsed_as(f"valid in its tensor {tensor.name!r}"):
        return numpy_helper.to_array(tensor)


def _loaded(source: OpenFile) -> onnx.ModelProto:
    model = _parsed(source)
    _load_data(list(_tensors(model)), source)
    return model


def _parsed(source: OpenFile) -> onnx.ModelProto:
    if other := by_contents(source):
        raise NotAModelError(f"it is {other.title}, not an ONNX model")
    data = source.read(limits.PROTOBUF_BYTES)
    try:
        model = onnx.load_model_from_string(data)
    except DecodeError as error:
        raise NotAModelError(why_no_model(data)) from error
    if not model.HasField("graph") or not model.opset_import:
        raise NotAModelError(why_no_model(data))
    return model


def _graphs(graph: onnx.GraphProto | onnx.FunctionProto, depth: int) -> Iterator[onnx.GraphProto | onnx.FunctionProto]:
    if depth > limits.GRAPH_NESTING:
        raise InputError(f"its subgraphs are nested deeper than the limit of {limits.GRAPH_NESTING} levels")
    yield graph
    for attribute in _attributes(graph):
        if attribute.HasField("g"):
            yield from _graphs(attribute.g, depth + 1)
        for body in attribute.graphs:
            yield from _graphs(body, depth + 1)


def _attributes(graph: onnx.GraphProto | onnx.FunctionProto) -> Iterator[onnx.AttributeProto]:
    if isinstance(graph, onnx.FunctionProto):
        yield from graph.attribute_proto
    for node in graph.node:
        yield from node.attribute


def _tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    """Every tensor that could point to a file."""
    training = [graph for step in model.training_info for graph in (step.initialization, step.algorithm)]
    for root in (model.graph, *model.functions, *training):
        for graph in _graphs(root, 0):
            sparse: list[onnx.SparseTensorProto] = []
            if isinstance(graph, onnx.GraphProto):
                yield from graph.initializer
                sparse += graph.sparse_initializer
            for attribute in _attributes(graph):
                yield from attribute.tensors
                if attribute.HasField("t"):
                    yield attribute.t
                sparse += attribute.sparse_tensors
                if attribute.HasField("sparse_tensor"):
                    sparse.append(attribute.sparse_tensor)
            for tensor in sparse:
                yield from (tensor.values, tensor.indices)


def _is_external(tensor: onnx.TensorProto) -> bool:
    return bool(tensor.data_location == onnx.TensorProto.EXTERNAL)


def _data_file(tensor: onnx.TensorProto, model: Path) -> Path:
    location = {entry.key: entry.value for entry in tensor.external_data}.get("location", "")
    if not isinstance(location, str) or not location or "\0" in location:
        raise InputError(f"the tensor {tensor.name!r} is external, but names no file")
    file = Path(os.path.realpath(model.parent / location))
    # In a Hugging Face cache the model and its data are both links into one folder of blobs.
    folders = (Path(os.path.realpath(model.parent)), Path(os.path.realpath(model)).parent)
    if Path(location).is_absolute() or not any(file.is_relative_to(folder) for folder in folders):
        raise InputError(
            f"the tensor {tensor.name!r} keeps its data in {location}, which is not a relative path that stays inside "
            "the model's folder; copy the data beside the model"
        )
    if not file.is_file():
        raise InputError(f"its external data file {location} is missing; it must be in the model's folder")
    return file


def _load_data(tensors: list[onnx.TensorProto], source: OpenFile) -> None:
    spans = [(tensor, *_span(tensor, source.path)) for tensor in tensors if _is_external(tensor)]
    stored = source.size + sum(file.stat().st_size for file in {file for _, file, _, _ in spans})
    declared, loaded = limits.MemoryBudget(stored), limits.MemoryBudget(stored)
    for tensor in tensors:
        declared.claim_array(tensor.dims, 1)
    for *_, length in spans:
        loaded.claim(length)
    for tensor, file, offset, length in spans:
        with file.open("rb") as stream:
            stream.seek(offset)
            tensor.raw_data = stream.read(length)
        tensor.ClearField("data_location")
        tensor.ClearField("external_data")


def _span(tensor: onnx.TensorProto, model: Path) -> tuple[Path, int, int]:
    file = _data_file(tensor, model)
    entries, size = {entry.key: entry.value for entry in tensor.external_data}, file.stat().st_size
    with parsed_as(f"valid in the external data entry of {tensor.name!r}"):
        offset = int(entries.get("offset", 0))
        length = int(entries.get("length", size - offset))
    if offset < 0 or length < 0 or offset + length > size:
        raise InputError(
            f"its external data file {file.name} is cut short or a Git LFS pointer: {tensor.name!r} needs bytes "
            f"{offset:,} to {offset + length:,}, found {size:,}"
        )
    return file, offset, length
