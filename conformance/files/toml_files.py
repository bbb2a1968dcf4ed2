"""The TOML files that users write: projects, catalogues, known deviations and conventions."""

import json
import tomllib
from pathlib import Path
from typing import Any

from conformance.errors import InputError
from conformance.files.atomic import write_bytes

MOST_BYTES = 16 * 2**20


def _text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    if len(data) > MOST_BYTES:
        raise InputError(f"{path} is larger than {MOST_BYTES // 2**20} MiB, which is the limit")
    return data.decode(json.detect_encoding(data), "replace")


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}") from error


def add_lines(path: Path, lines: list[str]) -> None:
    """Add tables at the end of a file, which may be new. Its comments and its kind of line ends are kept."""
    before = _text(path) if path.exists() else ""
    newline = "\r\n" if "\r\n" in before else "\n"
    text = newline.join([before.rstrip("\r\n"), "", *lines, ""] if before.strip() else [*lines, ""])
    try:
        if "\ufffd" in before:
            raise UnicodeError("it is not in UTF-8")
        tomllib.loads(text)
        write_bytes(path, text.encode())
    except (tomllib.TOMLDecodeError, UnicodeError) as error:
        raise InputError(f"nothing can be added to {path}, so it was left as it is: {error}") from error


def read_tables(path: Path, name: str) -> list[dict[str, Any]]:
    """The file's `[[name]]` tables. Anything else in it is refused, since a misspelt table would be silently lost."""
    document = read_toml(path)
    tables = document.pop(name, [])
    if document or not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise InputError(f"{path}: expected only [[{name}]] tables, found {next(iter(document), f'[{name}]')!r}")
    return tables
