"""The files of one model in a project: which there are, and their hashes."""

import glob
import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from conformance.errors import InputError
from conformance.suite.projects.project_file import ModelEntry, Project

if TYPE_CHECKING:
    import onnx


@dataclass(frozen=True, eq=False)
class ProjectModel:
    """An entry of a project, and the folder that its paths start from."""

    name: str
    entry: ModelEntry
    folder: Path

    def samples(self) -> list[str]:
        """Return the files of inputs. A pattern that matches nothing stands for itself, and so is a missing file."""
        names = []
        for pattern in self.entry.patterns:
            is_literal = (self.folder / pattern).exists()
            found = [] if is_literal else sorted(glob.glob(pattern, root_dir=self.folder, recursive=True))  # noqa: PTH207
            names += [Path(name).as_posix() for name in found or [pattern]]
        return list(dict.fromkeys(names))

    def files(self) -> list[Path]:
        from conformance.diagnosis.arrays.model_loading import files_read

        shipped = files_read(self.folder / self.entry.onnx) if self.entry.onnx else []
        return [*shipped, *(self.folder / name for name in (self.entry.weights, *self.samples()) if name)]

    def shipped(self) -> "onnx.ModelProto":
        from conformance.files.formats.registry import is_tflite
        from conformance.files.models import read_model

        path = self.folder / self.entry.onnx
        if is_tflite(path):
            from conformance.graphs.tflite.translation import read_tflite

            return read_tflite(path, exposes_state=self.entry.stream)
        return read_model(path)

    def size_of(self, name: str) -> int:
        return sum(path.stat().st_size for path in _files_in(self.folder / name) if path.is_file())

    def hashes(self, samples: Sequence[str]) -> dict[str, str]:
        """Return the hash of each file that a golden of these samples is made from."""
        names = [self.entry.weights if self.entry.module else self.entry.onnx, *samples]
        hashes = {}
        for name in filter(None, names):
            paths = list(_files_in(self.folder / name))
            if not paths:
                raise InputError(f"there is no file {name}")
            if name == self.entry.onnx:
                from conformance.files.models import external_files

                paths += external_files(paths[0])
            try:
                of_files = [_sha256(path, path.stat().st_mtime_ns, path.stat().st_size) for path in paths]
            except OSError as error:
                raise InputError(f"cannot read {error.filename}: {error.strerror}") from error
            hashes[name] = of_files[0] if len(paths) == 1 else hashlib.sha256("".join(of_files).encode()).hexdigest()
        return hashes


def models_of(project: Project) -> list[ProjectModel]:
    return [ProjectModel(name, entry, project.folder.absolute()) for name, entry in project.models.items()]


def _files_in(path: Path) -> Iterator[Path]:
    """Yield a file, or those of a folder of ONNX's test data."""
    if path.is_dir():
        yield from sorted(path.glob("*.pb"))
    elif path.is_file():
        yield path


@lru_cache(maxsize=8)  # the cases of one model share its weights
def _sha256(path: Path, modified: int, size: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
