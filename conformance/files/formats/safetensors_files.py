"""safetensors."""

import json
from typing import IO

import numpy as np
import safetensors.numpy

from conformance.files import limits
from conformance.files.sources import Arrays, FileContents, OpenFile, dtype_named, parsed_as

_TYPES = {"BOOL": "bool", "BF16": "bfloat16", "F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2"}
_TYPES |= {f"F{bits}": f"float{bits}" for bits in (16, 32, 64)}
_TYPES |= {f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)}
_TYPES |= {f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)}
_LENGTH_BYTES = 8  # the file begins with the length of its header


def read(source: OpenFile) -> FileContents:
    contents = FileContents()
    with parsed_as("a safetensors file"):
        tensors = safetensors.deserialize(source.read(limits.TENSOR_BYTES))  # type: ignore[no-untyped-call]
        for name, tensor in sorted(tensors):
            if tensor["dtype"] in _TYPES:  # the others are complex, or packed several to a byte
                dtype = dtype_named(_TYPES[tensor["dtype"]])
                contents.add(name, np.frombuffer(tensor["data"], dtype).reshape(tensor["shape"]))
            else:
                contents.unread[name] = f"is of type {tensor['dtype']}"
    return contents


def write(stream: IO[bytes], arrays: Arrays) -> None:
    stream.write(safetensors.numpy.save(dict(arrays)))


def update(source: OpenFile, stream: IO[bytes], arrays: Arrays) -> None:
    """Write a copy with these arrays replaced. The metadata and other tensors, of any type, stay as they are."""
    data = source.read(limits.TENSOR_BYTES)
    header_end = _LENGTH_BYTES + int.from_bytes(data[:_LENGTH_BYTES], "little")
    header = json.loads(data[_LENGTH_BYTES:header_end])
    stream.write(data)
    for name, array in arrays.items():
        stream.seek(header_end + header[name]["data_offsets"][0])
        stream.write(array.tobytes())
