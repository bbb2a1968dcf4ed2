"""The table of file formats. A new format is one module in this folder and one row of `FORMATS`.

The module has `read(source) -> Contents`. It may have `write(stream, arrays)`, and `update(source, stream, arrays)`,
which writes a copy of the file with these arrays replaced. It is imported, with its library, only when it is needed.
"""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import ModuleType

from conformance.errors import InputError, NotAModelError
from conformance.files.other_kinds import not_read
from conformance.files.sources import ZIP_MARKS, OpenFile, opened, reading

NPY_MARK = b"\x93NUMPY"
TFLITE_MARK = b"TFL3"  # after the first four bytes
_HDF5_MARK = b"\x89HDF\r\n"
_LEAST_USER_BLOCK = 512
_MAY_BE_ONNX = ("initializers", "tensor_protos", "raw")
_LEGACY_TORCH_MARK = b"\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19"


@dataclass(frozen=True)
class Format:
    title: str
    module_name: str
    suffixes: tuple[str, ...] = ()
    recognises: Callable[[OpenFile], bool] | None = None  # None where only the name can tell
    written: tuple[str, ...] = ()  # the suffixes under which it is written
    holds_one: bool = False  # whether a written file has a single array

    @property
    def module(self) -> ModuleType:
        return import_module(f"{__package__}.{self.module_name}")


@dataclass(frozen=True)
class ForeignFormat:
    """A file that people bring and that is not read."""

    title: str
    advice: str
    names: tuple[str, ...] = ()  # patterns for its name
    recognises: Callable[[OpenFile], bool] = lambda source: False


def _is_hdf5(source: OpenFile) -> bool:
    """The signature follows a user block, whose size is zero or a power of two."""
    offset = 0
    while offset < source.size:
        if source.bytes_at(offset, len(_HDF5_MARK)) == _HDF5_MARK:
            return True
        offset = max(_LEAST_USER_BLOCK, 2 * offset)
    return False


def _is_checkpoint(source: OpenFile) -> bool:
    return source.has_member("data.pkl") or _LEGACY_TORCH_MARK in source.head[:32]


def _is_other_zip(source: OpenFile) -> bool:
    is_known = source.suffix == ".npz" or any(map(source.has_member, (".npy", "data.pkl", "model.weights.h5")))
    return source.has_member("") and not is_known


def _is_wav(source: OpenFile) -> bool:
    return source.head.startswith((b"RIFF", b"RIFX", b"RF64")) and source.head[8:12] == b"WAVE"


RAW = Format("raw numbers", "raw", (".bin", ".raw"), written=(".bin", ".raw"), holds_one=True)
TEXT = Format("text", "text", (".csv", ".tsv", ".txt", ".log"), written=(".csv",), holds_one=True)

# The first that recognises a file's contents reads it. If none does, the suffix decides.
# fmt: off
FORMATS = (
    Format("a TorchScript archive", "torchscript", (), lambda source: source.has_member("/constants.pkl")),
    Format("a torch checkpoint", "checkpoints", (".pt", ".pth"), _is_checkpoint, written=(".pt", ".pth")),
    Format("a Keras archive", "keras_archive", (".keras",), lambda source: source.has_member("model.weights.h5")),
    Format("a zip archive of NumPy arrays", "npz", (".npz",), lambda source: source.head.startswith(ZIP_MARKS),
           written=(".npz",)),
    Format("a NumPy array", "npy", (".npy",), lambda source: source.head.startswith(NPY_MARK), written=(".npy",),
           holds_one=True),
    Format("WAV audio", "wav", (".wav",), _is_wav),
    Format("an HDF5 file", "hdf5", (".h5",), _is_hdf5, written=(".h5",)),
    Format("a safetensors file", "safetensors_files", (".safetensors",), written=(".safetensors",)),
    Format("an ONNX model", "initializers", (".onnx",)),
    Format("an ONNX TensorProto", "tensor_protos", (".pb",), written=(".pb",), holds_one=True),
    Format("JSON", "json_files", (".json", ".jsonl", ".ndjson", ".nam"), written=(".json",)),
    TEXT,
    RAW,
)

_AS_NPZ = "save its arrays with np.savez(file, **arrays)"
FOREIGN = (
    ForeignFormat("a Core ML model", "give the checkpoint that it was made from, or an ONNX export of that",
        ("*.mlmodel", "*.mlpackage", "*.mlmodelc")),
    ForeignFormat("a zip archive", "unpack it, and give the file that is inside", recognises=_is_other_zip),
    ForeignFormat("a TensorFlow SavedModel",
        "convert it with `python -m tf2onnx.convert --saved-model FOLDER --output model.onnx`",
        ("saved_model.pb",)),
    ForeignFormat("a TensorFlow checkpoint", f"open it with tf.train.load_checkpoint and {_AS_NPZ}",
        ("*.index", "*.data-?????-of-?????")),
    ForeignFormat("an MXNet parameter file", f"open it with mxnet.nd.load and {_AS_NPZ}",
        recognises=lambda source: source.head.startswith(b"\x12\x01" + bytes(14))),
    ForeignFormat("a Flax checkpoint", f"open it with flax.serialization.msgpack_restore and {_AS_NPZ}",
        ("*.msgpack",)),
    ForeignFormat("a pickle", f"pickles are never loaded, as they can run code, so {_AS_NPZ}",
        ("*.pkl", "*.pickle", "*.pdparams")),
)
# fmt: on


def is_tflite(path: Path) -> bool:
    """Return whether its name or its contents show it to be a LiteRT model."""
    if path.suffix.lower() == ".tflite":
        return True
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return file.read(8)[4:] == TFLITE_MARK
    except OSError:  # whoever reads it says why
        return False


def by_contents(source: OpenFile) -> Format | None:
    if source.head[4:8] == TFLITE_MARK:
        raise NotAModelError("it is a LiteRT model, which can only be the MODEL of diagnose, inspect, convert or add")
    for foreign in FOREIGN:
        if foreign.recognises(source):
            raise _refusal(foreign)
    for file_format in FORMATS:
        if file_format.recognises and file_format.recognises(source):
            return file_format
    _refuse_by_name(source.path)
    return None


def format_of(source: OpenFile) -> Format:
    if recognised := by_contents(source):
        return recognised
    for file_format in FORMATS:
        if source.suffix in file_format.suffixes:
            if file_format.recognises:
                raise InputError(f"it is named like {file_format.title}, but begins with {source.head[:16]!r}")
            return file_format
    return TEXT if source.raw_dtype is None else RAW


def is_weights_file(path: Path) -> bool:
    """Whether its name or its contents show it to hold arrays, and not an ONNX model under some other name."""
    if any(
        path.suffix.lower() in file_format.suffixes
        for file_format in FORMATS
        if file_format.module_name not in _MAY_BE_ONNX
    ):
        return True
    if not path.is_file():
        return False
    with reading(path), opened(path) as source:
        return by_contents(source) is not None


def format_to_write(path: Path) -> Format:
    for file_format in FORMATS:
        if path.suffix.lower() in file_format.written:
            return file_format
    suffixes = ", ".join(suffix for file_format in FORMATS for suffix in file_format.written)
    raise InputError(f"cannot write {path}: expected a name ending in {suffixes}")


def refuse_foreign_folder(path: Path) -> None:
    if path.is_dir():
        _refuse_by_name(path)
        if (path / "saved_model.pb").exists():
            _refuse_by_name(path / "saved_model.pb")


def _refuse_by_name(path: Path) -> None:
    for foreign in FOREIGN:
        if any(map(Path(path.name.lower() or "unnamed").match, foreign.names)):
            raise _refusal(foreign)


def _refusal(foreign: ForeignFormat) -> InputError:
    return InputError(not_read(foreign.title, foreign.advice))
