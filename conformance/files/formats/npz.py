"""NumPy's .npz."""

import io
import zipfile
from typing import IO

from conformance.errors import InputError
from conformance.files.formats import npy
from conformance.files.formats.registry import NPY_MARK
from conformance.files.sources import Arrays, FileContents, OpenFile, parsed_as


def read(source: OpenFile) -> FileContents:
    contents = FileContents()
    for member in source.archive.infolist():
        name = member.filename.removesuffix(".npy")
        if member.is_dir() or name.startswith("__MACOSX/") or name.rpartition("/")[2] == ".DS_Store":
            continue
        with parsed_as("an .npz archive"), source.archive.open(member) as stream:
            if name == member.filename and stream.read(len(NPY_MARK)) != NPY_MARK:
                contents.unread[name] = "is not a NumPy array"
                continue
            stream.seek(0)
            try:
                array = npy.read_array(stream, member.file_size)
            except InputError as error:
                raise InputError(f"its entry {name!r}: {error}") from error
        contents.add(name, array)
    return contents


def write(stream: IO[bytes], arrays: Arrays) -> None:
    # np.savez cannot take the names "file" and "allow_pickle".
    with zipfile.ZipFile(stream, "w") as archive:
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                npy.write(member, {name: array})


def update(source: OpenFile, stream: IO[bytes], arrays: Arrays) -> None:
    members = {}
    for name, array in arrays.items():
        member = io.BytesIO()
        npy.write(member, {name: array})
        members[f"{name}.npy"] = member.getvalue()
    source.copy_archive(stream, members)
