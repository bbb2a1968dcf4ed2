"""Says what a file is, once it has turned out not to be what was wanted.

Only a file that could not be read comes here, so raw numbers that happen to begin like one of these are not refused.
"""

import re
from pathlib import Path

_UNPACK = "unpack it, and give the file that is inside"
_WRONG_FILE = "check the path"
_ITS_SOURCE = "give the ONNX model or the checkpoint that it was made from"

# Each has a pattern for the file's first bytes, or suffixes where the format has no signature.
_KINDS: tuple[tuple[bytes | tuple[str, ...], str, str], ...] = (
    (rb"\x1f\x8b\x08", "a gzip archive", _UNPACK),
    (rb"BZh[1-9]1AY&SY", "a bzip2 archive", _UNPACK),
    (rb"\xfd7zXZ\x00", "an xz archive", _UNPACK),
    (rb"\x28\xb5\x2f\xfd", "a Zstandard archive", _UNPACK),
    (rb"7z\xbc\xaf\x27\x1c", "a 7-Zip archive", _UNPACK),
    (rb"Rar!\x1a\x07", "a RAR archive", _UNPACK),
    (rb".{257}ustar", "a tar archive", _UNPACK),
    (rb"\x89PNG\r\n|\xff\xd8\xff[\xdb\xe0-\xef]|GIF8[79]a|RIFF.{4}WEBP", "an image", _WRONG_FILE),
    (rb"%PDF-", "a PDF document", _WRONG_FILE),
    (rb"\x7fELF", "a compiled program or library", "run it, save its outputs, and give those with --outputs"),
    (rb"fLaC|OggS\x00|ID3[\x02-\x04]\x00", "compressed audio", "convert it to WAV"),
    (rb"GGUF", "a GGUF model", _ITS_SOURCE),
    (rb"rnnoise-nu model file", "an RNNoise model", "give the Keras file that it was made from"),
    (rb"7767517\s", "an ncnn model", _ITS_SOURCE),
    (rb"\s*(<\?xml[^>]*>\s*)?<net\s", "an OpenVINO IR model", _ITS_SOURCE),
    (rb".{4}ORTM", "a model in onnxruntime's .ort format", _ITS_SOURCE),
    (rb".{4}ET\d\d", "an ExecuTorch program", _ITS_SOURCE),
    (
        rb"\n.*\x12(\x0bPlaceholder|\x05Const)",
        "a TensorFlow graph",
        "convert it to ONNX with tf2onnx's --graphdef option",
    ),
    ((".mnn",), "an MNN model, by its name", _ITS_SOURCE),
    ((".engine", ".plan", ".trt"), "a TensorRT engine, by its name", _ITS_SOURCE),
    ((".caffemodel",), "a Caffe model, by its name", _ITS_SOURCE),
)
_GRAPH_FIELD = 7  # of ONNX's ModelProto
_NUMBER_FIELDS = (1, 5)  # ir_version and model_version. The others before the graph are strings


def other_kind(path: Path, head: bytes) -> str | None:
    """Return what the file is and what to do, if it is of a known kind that is not read."""
    for mark, title, advice in _KINDS:
        if re.match(mark, head, re.DOTALL) if isinstance(mark, bytes) else path.suffix.lower() in mark:
            return not_read(title, advice)
    return None


def not_read(title: str, advice: str) -> str:
    return f"it is {title}, which conformance does not read; {advice}"


def why_no_model(data: bytes) -> str:
    """Return what can be said of bytes that do not parse as a whole ONNX model."""
    if _begins_as_onnx(data):
        return "it begins as an ONNX model, but is cut short, damaged or nested too deeply; copy or export it again"
    if not re.search(rb"[\x00-\x08\x0e-\x1f]", data[:4096]):
        return f"it is text that begins with {data[:40].decode(errors='replace')!r}, not an ONNX model"
    return f"it is not an ONNX model, and its first bytes ({data[:8].hex(' ')}) are those of no known format"


def _begins_as_onnx(data: bytes) -> bool:
    """Return whether the data begin with a model's fields in order, from its IR version up to its graph."""
    at, last = 0, 0
    while found := re.match(rb"(.)([\x80-\xff]{0,9}[\x00-\x7f])", data[at : at + 11], re.DOTALL):
        number, wire_type = divmod(found[1][0], 8)
        is_in_order = last < number <= _GRAPH_FIELD if last else number == 1
        if not is_in_order or wire_type != (0 if number in _NUMBER_FIELDS else 2):
            return False
        if number == _GRAPH_FIELD:
            return True
        length = sum((byte & 0x7F) << 7 * place for place, byte in enumerate(found[2])) if wire_type else 0
        at, last = at + found.end() + length, number
    return False
