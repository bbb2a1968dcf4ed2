"""Reading the TOML files that users write: catalogues, known deviations and conventions."""

import json
import tomllib
from pathlib import Path
from typing import Any

from conformance.errors import InputError

MOST_BYTES = 16 * 2**20


def toml_text(path: Path) -> str:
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
        return tomllib.loads(toml_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}") from error


def read_tables(path: Path, name: str) -> list[dict[str, Any]]:
    """The file's `[[name]]` tables. Anything else in it is refused, since a misspelt table would be silently lost."""
    document = read_toml(path)
    tables = document.pop(name, [])
    if document or not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise InputError(f"{path}: expected only [[{name}]] tables, found {next(iter(document), f'[{name}]')!r}")
    return tables
