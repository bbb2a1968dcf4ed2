"""A golden, or a sample of one, as an .npz file."""

import io
import zipfile
from functools import lru_cache

import numpy as np

from conformance.reference.layer import Array, Tensors
from conformance.suite.cases.base import Golden
from conformance.suite.goldens.samples import Sample

MOST_BYTES = 2**30  # of one file, unpacked
DAMAGE = (OSError, ValueError, KeyError, TypeError, EOFError, MemoryError, zipfile.BadZipFile)
_NPY_VERSION_1 = np.lib.format.magic(1, 0)
_SAMPLED = "sample/"


def encode(golden: Golden | Sample) -> bytes:
    form = _SAMPLED if isinstance(golden, Sample) else ""
    arrays = {f"{form}given/{name}": tensor for name, tensor in golden.given.items()}
    arrays |= {f"{form}expected/{name}": np.asarray(tensor, np.float64) for name, tensor in golden.expected.items()}
    arrays["gains"] = np.array([golden.gains[name] for name in golden.expected])
    if isinstance(golden, Golden):
        arrays |= {f"gain/{name}": gain for name, gain in golden.element_gains.items()}
    return pack(arrays)


def decode(content: bytes) -> Golden | Sample:
    """Return what an archive holds, or raise one of `DAMAGE`."""
    arrays = unpack(content)
    for form in ("", _SAMPLED):
        if expected := _under(f"{form}expected/", arrays):
            parts = (
                _under(f"{form}given/", arrays),
                expected,
                dict(zip(expected, arrays["gains"].tolist(), strict=True)),
            )
            return Sample(*parts) if form else Golden(*parts, _under("gain/", arrays))
    raise ValueError("it holds no expected outputs")


def _under(prefix: str, arrays: Tensors) -> Tensors:
    return {name.removeprefix(prefix): tensor for name, tensor in arrays.items() if name.startswith(prefix)}


def pack(arrays: Tensors) -> bytes:
    written = io.BytesIO()
    np.savez(written, allow_pickle=False, **{name: np.asarray(array, order="C") for name, array in arrays.items()})
    return written.getvalue()


def unpack(content: bytes) -> Tensors:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        members = archive.infolist()
        if sum(member.file_size for member in members) > MOST_BYTES:
            raise ValueError("it unpacks to more than 1 GiB, which is the limit")
        return {member.filename.removesuffix(".npy"): _array(archive, member) for member in members}


def _array(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Array:
    with archive.open(member) as file:
        content = file.read(member.file_size)
    if not content.startswith(_NPY_VERSION_1):
        return np.lib.format.read_array(io.BytesIO(content), allow_pickle=False)
    start = len(_NPY_VERSION_1)
    end = start + 2 + int.from_bytes(content[start : start + 2], "little")
    shape, is_fortran, dtype = _header(content[start:end])
    return np.frombuffer(content, dtype, offset=end).reshape(shape, order="F" if is_fortran else "C").copy()


@lru_cache(maxsize=1024)
def _header(raw: bytes) -> tuple[tuple[int, ...], bool, np.dtype]:
    """Parse an array's header. That takes longer than reading the array, and goldens share few shapes."""
    return np.lib.format.read_array_header_1_0(io.BytesIO(raw))
