"""NumPy's .npy. Saving again to an open file appends an array, which is also how Equinox saves a model."""

import io
from typing import IO

from numpy.lib import format as npy

from conformance.errors import InputError
from conformance.files import limits
from conformance.files.formats.registry import NPY_MARK
from conformance.files.sources import Arrays, FileContents, OpenFile, parsed_as, with_bfloat16
from conformance.reference.layer import Array

_HEADER_BYTES = 4096


def read(source: OpenFile) -> FileContents:
    budget = limits.MemoryBudget(source.size)
    arrays = []
    source.stream.seek(0)
    while source.stream.tell() < source.size:
        start = source.stream.tell()
        if source.stream.read(len(NPY_MARK)) != NPY_MARK:
            raise InputError(f"{source.size - start:,} bytes follow its last array, and are not an array themselves")
        source.stream.seek(start)
        arrays.append(read_array(source.stream, source.size))
        budget.claim(arrays[-1].nbytes)
    return FileContents.unnamed(arrays)


def read_array(stream: IO[bytes], size: int) -> Array:
    """The array that begins where the stream, of `size` bytes in all, now stands."""
    start = stream.tell()
    with parsed_as("a NumPy array"):
        version = npy.read_magic(stream)
        header = io.BytesIO(stream.read(_HEADER_BYTES))  # NumPy would read as much as the header claims to be
        read_header = npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0
        shape, _, dtype = read_header(header)
        if dtype.hasobject:
            raise InputError(
                "it holds pickled Python objects, which are never loaded; save a list with np.savez(file, *arrays) "
                "or a dictionary with np.savez(file, **arrays)"
            )
        present = size - start - npy.MAGIC_LEN - header.tell()
        wanted = limits.MemoryBudget(limits.TENSOR_BYTES).claim_array(shape, dtype.itemsize)
        if wanted > present:
            raise InputError(
                f"it is cut short: shape {list(shape)} of {dtype} needs {wanted:,} bytes, found {present:,}"
            )
        stream.seek(start)
        return with_bfloat16(npy.read_array(stream, allow_pickle=False))


def write(stream: IO[bytes], arrays: Arrays) -> None:
    for array in arrays.values():
        npy.write_array(stream, array, allow_pickle=False)


def update(source: OpenFile, stream: IO[bytes], arrays: Arrays) -> None:
    write(stream, {**read(source).arrays, **arrays})
