"""The initializers of an ONNX model, those of its subgraphs included."""

from conformance.files.models import initializers
from conformance.files.sources import FileContents, OpenFile


def read(source: OpenFile) -> FileContents:
    contents = FileContents()
    for name, array in initializers(source):
        while name in contents.arrays:  # sibling subgraphs may use the same name
            name += "'"
        contents.add(name, array)
    return contents
