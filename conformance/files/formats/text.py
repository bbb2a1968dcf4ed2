"""Text of any kind. JSON, displays, indexed values, a printout and a table are told apart by their contents."""

import json
import re
from typing import IO

from conformance.errors import InputError
from conformance.files import limits
from conformance.files.formats.printed import declarations, documents, surroundings
from conformance.files.formats.printed.displays import read_displays
from conformance.files.formats.printed.indexed import read_indexed
from conformance.files.formats.printed.literals import with_plain_fractions, with_plain_literals
from conformance.files.formats.printed.numerals import plain_numbers
from conformance.files.formats.printed.printouts import ARRAY_OPENING, read_printout
from conformance.files.formats.printed.tables import read_table
from conformance.files.sources import Arrays, FileContents, OpenFile

# What word processors and web pages put in place of plain characters.
_LOOKALIKES = {"\u2212": "-", "\u2013": "-", "\u00a0": " ", "\u202f": " ", "\ufeff": "", "\u200b": "", "\x1a": ""}
_LOOKALIKES |= {"\u2018": "'", "\u2019": "'", "\u201c": '"', "\u201d": '"', "\r\n": "\n", "\r": "\n"}
# Colours, levels, and the place that Rust's dbg! prints.
_LOG_MARKS = re.compile(r"(?m)\x1b\[[0-9;]{0,40}m|^\[(?:INFO|DEBUG|TRACE|LOG|[\w./-]{1,200}\.rs[:0-9]{1,20})\] ?")
_FENCES_AND_COMMENTS = re.compile(r"(?m)^(?:```|//|# ).*")
_JSON_LINES = (".jsonl", ".ndjson")


def read(source: OpenFile) -> FileContents:
    return contents_of(decoded(source, limits.TEXT_BYTES), source.suffix)


def decoded(source: OpenFile, limit: int) -> str:
    data = source.read(limit)
    text = data.decode(json.detect_encoding(data), "replace")  # numbers are ASCII, so only a title can suffer
    for lookalike, plain in _LOOKALIKES.items():
        text = text.replace(lookalike, plain)
    text = _LOG_MARKS.sub("", text)
    if re.search("[\x00-\x08\x0e-\x1f]", text):
        raise InputError(
            "it is neither text nor a known binary format; if it is raw numbers, state their type, as in "
            "--raw-dtype float32"
        )
    return text


def contents_of(text: str, suffix: str) -> FileContents:
    bare = _FENCES_AND_COMMENTS.sub("", text)
    if not bare.lstrip().startswith(("[", "{")):
        return _printed(text, suffix)
    try:
        parsed = documents.parse(bare)
    except json.JSONDecodeError as error:
        not_json = f"it is not valid JSON ({error.msg} at line {error.lineno}, column {error.colno})"
    else:
        return surroundings.shaped(documents.contents_of(parsed, as_lines=suffix in _JSON_LINES), [])
    try:
        return _printed(text, suffix, is_printout=True)
    except InputError as error:
        if suffix in (".json", ".nam", *_JSON_LINES):
            raise InputError(f"{not_json}; read as a printout, {error}") from error
        raise


def _printed(text: str, suffix: str, is_printout: bool = False) -> FileContents:
    limits.check_printed(text.count("\n") // 2)  # a cheap bound, before any object is made
    text = with_plain_fractions(declarations.without_block_comments(text))
    if displays := read_displays(text):
        return displays
    text, shapes = surroundings.without_shapes(text)
    return surroundings.shaped(_values(text, suffix, is_printout), shapes)


def _values(text: str, suffix: str, is_printout: bool) -> FileContents:
    code = declarations.without_line_comments(text)
    if indexed := read_indexed(code):
        return indexed
    try:
        if is_printout or re.search(r"[\[{(]", code):
            code = declarations.as_assignments(with_plain_literals(code))
            if is_printout or ARRAY_OPENING.search(code):
                return read_printout(surroundings.without_remarks(code))
    except InputError:
        if is_printout or suffix not in (".csv", ".tsv"):  # a table's title may have brackets too
            raise
    table = read_table(text)
    contents = FileContents()
    contents.add("", table.array, table.resolution)
    return contents


def write(stream: IO[bytes], arrays: Arrays) -> None:
    """Write one array as CSV."""
    (array,) = arrays.values()
    if array.ndim > 2:
        raise InputError(f"CSV holds a vector or a matrix, not shape {list(array.shape)}; use .npy")
    if array.ndim < 2:
        array = array.reshape(-1, 1)
    for row in array:
        stream.write(json.dumps(plain_numbers(row), separators=(",", ":"))[1:-1].encode() + b"\n")
