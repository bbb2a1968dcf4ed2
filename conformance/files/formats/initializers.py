"""The initializers of an ONNX model, those of its subgraphs included."""

from conformance.files.models import initializers
from conformance.files.sources import Contents, Source


def read(source: Source) -> Contents:
    contents = Contents()
    for name, array in initializers(source):
        while name in contents.arrays:  # sibling subgraphs may use the same name
            name += "'"
        contents.add(name, array)
    return contents
