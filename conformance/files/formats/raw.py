"""Numbers with no header, as fwrite leaves them."""

from typing import IO

import numpy as np

from conformance.errors import InputError
from conformance.files import limits
from conformance.files.sources import Arrays, FileContents, OpenFile, dtype_named


def read(source: OpenFile) -> FileContents:
    name = source.raw_dtype
    if name is None:
        raise InputError("raw numbers do not record their type; state it, as in --raw-dtype float32")
    dtype = dtype_named(name)
    if dtype is None:
        raise InputError(f"unknown dtype {name!r}; expected one such as float32, float64, bfloat16 or >f4")
    if source.size % dtype.itemsize:
        raise InputError(f"its {source.size:,} bytes are not a whole number of {name} values")
    return FileContents.unnamed([np.frombuffer(source.read(limits.TENSOR_BYTES), dtype).copy()])


def write(stream: IO[bytes], arrays: Arrays) -> None:
    (array,) = arrays.values()
    stream.write(array.tobytes())
