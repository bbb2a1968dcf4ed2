"""Opening a user's file so that whatever is wrong with it becomes one message, and what readers make of it."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import numpy as np

from conformance.errors import ConformanceError, InputError
from conformance.files import limits
from conformance.reference.layer import Array


@dataclass
class Contents:
    arrays: dict[str, Array] = field(default_factory=dict)
    resolution: dict[str, Array] = field(default_factory=dict)
    metadata: dict[str, Any] = field(default_factory=dict)

    def add(self, name: str, array: Array, resolution: Array | None = None) -> None:
        if name in self.arrays:
            raise InputError(f"the name {name!r} is used for two arrays")
        self.arrays[name] = array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))
        if resolution is not None:
            self.resolution[name] = resolution


@dataclass(frozen=True)
class Source:
    stream: IO[bytes]
    size: int
    head: bytes

    def read(self, limit: int) -> bytes:
        limits.check_size("the file", self.size, limit)
        self.stream.seek(0)
        return self.stream.read()


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Put the file's name on every failure."""
    try:
        yield
    except ConformanceError as error:
        raise type(error)(f"cannot read {path}: {error}") from error
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from error
    except MemoryError as error:
        raise InputError(f"cannot read {path}: it does not fit in the memory available") from error


@contextmanager
def parsed_as(kind: str) -> Iterator[None]:
    """Other people's parsers raise nearly every type of exception on a damaged file."""
    try:
        yield
    except (ConformanceError, MemoryError):
        raise
    except Exception as error:
        reason = (str(error).strip() or type(error).__name__).splitlines()[0][:200]
        raise InputError(f"it is damaged, cut short or not {kind} ({reason})") from error


@contextmanager
def opened(path: Path) -> Iterator[Source]:
    with path.open("rb") as file:
        stream: IO[bytes] = file
        if not path.is_file():  # a pipe can be neither measured nor read twice
            stream = io.BytesIO(piped := file.read(limits.TEXT_BYTES + 1))
            limits.check_size("what was piped in", len(piped), limits.TEXT_BYTES)
        head = stream.read(512)
        size = stream.seek(0, io.SEEK_END)
        stream.seek(0)
        if not size:
            raise InputError("it is empty")
        if head.startswith(b"version https://git-lfs"):
            raise InputError("it is a Git LFS pointer, not the data; fetch them with `git lfs pull`")
        if head.lstrip().lower().startswith((b"<!doctype html", b"<html")):
            raise InputError("it is a web page, not the data; download the raw file")
        yield Source(stream, size, head)


def dtype_named(name: str) -> np.dtype[Any] | None:
    """A numeric type by its NumPy or torch name, or by a short one such as f32."""
    name = name.removeprefix("torch.").removeprefix("np.").removeprefix("numpy.")
    name = _SHORT_NAMES.get(name.lower(), name)
    if name == "bfloat16":
        import ml_dtypes

        bfloat16: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
        return bfloat16
    try:
        dtype = np.dtype(name) if name.lstrip("<>").isalnum() else None
    except (TypeError, ValueError):
        return None
    return dtype if dtype is not None and dtype.kind in "biuf" else None


def is_numeric(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biuf" or dtype.type.__module__ == "ml_dtypes"


def is_floating(dtype: np.dtype[Any]) -> bool:
    return "float" in dtype.name


# "float" is C's and torch's, of 32 bits, not NumPy's of 64.
_SHORT_NAMES = {"float": "float32", "int": "int32", "long": "int64", "bf16": "bfloat16", "i32": "int32", "i64": "int64"}
_SHORT_NAMES |= {f"{prefix}{bits}": f"float{bits}" for prefix in ("f", "fp") for bits in (16, 32, 64)}
