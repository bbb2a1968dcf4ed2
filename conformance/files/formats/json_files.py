"""Files that are named as JSON. They may be larger than other text, and are often a printout after all."""

import json
from typing import IO, Any

from conformance.files import limits
from conformance.files.formats import nam, text
from conformance.files.formats.printed import documents
from conformance.files.formats.printed.numerals import plain_numbers
from conformance.files.sources import Arrays, FileContents, OpenFile, parsed_as
from conformance.files.trees import Route
from conformance.reference.layer import Array


def read(source: OpenFile) -> FileContents:
    return text.contents_of(text.decoded(source, limits.JSON_BYTES), source.suffix)


def write(stream: IO[bytes], arrays: Arrays) -> None:
    lists = {name: plain_numbers(array) for name, array in arrays.items()}
    _dump(lists[""] if list(lists) == [""] else lists, stream)


def update(source: OpenFile, stream: IO[bytes], arrays: Arrays) -> None:
    with parsed_as("one JSON document of plain lists"):
        document = json.loads(source.read(limits.JSON_BYTES))
        if nam.is_model(document):
            document = nam.updated(document, arrays)
        else:
            routes = documents.routes(text.decoded(source, limits.JSON_BYTES))
            for name, array in arrays.items():
                _put(document, routes[name], array)
    _dump(document, stream)


def _put(holder: Any, route: Route, array: Array) -> None:
    for step in route[:-1]:
        holder = holder[step]
    if isinstance(holder[route[-1]], dict):  # with a shape beside its data
        holder[route[-1]]["data"] = plain_numbers(array.reshape(-1))
    else:
        holder[route[-1]] = plain_numbers(array)


def _dump(document: Any, stream: IO[bytes]) -> None:
    stream.write(json.dumps(document).encode() + b"\n")
