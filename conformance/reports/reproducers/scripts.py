"""A script that shows a finding without this package, and the files that it reads."""

import inspect
import io
import json
import tempfile
import textwrap
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

import numpy as np

from conformance.errors import NotExpressibleError, RefusedError
from conformance.exporters.registry import maker_of
from conformance.files.convention_files import convention_named
from conformance.networks.pytorch.parameter_names import parameters_of
from conformance.reference.layer import Tensors
from conformance.reports.templating import fill, has_template
from conformance.runtimes import kernel
from conformance.runtimes.backend import INTERFACE
from conformance.runtimes.kernel import calling
from conformance.runtimes.kernel.layers import kernel_layer
from conformance.runtimes.registry import ADAPTERS, ENTRY_POINT_GROUP, NATIVE, name_and_release
from conformance.suite.cases.layer import LayerCase
from conformance.suite.check import Check
from conformance.suite.recorded_calls import calls_of
from conformance.suite.results.findings import Finding
from conformance.suite.results.report import Report

SCRIPT = "reproduce.py"
_COMMENT_WIDTH = 110


def runnable(check: Check, finding: Finding, report: Report) -> dict[str, bytes]:
    files = {}
    if check.export and (check.exported or not maker_of(check.export)):
        files = {_model_name(part): check.model(part).SerializeToString() for part in check.models}
    kind = _kind(check, finding, report)
    if kind:
        try:
            return files | _standing_alone(check, finding, kind)
        except (RefusedError, NotExpressibleError):  # the reference, or a kernel's convention, lacks this graph
            pass
    files |= {"inputs.npz": _npz(check.golden.given), "expected.npz": _npz(check.golden.expected)}
    return files | {SCRIPT: fill("rerun.py.jinja", command=finding.rerun).encode()}


def starts_from_a_framework(finding: Finding) -> bool:
    """Return whether its script builds a module, for which the framework has to be imported here too."""
    return finding.example.export is None or finding.example.blame != "runtime"


def _kind(check: Check, finding: Finding, report: Report) -> str | None:
    """Return which template loads the model, if any can."""
    runtime = name_and_release(check.target.runtime)[0]
    if starts_from_a_framework(finding):
        if not isinstance(check.case, LayerCase):
            return None
        kind = maker_of(check.export) or NATIVE
    elif kernel.is_c_file(runtime) and isinstance(check.case, LayerCase):
        kind = "kernel"
    elif runtime in ADAPTERS:
        kind = runtime
    elif _is_importable_backend(runtime, report):
        kind = "backend"
    else:
        return None
    return kind if has_template(f"runtimes/{kind}.py.jinja") else None


def _is_importable_backend(runtime: str, report: Report) -> bool:
    if entry_points(group=ENTRY_POINT_GROUP, name=runtime):
        return False
    return any(
        target["runtime"] == runtime and target.get("interface") == INTERFACE
        for target in report.environment["targets"]
    )


def _standing_alone(check: Check, finding: Finding, kind: str) -> dict[str, bytes]:
    case, recorded = check.case, calls_of(check)
    tensors = {
        "inputs": [entry.call.inputs for entry in recorded],
        "expected": [entry.expected for entry in recorded],
        "limits": [entry.limits for entry in recorded],
    }
    files = {}
    for stem, by_call in tensors.items():
        files[f"{stem}.npz"] = _npz(
            {f"{at}/{name}": t for at, named in enumerate(by_call) for name, t in named.items()}
        )
    summary = " ".join(finding.summary.split()).encode("ascii", "replace").decode()
    first_calls = {_model_name(entry.part): entry for entry in reversed(recorded)}
    values: dict[str, Any] = {
        "summary": textwrap.wrap(summary, _COMMENT_WIDTH),
        "calls": [(_model_name(entry.part), entry.call.label, entry.call.times) for entry in recorded],
        "refilled": next((at for at, entry in enumerate(recorded) if entry.call.refills), None),
        "inputs": {name: list(entry.call.inputs) for name, entry in first_calls.items()},
        "outputs": {name: list(entry.expected) for name, entry in first_calls.items()},
        "memory": case.features.get("memory", "contiguous"),
        "threads": case.features.get("threads", 1),
        "target": check.pipeline.target,
        "kind": kind,
        "export": check.export,
        "dtype": case.traits.dtype,
        "is_fallback": finding.status == "fallback",
    }
    if starts_from_a_framework(finding):
        assert isinstance(case, LayerCase)
        network = case.network(check.golden.given)
        values |= {"case": case, "signature": network.signature}
        if kind == "keras":
            files["model.keras"] = _saved_by_keras(network)
        else:
            files["weights.npz"] = _npz(parameters_of(network.layers))
            values |= _torch_sources()
    if kind == "kernel":
        assert isinstance(case, LayerCase)
        options = dict(check.target.options)
        fields, weights = kernel_layer(case.read_layers(check.golden.given)[0], convention_named(options["convention"]))
        files["weights.npz"] = _npz({str(at): array for at, array in enumerate(weights) if array is not None})
        files[kernel.HEADER] = (kernel.FOLDER / kernel.HEADER).read_bytes()
        values |= {"calling": inspect.getsource(calling), "command": json.loads(options["command"])}
        values |= {"fields": fields, "array_count": len(weights)}
    return files | {SCRIPT: fill("reproduce.py.jinja", **values).encode()}


def _torch_sources() -> dict[str, str]:
    """Return the code that ran, so that the script cannot drift from it."""
    from conformance.networks.pytorch.recurrent import RecurrentModule  # torch is slow to import
    from conformance.networks.pytorch.reset_before import ResetBeforeGRU

    methods = (RecurrentModule.forward, RecurrentModule._swapped, RecurrentModule._state)
    return {
        "reset_before": inspect.getsource(ResetBeforeGRU),
        "methods": "\n".join(inspect.getsource(method) for method in methods),
    }


def _saved_by_keras(network: Any) -> bytes:
    from conformance.exporters.keras_export import keras_model  # an extra

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.keras")
        keras_model(network).save(path)
        return path.read_bytes()


def _model_name(part: str) -> str:
    return f"{part or 'model'}.onnx"


def _npz(tensors: Tensors) -> bytes:
    """Return the arrays as an .npz file. NumPy cannot store bfloat16, and float32 holds it exactly."""
    arrays: dict[str, Any] = {n: t.astype(np.float32) if t.dtype.name == "bfloat16" else t for n, t in tensors.items()}
    written = io.BytesIO()
    np.savez_compressed(written, **arrays)
    return written.getvalue()
