"""ONNX's TensorProto files, alone or as a folder of test data."""

from pathlib import Path
from typing import IO

from onnx import numpy_helper

from conformance.errors import InputError
from conformance.files import limits
from conformance.files.models import read_tensor_proto
from conformance.files.sources import Arrays, FileContents, OpenFile, opened, reading
from conformance.frameworks.finding.keys import natural


def read(source: OpenFile) -> FileContents:
    name, array = read_tensor_proto(source)
    return FileContents({name: FileContents.unnamed([array]).arrays[""]})


def read_folder(folder: Path) -> FileContents:
    """Read input_0.pb, output_0.pb and so on, each keyed by its tensor's name, or else by its file's."""
    files = sorted(folder.glob("*.[pP][bB]"), key=lambda file: natural(file.name))
    if not files:
        raise InputError("it is a folder with no .pb tensors in it; name a file")
    contents = FileContents(metadata={"files": {}})
    budget = limits.MemoryBudget(limits.TENSOR_BYTES)
    for file in files:
        budget.claim(file.stat().st_size)
        with reading(Path(file.name)), opened(file) as source:
            name, array = read_tensor_proto(source)
        contents.add(name or file.stem, array)
        contents.metadata["files"][name or file.stem] = file.name
    for file in sorted(folder.glob("*.np[yz]")):
        contents.unread[file.name] = "is not a .pb file"
    return contents


def write(stream: IO[bytes], arrays: Arrays) -> None:
    ((name, array),) = arrays.items()
    stream.write(numpy_helper.from_array(array, name).SerializeToString())
