"""Opening a user's file so that whatever is wrong with it becomes one message, and what readers make of it."""

import io
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import numpy as np

from conformance.errors import ConformanceError, InputError
from conformance.files import limits
from conformance.files.other_kinds import other_kind
from conformance.reference.layer import Array

Arrays = Mapping[str, Array]
ZIP_MARKS = (b"PK\x03\x04", b"PK\x05\x06")
_HEAD_BYTES = 512  # enough for every format's signature


@dataclass
class FileContents:
    arrays: dict[str, Array] = field(default_factory=dict)
    resolution: dict[str, Array] = field(default_factory=dict)
    metadata: dict[str, Any] = field(default_factory=dict)
    with_nulls: list[str] = field(default_factory=list)  # arrays in which NaN stands for a null
    unread: dict[str, str] = field(default_factory=dict)  # what is not among the arrays, and why: "holds text"

    @classmethod
    def unnamed(cls, arrays: Sequence[Array]) -> "FileContents":
        contents = cls()
        for name, array in zip(positions(len(arrays)), arrays, strict=True):
            if not is_numeric(array.dtype):
                raise InputError(f"expected real numbers, found {array.dtype}")
            contents.add(name, array)
        return contents

    def add(self, name: str, array: Array, resolution: Array | None = None) -> None:
        """Add an array under a name.

        An array of anything but real numbers is noted as unread.
        """
        if name in self.arrays:
            raise InputError(f"the name {name!r} is used for two arrays")
        if not is_numeric(array.dtype):
            self.unread[name] = "holds text" if array.dtype.kind in "SUO" else f"is of type {array.dtype}"
            return
        if not array.dtype.isnative:
            array = array.astype(array.dtype.newbyteorder("="))
        self.arrays[name] = array
        if resolution is not None:
            self.resolution[name] = resolution


def positions(count: int) -> list[str]:
    """The keys of arrays that have no names."""
    if count == 1:
        return [""]
    return [str(index) for index in range(count)]


@dataclass(frozen=True)
class OpenFile:
    stream: IO[bytes]
    size: int
    head: bytes
    path: Path = Path()
    raw_dtype: str | None = None  # the type that the user gave for raw numbers

    @classmethod
    def of(cls, data: bytes) -> "OpenFile":
        return cls(io.BytesIO(data), len(data), data[:_HEAD_BYTES])

    @property
    def suffix(self) -> str:
        return self.path.suffix.lower()

    def read(self, limit: int) -> bytes:
        limits.check_size("the file", self.size, limit)
        self.stream.seek(0)
        return self.stream.read()

    def bytes_at(self, offset: int, count: int) -> bytes:
        self.stream.seek(offset)
        found = self.stream.read(count)
        self.stream.seek(0)
        return found

    @cached_property
    def archive(self) -> zipfile.ZipFile:
        """Open the file as a zip archive, if its members are within the limits.

        zipfile stops inflating at a member's declared size, so the declared sizes bound the memory.
        """
        with parsed_as("a zip archive"):
            archive = zipfile.ZipFile(self.stream)
        budget = limits.MemoryBudget(self.size)
        for member in archive.infolist():
            budget.claim(member.file_size)
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # others inflate without bound
                raise InputError(f"{member.filename} is compressed with a method other than deflate")
        return archive

    def has_member(self, ending: str) -> bool:
        return self.head.startswith(ZIP_MARKS) and any(name.endswith(ending) for name in self.archive.namelist())

    def member(self, name: str) -> bytes:
        with self.archive.open(name) as stream:
            return stream.read(self.archive.getinfo(name).file_size)  # with no size, zipfile inflates before it checks

    def copy_archive(self, stream: IO[bytes], replaced: Mapping[str, bytes]) -> None:
        with zipfile.ZipFile(stream, "w") as copy:
            for member in self.archive.infolist():
                content = replaced.get(member.filename) or self.member(member.filename)
                copy.writestr(zipfile.ZipInfo(member.filename), content, member.compress_type)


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
    """Turn any failure in the block into an InputError.

    Other people's parsers raise nearly every type of exception on a damaged file.
    """
    try:
        yield
    except (ConformanceError, MemoryError):
        raise
    except Exception as error:
        reason = (str(error).strip() or type(error).__name__).splitlines()[0][:200]
        raise InputError(f"it is damaged, cut short or not {kind} ({reason})") from error


@contextmanager
def opened(path: Path, raw_dtype: str | None = None) -> Iterator[OpenFile]:
    with path.open("rb") as file:
        stream: IO[bytes] = file
        if not path.is_file():  # a pipe can be neither measured nor read twice
            piped = file.read(limits.TEXT_BYTES + 1)
            stream = io.BytesIO(piped)
            limits.check_size("what was piped in", len(piped), limits.TEXT_BYTES)
        head = stream.read(_HEAD_BYTES)
        size = stream.seek(0, io.SEEK_END)
        stream.seek(0)
        if not size:
            raise InputError("it is empty")
        if head.startswith(b"version https://git-lfs"):
            raise InputError("it is a Git LFS pointer, not the file itself; fetch that with `git lfs pull`")
        if head.lstrip().lower().startswith((b"<!doctype html", b"<html")):
            raise InputError("it is a web page, as a failed download leaves; download the raw file")
        try:
            yield OpenFile(stream, size, head, path, raw_dtype)
        except InputError as error:
            if words := other_kind(path, head):
                raise InputError(words) from error
            raise


def dtype_named(name: str) -> np.dtype[Any] | None:
    """A numeric type by its NumPy or torch name, or by a short one such as f32."""
    name = name.removeprefix("torch.").removeprefix("np.").removeprefix("numpy.")
    name = _SHORT_NAMES.get(name.lower(), name)
    if name == "bfloat16" or name.startswith("float8_"):
        import ml_dtypes

        return np.dtype(getattr(ml_dtypes, name)) if hasattr(ml_dtypes, name) else None
    if not name.lstrip("<>").isalnum():
        return None
    try:
        dtype = np.dtype(name)
    except (TypeError, ValueError):
        return None
    return dtype if dtype.kind in "biuf" else None


def with_bfloat16(array: Array) -> Array:
    """Return an array of opaque pairs of bytes as bfloat16, and any other as it is.

    NumPy and Keras have no name for bfloat16, and save it as two opaque bytes.
    """
    if array.dtype == np.dtype("V2"):
        return array.view(dtype_named("bfloat16") or array.dtype)
    return array


def is_numeric(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biuf" or (dtype.type.__module__ == "ml_dtypes" and "complex" not in dtype.name)


def is_floating(dtype: np.dtype[Any]) -> bool:
    return "float" in dtype.name


# "float" is C's and torch's, of 32 bits, not NumPy's of 64.
_SHORT_NAMES = {"float": "float32", "int": "int32", "long": "int64", "bf16": "bfloat16", "i32": "int32", "i64": "int64"}
_SHORT_NAMES |= {f"{prefix}{bits}": f"float{bits}" for prefix in ("f", "fp") for bits in (16, 32, 64)}
