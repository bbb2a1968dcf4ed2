"""Reads records with msgspec: the tables that users write in TOML, and the JSON files that a release has stored."""

import json
import math
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

import msgspec

from conformance.errors import InputError

Record = TypeVar("Record", bound=msgspec.Struct)
_MOST_BYTES = 256 * 2**20  # of a JSON file
_TYPE_WORDS = {bool: "true or false", int: "a whole number", float: "a finite number", str: "text", dict: "a table"}


class DamagedFileError(InputError):
    """A stored file does not hold the record that it should."""


def read_table(kind: type[Record], table: Mapping[str, Any]) -> Record:
    """Return the record that a user's table describes. A misspelt key is an error, as it would be silently lost."""
    fields = {field.name: field for field in msgspec.structs.fields(kind)}
    if unknown := [key for key in table if key not in fields]:
        guess = "".join(f" Did you mean {close}?" for close in get_close_matches(unknown[0], fields, n=1))
        raise InputError(f"unknown key {unknown[0]!r}; the keys are {', '.join(fields)}{guess and '.'}{guess}")
    if missing := [key for key, field in fields.items() if field.required and not str(table.get(key, "")).strip()]:
        raise InputError(f"it needs a {missing[0]}")
    return kind(**{key: read_value(key, value, fields[key].type) for key, value in table.items()})


def read_value(key: str, value: Any, kind: Any) -> Any:
    """Return a user's value as this type, or say what the key takes. msgspec's own message lists no choices."""
    try:
        if not isinstance(value, float) or math.isfinite(value):
            return msgspec.convert(value, kind)
    except msgspec.ValidationError:
        pass
    raise InputError(f"{key} has to be {_in_words(kind)}; found {value!r}")


def _in_words(kind: Any) -> str:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Literal:
        return f"one of {', '.join(map(json.dumps, arguments))}"
    if origin is Annotated:
        return str(arguments[1].description)
    if origin in (Union, UnionType):
        return _in_words(arguments[0])
    return _TYPE_WORDS[origin or kind]


def read_json(path: Path, kind: type[Record], version: tuple[str, int], damage: str, name: str = "") -> Record:
    """Return the record in a stored file. Keys that a later release has added are passed over.

    `version` is the key that holds the format's number, and the highest that this release reads. `damage` is what to
    say of a file that holds something else.
    """
    name, (key, highest) = name or str(path), version
    try:
        if path.stat().st_size > _MOST_BYTES:
            raise InputError(f"{name} is larger than {_MOST_BYTES // 2**20} MiB, which is the limit")
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror}") from error
    try:
        document = json.loads(content)  # msgspec's parser refuses the lone surrogates of undecodable file names
        number = msgspec.convert(document, dict).get(key)
        if not isinstance(number, int) or number <= highest:
            return msgspec.convert(document, kind)
    except (ValueError, msgspec.ValidationError, RecursionError) as error:
        raise DamagedFileError(f"{name} {damage} ({error})") from error
    raise InputError(f"{name} has {key} {number}, and this release reads up to {highest}; upgrade conformance")
