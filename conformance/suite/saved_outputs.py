"""`run --outputs`: judge what another program computed from the files of `export`."""

import time
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

from conformance.errors import InputError, RefusedError
from conformance.execution.pool import Pool
from conformance.execution.script import MisshapenError
from conformance.files.tensors import read_tensors
from conformance.networks.network import numpy_dtype
from conformance.reference.layer import Array, Tensors, time_first
from conformance.runtimes.base import Session, Target
from conformance.suite.case_files import EXPECTED_MARK, FORMAT, INDEX, Index, exportable, folder_of
from conformance.suite.cases.base import Case
from conformance.suite.cases.layer import LayerCase
from conformance.suite.catalogue.loading import load_catalogue
from conformance.suite.catalogue.locations import locate
from conformance.suite.catalogue.selection import select
from conformance.suite.check import Check, Recording
from conformance.suite.collector import Collector, Progress
from conformance.suite.goldens import golden_store
from conformance.suite.records import read_json
from conformance.suite.results.report import Report
from conformance.suite.runner import TIMEOUT

EXTERNAL = Target("external")
_LARGEST_BYTES = 512 << 20


def judge_outputs(
    folder: Path,
    *,
    pattern: str | None = None,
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
        raise InputError("--outputs runs nothing, so it takes no runtime, provider, export or optimisation level")
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder; --outputs takes the one that `conformance export` wrote")
    started, locations = time.monotonic(), locate(models, golden)
    collector = Collector(started, progress, locations, known_deviations, shipped_deviations, strict, shard, boundaries)
    catalogue, (export, digests) = load_catalogue(locations.models), _read_index(folder)
    cases = exportable(select(catalogue, pattern, shard, quick), export)
    if digests is not None:
        current = {case.id: case.digest for case in catalogue}
        if stale := [name for name, digest in digests.items() if current.get(name) != digest]:
            raise InputError(f"{stale[0]} is not in this catalogue as it was exported; export again, or give --models")
        cases = [case for case in cases if case.id in digests]
    if not cases:
        raise InputError(f"none of the selected cases was exported to {folder}")
    checks = [
        Check(
            case,
            locations.golden.absolute() / golden_store.file_name(case.id),
            EXTERNAL,
            export,
            stand_in=_SavedOutputs(folder.absolute() / folder_of(case), case),
        )
        for case in cases
    ]
    with Pool(jobs, timeout) as pool:
        return collector.run(pool, checks, [EXTERNAL], ["--outputs", str(folder)])


def _read_index(folder: Path) -> tuple[str, dict[str, str] | None]:
    """Without an index, every selected case has to be there."""
    path = folder / INDEX
    if not path.exists():
        return "node", None
    index = read_json(path, Index, ("format", FORMAT), "is not what `conformance export` wrote")
    return index.export, index.cases


class _SavedOutputs(Recording):
    """Answers each call of one case with the files in that call's folder."""

    def __init__(self, folder: Path, case: LayerCase) -> None:
        super().__init__(EXTERNAL)
        self._folder, self._case = folder, case

    def of_case(self, case: Case) -> Recording | None:
        folder = self._folder.with_name(folder_of(case))
        return _SavedOutputs(folder, case) if isinstance(case, LayerCase) and folder.is_dir() else None

    def describe(self) -> dict[str, str]:
        return {"version": "unknown"}

    def load(self, model: onnx.ModelProto) -> Session:
        reason = self._folder / "unsupported.txt"
        if reason.is_file():
            raise RefusedError(
                " ".join(reason.read_text("utf-8-sig", "replace").split())[:600] or "declared unsupported"
            )
        return _SavedSession(self._folder, self._case)


class _SavedSession(Session):
    def __init__(self, folder: Path, case: LayerCase) -> None:
        self._folder, self._case, self._numbers = folder, case, count()

    def run(self, inputs: Tensors) -> Tensors:
        folder = self._folder / f"test_data_set_{next(self._numbers)}"
        found: Tensors = {}
        for at, name in enumerate(self._case.output_names):
            try:
                saved = list(self._saved(folder, at, name, self._shape(name, inputs["X"])))
                if len(saved) > 1:
                    raise InputError("several files hold it")
            except (InputError, OSError, DecodeError, ValueError, TypeError) as error:
                raise MisshapenError(name, f"the output cannot be read: {error}") from error
            if saved:
                found[name] = saved[0]
        return found

    def _shape(self, name: str, X: Array) -> tuple[int, ...]:
        """Which a file of raw values does not say."""
        case = self._case
        steps, batch = (time_first("X", X) if case.layout else X).shape[:2]
        size = case.hidden_size if name == "Y_c" else case.projection or case.hidden_size
        outer = (steps, case.directions) if name == "Y" else (case.directions * case.layers,)
        return (batch, *outer, size) if case.layout else (*outer, batch, size)

    def _saved(self, folder: Path, at: int, name: str, shape: tuple[int, ...]) -> Iterator[Array]:
        dtype = numpy_dtype(self._case.dtype)
        for path in (folder / f"{stem}.{kind}" for stem in (name, f"output_{at}") for kind in ("pb", "npy", "bin")):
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
