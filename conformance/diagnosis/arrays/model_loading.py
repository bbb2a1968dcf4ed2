"""What a user hands to `diagnose`: a path, or the thing itself."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from conformance.errors import InputError, NotAModelError
from conformance.files.formats.registry import is_tflite
from conformance.files.limits import PROTOBUF_BYTES

if TYPE_CHECKING:
    import onnx


def is_path(source: object) -> bool:
    return isinstance(source, str | os.PathLike)


def is_onnx(source: Any) -> bool:
    """Whether it is an ONNX model, is named like one, or is a .tflite file, which is read as one."""
    if is_path(source):
        return Path(source).suffix.lower() == ".onnx" or is_tflite(Path(source))
    return hasattr(source, "graph")


def load_model(model: Any) -> "onnx.ModelProto":
    import onnx

    from conformance.files.models import read_model
    from conformance.graphs.inlining import with_recurrence_inlined

    if isinstance(model, onnx.ModelProto):
        return with_recurrence_inlined(model)
    advice = "if it holds bare weights, name their framework with diagnose's --convention"
    if not is_path(model):
        raise InputError(f"expected an ONNX model or its path, found {type(model).__name__}; {advice}")
    if is_tflite(Path(model)):
        from conformance.graphs.tflite.translation import read_tflite

        return read_tflite(Path(model))
    try:
        return with_recurrence_inlined(read_model(Path(model)))
    except NotAModelError as error:
        if is_onnx(model):
            raise
        raise InputError(f"{error}; {advice}") from error


def files_read(*sources: Any) -> list[Path]:
    """Return every file behind these arguments, external data included. None of them may be written over."""
    from conformance.files.models import external_files

    files = [Path(source) for source in sources if is_path(source)]
    files += [file for path in files if path.is_dir() for file in path.glob("*.pb")]
    for path in list(files):
        if path.is_file() and path.stat().st_size <= PROTOBUF_BYTES:
            files += external_files(path)
    return files
