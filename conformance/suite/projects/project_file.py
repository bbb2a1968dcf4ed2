"""Reads `conformance.toml`, which lists a team's models."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from conformance.errors import InputError
from conformance.files.records import read_table
from conformance.files.toml_files import read_toml
from conformance.runtimes.registry import is_registered

_NAME = re.compile(r"(?!(and|or|not)$)\w[\w-]*", re.ASCII | re.IGNORECASE)  # those three are words of -k
_FACTORY = re.compile(r"\w+(\.\w+)*:\w+(\.\w+)*")
_Files = Annotated[str | list[str], Meta(description="a file, a pattern, or a list of those")]
_Shapes = Annotated[
    dict[str, list[Annotated[int, Meta(ge=1)] | str]],
    Meta(description='a table of shapes, such as { mel = ["batch", 40, "frames"] }'),
]


class ModelEntry(Struct, frozen=True):
    """A `[models.NAME]` table. Its paths are relative to the project file."""

    module: str = ""  # package.module:factory
    weights: str = ""
    onnx: str = ""
    inputs: _Files = []
    dynamic: _Shapes = {}
    stream: bool = False
    carry: Annotated[dict[str, str], Meta(description='a table such as { stateN = "state" }')] = {}
    dtype: Literal["float32", "float16", "bfloat16", "float64"] = "float32"
    tolerance: Annotated[float, Meta(ge=0, description="the largest error to accept, such as 1e-3")] | None = None

    @property
    def patterns(self) -> list[str]:
        return [self.inputs] if isinstance(self.inputs, str) else self.inputs


class _Document(Struct):
    runtimes: Annotated[list[str], Meta(description='a list, such as ["onnxruntime", "torch"]')] = []
    models: Annotated[dict[str, dict[str, Any]], Meta(description="tables such as [models.NAME]")] = {}
    deviation: Annotated[list[dict[str, Any]], Meta(description="[[deviation]] tables")] = []


@dataclass(frozen=True)
class Project:
    path: Path
    runtimes: list[str]
    models: dict[str, ModelEntry]
    deviations: list[dict[str, Any]]  # as in a file of known deviations

    @property
    def folder(self) -> Path:
        return self.path.parent


def read_project(path: Path) -> Project:
    return project_from(read_toml(path), path)


def project_from(tables: Mapping[str, Any], path: Path) -> Project:
    with naming(str(path)):
        document = read_table(_Document, tables)
        if foreign := [name for name in document.runtimes if not is_registered(name)]:
            raise InputError(
                f"runtimes has {foreign[0]!r}, which is not one of the installed runtimes. A project imports only its "
                "own modules, so give a backend of your own with --runtime"
            )
    models: dict[str, ModelEntry] = {}
    for name, table in document.models.items():
        with naming(f"{path}, [models.{name}]"):
            if name.casefold() in map(str.casefold, models):  # some file systems ignore case
                raise InputError("another model has this name, apart from its case")
            models[name] = checked_entry(name, table)
    return Project(path, document.runtimes, models, document.deviation)


def checked_entry(name: str, table: Mapping[str, Any]) -> ModelEntry:
    if not _NAME.fullmatch(name):
        raise InputError("a model's name is made of letters, digits, - and _, and is not and, or or not")
    entry = read_table(ModelEntry, table)
    if not entry.module and not entry.onnx:
        raise InputError("it needs an onnx file, a module, or both")
    if entry.module and not _FACTORY.fullmatch(entry.module):
        raise InputError(f'module has to be a class or a function, such as "speech.nets:Kws"; found {entry.module!r}')
    if entry.weights and not entry.module:
        raise InputError("it has weights, but no module to load them into")
    if entry.carry and not entry.stream:
        raise InputError("carry says how a stream's states are fed back; add stream = true")
    return entry


@contextmanager
def naming(place: str) -> Iterator[None]:
    """Put the place before the message of any InputError."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from error
