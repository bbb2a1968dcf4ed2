"""`run --outputs`: judge what another program computed from the files of `export`."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

from conformance.errors import InputError, RefusedError
from conformance.execution.pool import Pool
from conformance.execution.script import MisshapenError
from conformance.files.records import read_json
from conformance.files.tensors import read_tensors
from conformance.reference.layer import Array, Tensors
from conformance.runtimes.base import Session, Target
from conformance.runtimes.failures import cut_at_a_word
from conformance.suite.board_files import VECTORS
from conformance.suite.case_files import EXPECTED_MARK, FORMAT, INDEX, ExportIndex, exportable, folder_of
from conformance.suite.cases.base import Case
from conformance.suite.catalogue.loading import load_catalogue
from conformance.suite.catalogue.locations import Locations, locate
from conformance.suite.catalogue.scope import Scope
from conformance.suite.catalogue.selection import select
from conformance.suite.check import Check
from conformance.suite.collector import Collector, Progress
from conformance.suite.kernels import with_kernel_cases
from conformance.suite.made_up import Recording
from conformance.suite.plan import checks_for
from conformance.suite.printouts import read_printout
from conformance.suite.results.report import Report
from conformance.suite.runner import TIMEOUT

EXTERNAL = Target("external")
_LARGEST_BYTES = 512 << 20


def judge_outputs(
    folder: Path,
    *,
    pattern: str | None = None,
    where: str | None = None,
    quick: bool = False,
    strict: bool = False,
    models: Path | None = None,
    golden: Path | None = None,
    known_deviations: Sequence[Path] = (),
    shipped_deviations: bool = True,
    shard: tuple[int, int] | None = None,
    jobs: int | None = None,
    timeout: float = TIMEOUT,
    boundaries: bool = True,
    progress: Progress | None = None,
    **for_runtimes: Any,
) -> Report:
    if any(for_runtimes.values()):
        raise InputError(
            "--outputs checks saved numbers and runs no runtime. Leave out --runtime, --provider, --provider-option, "
            "--optimization, --export, --kernel, --convention, --project and --catalogue"
        )
    if not folder.exists():
        raise InputError(f"{folder} does not exist; --outputs takes the folder from `export`, or a board's printout")
    if (folder / VECTORS).exists():
        raise InputError(f"{folder} has the sources for a board. Give --outputs the file with what the board printed")
    started, locations = time.monotonic(), locate(models, golden)
    collector = Collector(
        started, progress, Scope(locations), known_deviations, shipped_deviations, strict, shard, boundaries
    )
    catalogue = load_catalogue(locations.models)
    chosen = partial(select, pattern=pattern, shard=shard, quick=quick, where=where)
    if folder.is_dir():
        checks = _checks_of_files(folder, catalogue, chosen(catalogue), locations)
    else:
        printout = read_printout(folder, with_kernel_cases(catalogue))
        collector.unusable = printout.lost
        checks = printout.checks(chosen(printout.cases)) if printout.cases else []
    with Pool(jobs, timeout) as pool:
        return collector.run(pool, checks, [check.target for check in checks[:1]], ["--outputs", str(folder)])


def _checks_of_files(
    folder: Path, catalogue: Sequence[Case], selected: Sequence[Case], locations: Locations
) -> list[Check]:
    export, digests = _read_index(folder)
    cases = exportable(selected, export)
    if digests is not None:
        current = {case.id: case.digest for case in catalogue}
        if stale := [name for name, digest in digests.items() if current.get(name) != digest]:
            raise InputError(f"{stale[0]} is not in this catalogue as it was exported; export again, or give --models")
        cases = [case for case in cases if case.id in digests]
    if not cases:
        raise InputError(f"none of the selected cases was exported to {folder}")
    return [
        replace(check, stand_in=_SavedOutputs(folder.absolute() / folder_of(check.case)))
        for check in checks_for(cases, [EXTERNAL], [export], locations.golden.absolute())
    ]


def _read_index(folder: Path) -> tuple[str, dict[str, str] | None]:
    """Return the export and each case's digest. Without an index, every selected case has to be there."""
    path = folder / INDEX
    if not path.exists():
        return "node", None
    index = read_json(path, ExportIndex, ("format", FORMAT), "is not what `conformance export` wrote")
    return index.export, index.cases


class _SavedOutputs(Recording):
    """Answers each call of one case with the files in that call's folder."""

    def __init__(self, folder: Path) -> None:
        super().__init__(EXTERNAL)
        self._folder = folder

    def of_case(self, case: Case) -> Recording | None:
        folder = self._folder.with_name(folder_of(case))
        return _SavedOutputs(folder) if folder.is_dir() else None

    def describe(self) -> dict[str, str]:
        return {"version": "unknown"}

    def load(self, model: onnx.ModelProto) -> Session:
        refusal = self._folder / "unsupported.txt"
        if refusal.is_file():
            raise RefusedError(cut_at_a_word(refusal.read_text("utf-8-sig", "replace")) or "declared unsupported")
        return _SavedSession(self._folder, model.graph)


class _SavedSession(Session):
    def __init__(self, folder: Path, graph: onnx.GraphProto) -> None:
        self._folder, self._graph, self._numbers = folder, graph, count()

    def run(self, inputs: Tensors) -> Tensors:
        folder = self._folder / f"test_data_set_{next(self._numbers)}"
        sizes = {
            axis.dim_param: size
            for value in self._graph.input
            for axis, size in zip(value.type.tensor_type.shape.dim, inputs[value.name].shape, strict=True)
            if axis.dim_param
        }
        found: Tensors = {}
        for at, value in enumerate(self._graph.output):
            declared = value.type.tensor_type
            shape = [sizes.get(axis.dim_param, axis.dim_value) for axis in declared.shape.dim]
            dtype = onnx.helper.tensor_dtype_to_np_dtype(declared.elem_type)
            try:
                saved = list(_saved(folder, (value.name, f"output_{at}"), shape, dtype))
                if len(saved) > 1:
                    raise InputError("several files hold it")
            except (InputError, OSError, DecodeError, ValueError, TypeError) as error:
                raise MisshapenError(value.name, f"the output cannot be read: {error}") from error
            if saved:
                found[value.name] = saved[0]
        return found


def _saved(folder: Path, stems: Sequence[str], shape: Sequence[int], dtype: np.dtype[Any]) -> Iterator[Array]:
    """Yield the result in each file that has one of these names. A file of raw values says no shape or type."""
    for path in (folder / f"{stem}.{kind}" for stem in stems for kind in ("pb", "npy", "bin")):
        if not path.is_file():
            continue
        if path.stat().st_size > _LARGEST_BYTES:
            raise InputError(f"{path.name} is larger than {_LARGEST_BYTES >> 20} MiB")
        if path.suffix == ".bin":
            values = np.frombuffer(path.read_bytes(), dtype)
            yield values.reshape(shape) if values.size == np.prod(shape) else values
        elif path.suffix == ".npy":
            (array,) = read_tensors(path).arrays.values()
            yield array.astype(dtype) if (dtype.name, array.dtype.name) == ("bfloat16", "float32") else array
        elif (tensor := onnx.load_tensor_from_string(path.read_bytes())).doc_string != EXPECTED_MARK:
            if tensor.data_location == onnx.TensorProto.EXTERNAL:
                raise InputError(f"{path.name} keeps its data in another file")
            yield onnx.numpy_helper.to_array(tensor)
