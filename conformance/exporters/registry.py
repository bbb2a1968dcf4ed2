"""The exporters. A row holds what a run has to know before the exporter is imported."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

from conformance.exporters.keras_scope import fits_keras
from conformance.plugins import Plugin, PluginTable

if TYPE_CHECKING:  # it needs NumPy, and the command line reads this table
    from conformance.exporters.base import Exporter


@dataclass(frozen=True)
class ExporterRow(Plugin):
    # The package whose exporter it is. Its exports are made apart from the checks, cached, and can get the blame.
    maker: str = ""
    packages: tuple[str, ...] = ()  # whose versions an export depends on
    # Which cases it takes, by their features. Without this, those that list it in `Case.exports`.
    applies: Callable[[Mapping[str, Any]], bool] | None = None
    is_default: bool = True
    startup: float = 0.3  # seconds, roughly, for the first export of a process
    seconds: float = 0.05  # roughly, for each later one
    shares_process_with: str | None = None  # a runtime that imports the same library
    remembers_sizes: bool = False  # a static export freezes the sizes of later dynamic ones in its process
    model_errors: tuple[str, ...] = ()  # the classes of error that only a model can cause, so that they may be cached


SHIPPED_FILE = "file"
_TORCH_PACKAGES = ("torch", "onnx", "onnxscript", "onnx-ir")
EXPORTERS = PluginTable(
    "export",
    {
        "node": ExporterRow("conformance.exporters.built:NodeExporter", "onnx"),
        "scan": ExporterRow("conformance.exporters.built:ScanExporter", "onnx"),
        SHIPPED_FILE: ExporterRow("conformance.exporters.built:ShippedFile", "onnx"),
        "torchscript": ExporterRow(
            "conformance.exporters.torch_export:TorchScriptExporter",
            "torch",
            maker="torch",
            packages=_TORCH_PACKAGES,
            shares_process_with="torch",
            model_errors=("SymbolicValueError", "UnsupportedOperatorError"),
        ),
        "dynamo": ExporterRow(
            "conformance.exporters.torch_export:DynamoExporter",
            "torch onnxscript",
            maker="torch",
            packages=_TORCH_PACKAGES,
            startup=12.0,
            seconds=2.0,
            remembers_sizes=True,
            model_errors=("GuardOnDataDependentSymNode",),
        ),
        "keras": ExporterRow(
            "conformance.exporters.keras_export:KerasExporter",
            "keras tensorflow tf2onnx",
            maker="keras",
            packages=("keras", "tensorflow", "tensorflow-cpu", "tf2onnx", "onnx"),
            applies=fits_keras,
            is_default=False,
            startup=8.0,
            seconds=1.0,
        ),
    },
)
DEFAULT_EXPORTS = tuple(name for name, row in EXPORTERS.items() if row.is_default)
BUILT_EXPORTS = ("node", "scan")


def maker_of(export: str | None) -> str:
    """Return the framework whose exporter it is. Empty for the graphs that this package writes, and for no export."""
    if export is None or export not in EXPORTERS:
        return ""
    return EXPORTERS[export].maker


def title_of(export: str | None) -> str:
    if export == SHIPPED_FILE:
        return "the ONNX file's exporter"
    maker = maker_of(export)
    if maker in ("", export):
        return f"the {export} exporter"
    return f"{maker}'s {export} exporter"


@cache
def open_exporter(name: str) -> "Exporter":
    exporter: Exporter = EXPORTERS.load(name)()
    return exporter
