"""`add`: writes a model's entry at the end of the project file, once the model has been seen to run."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from conformance.errors import InputError
from conformance.execution.pool import Crash, Pool, WorkerGroup
from conformance.files.toml_files import add_lines
from conformance.reference.arithmetic import EXACT
from conformance.suite.projects.case import cases_of_model
from conformance.suite.projects.model_files import ProjectModel
from conformance.suite.projects.project_file import checked_entry, naming, read_project

_TIMEOUT = 900.0


def add(path: Path, name: str | None, table: dict[str, Any]) -> tuple[str, str]:
    """Add an entry, and return its name and its text. The paths in `table` start from the current folder."""
    table = {key: value for key, value in table.items() if value}
    for key in table.keys() & {"onnx", "weights"}:
        table[key] = _from(path.parent, table[key])
    if "inputs" in table:
        files = [_from(path.parent, file) for file in table["inputs"]]
        table["inputs"] = files[0] if len(files) == 1 else files
    stem = Path(table["onnx"]).stem if "onnx" in table else re.split("[:.]", table.get("module", "model"))[-1].lower()
    name = name or re.sub(r"[^\w-]+", "-", stem, flags=re.ASCII).strip("-")
    if path.exists() and name.casefold() in map(str.casefold, read_project(path).models):
        raise InputError(f"{path} has a model {name} already; edit its entry, or choose another --name")
    with naming(name):
        model = ProjectModel(name, checked_entry(name, table), path.parent.absolute())
        model.hashes(model.samples())  # says which file is missing
        with Pool(1, _TIMEOUT) as pool:
            ((_, dtype),) = pool.run([_Try(model)])
        if isinstance(dtype, Crash):
            raise InputError(f"it could not be tried, as {dtype.message}")
    if dtype != "float32":
        table["dtype"] = dtype

    lines = [f"[models.{name}]", *(f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in table.items())]
    add_lines(path, lines)
    return name, "\n".join(lines)


def _from(folder: Path, file: str | Path) -> str:
    return Path(os.path.relpath(file, folder)).as_posix()


@dataclass(frozen=True)
class _Try:
    """A worker's job: run the model on its first sample, and return the type that it computes in."""

    model: ProjectModel
    group = WorkerGroup("add")
    cost = 1.0

    def __call__(self) -> str:
        from conformance.suite.projects.calling import outputs_for
        from conformance.suite.projects.discovery import discover
        from conformance.suite.projects.goldens import source_of_truth
        from conformance.suite.projects.samples import samples_of

        case = cases_of_model(self.model)[0]
        found = discover(case)
        label, sample = next(samples_of(case, found.interface, found.made_up))
        with naming(label):
            outputs_for(sample, found.interface, source_of_truth(case, found)(EXACT))
        return found.dtype
