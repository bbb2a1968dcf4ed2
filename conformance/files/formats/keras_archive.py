"""Keras's .keras: a zip archive of the configuration and an HDF5 file of weights."""

import io
import json
from dataclasses import replace
from typing import IO, Any

from conformance.files import limits
from conformance.files.formats import hdf5
from conformance.files.sources import Arrays, FileContents, OpenFile, parsed_as

_WEIGHTS = "model.weights.h5"


def read(source: OpenFile) -> FileContents:
    with parsed_as("a .keras archive"):
        # How far the weights may expand is measured against the archive's size.
        contents = hdf5.read(replace(OpenFile.of(source.member(_WEIGHTS)), size=source.size))
        contents.metadata["keras_config"] = _document(source, "config.json")
        contents.metadata["keras_version"] = str(_document(source, "metadata.json").get("keras_version", ""))
    return contents


def update(source: OpenFile, stream: IO[bytes], arrays: Arrays) -> None:
    weights = io.BytesIO()
    hdf5.update(OpenFile.of(source.member(_WEIGHTS)), weights, arrays)
    source.copy_archive(stream, {_WEIGHTS: weights.getvalue()})


def _document(source: OpenFile, name: str) -> Any:
    if name not in source.archive.namelist():
        return {}
    limits.check_size(name, source.archive.getinfo(name).file_size, limits.CONFIG_BYTES)
    return json.loads(source.member(name))
