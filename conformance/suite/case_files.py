"""`export`: the forward cases as files, for runtimes that Python cannot call."""

import io
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np
from onnx import numpy_helper

from conformance.errors import InputError, NotExpressibleError
from conformance.files.atomic import write_bytes, write_text
from conformance.networks.network import FEED_NAMES, numpy_dtype
from conformance.reference.layer import Array
from conformance.runtimes.base import Target
from conformance.suite.cases.base import Case, Golden
from conformance.suite.cases.optional import Exportable
from conformance.suite.cases.prefixes import unprefixed
from conformance.suite.catalogue.locations import Locations
from conformance.suite.check import Check
from conformance.suite.goldens import golden_store
from conformance.suite.goldens.for_runs import golden_of

INDEX, FORMAT = "cases.json", 1
# On every expected output, so that one is never taken for a runtime's result.
EXPECTED_MARK = "expected by conformance"


class ExportIndex(msgspec.Struct):
    """What `cases.json` holds."""

    format: int
    export: Literal["node", "scan"]
    cases: dict[str, str]  # the digest of each


def folder_of(case: Case) -> str:
    return f"test_{golden_store.file_name(case.id).removesuffix('.npz')}"


def exportable(cases: Sequence[Case], export: str) -> list[Exportable]:
    """Return the cases that files can hold, through this export."""
    return [
        case for case in cases if isinstance(case, Exportable) and case.fits_files and export in case.traits.exports
    ]


def require_empty(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} exists and is not an empty folder; old results in it could be taken for new ones")


def write_test_data(
    folder: Path,
    cases: Sequence[Case],
    locations: Locations,
    export: Literal["node", "scan"] = "node",
    convention: str | None = None,
) -> int:
    """Write the cases that can be expressed as files, and return how many they are."""
    require_empty(folder)
    chosen, written, refusal = (
        exportable(cases, export),
        {},
        "only cases of one RNN, GRU or LSTM can be exported, not streams, gradients or whole models",
    )
    golden_store.verify(chosen, locations)
    for case in chosen:
        golden = golden_of(case, locations.golden / golden_store.file_name(case.id), later_calls=False)
        try:
            files = _files(case, golden, export, convention)
        except NotExpressibleError as error:
            refusal = str(error)
            continue
        for name, content in files.items():
            write_bytes(folder / folder_of(case) / name, content)
        written[case.id] = case.digest
    if not written:
        raise InputError(f"none of the selected cases can be exported: {refusal}")
    write_text(folder / INDEX, json.dumps(msgspec.to_builtins(ExportIndex(FORMAT, export, written)), indent=1) + "\n")
    return len(written)


def _files(case: Exportable, golden: Golden, export: str, convention: str | None) -> dict[str, bytes]:
    model, dtype = Check(case, golden, Target(""), export).model(), numpy_dtype(case.traits.dtype)
    files = {"model.onnx": model.SerializeToString()}
    arrays: dict[str, Array] = {}
    for number, call in enumerate(case.plain_calls(golden.given)):
        data_set, expected = f"test_data_set_{number}", unprefixed(call.prefix, golden.expected)
        for at, value in enumerate(model.graph.input):
            tensor = numpy_helper.from_array(call.inputs[value.name], value.name)
            files[f"{data_set}/input_{at}.pb"] = tensor.SerializeToString()
        for at, value in enumerate(model.graph.output):
            tensor = numpy_helper.from_array(expected[value.name].astype(dtype), value.name)
            tensor.doc_string = EXPECTED_MARK
            files[f"{data_set}/output_{at}.pb"] = tensor.SerializeToString()
        arrays |= {f"{data_set}/{name}.npy": call.inputs[name] for name in FEED_NAMES if name in call.inputs}
    if convention:
        weights, settings = case.in_convention(golden.given, convention)
        arrays |= {f"weights/{key.replace('/', '.')}.npy": tensor.astype(dtype) for key, tensor in weights.items()}
        described = {"convention": convention, "settings": settings, **case.features}
        files |= {name: _npy(array) for name, array in arrays.items()}
        files["case.json"] = json.dumps(described, indent=1).encode() + b"\n"
    return files


def _npy(array: Array) -> bytes:
    array = array.astype(np.float32) if array.dtype.name == "bfloat16" else array  # the format has no bfloat16
    written = io.BytesIO()
    np.save(written, np.ascontiguousarray(array), allow_pickle=False)
    return written.getvalue()
