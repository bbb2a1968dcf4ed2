"""The .tflite file that a model was translated from. It travels in the model, so that LiteRT can run the real thing."""

import hashlib
from typing import TYPE_CHECKING

import msgspec

if TYPE_CHECKING:
    import onnx

_PREFIX = "conformance.original."


class Original(msgspec.Struct, frozen=True):
    data: bytes
    tensors: dict[str, int]  # the file's index for each of the model's inputs and outputs that it has a tensor for
    keeps_state: bool  # whether LiteRT carries a state from one call to the next by itself
    has_float16: bool  # weights, which the model holds in float32


def attach(model: "onnx.ModelProto", original: Original) -> None:
    model.metadata_props.add(key=_key(model), value=msgspec.json.encode(original).decode())


def original_of(model: "onnx.ModelProto") -> Original | None:
    """Return the file, unless the model has none or has been changed since."""
    for entry in model.metadata_props:
        if entry.key.startswith(_PREFIX) and entry.key == _key(model):
            return msgspec.json.decode(entry.value, type=Original)
    return None


def mark_as_part(node: "onnx.NodeProto") -> None:
    """Mark a node that stands for an operator of the file, so that it is known when it is cut out of the model."""
    node.metadata_props.add(key=f"{_PREFIX}part")


def is_marked(holder: "onnx.ModelProto | onnx.NodeProto") -> bool:
    return any(entry.key.startswith(_PREFIX) for entry in holder.metadata_props)


def unmark(holder: "onnx.ModelProto | onnx.NodeProto") -> None:
    for entry in [entry for entry in holder.metadata_props if entry.key.startswith(_PREFIX)]:
        holder.metadata_props.remove(entry)


def _key(model: "onnx.ModelProto") -> str:
    return _PREFIX + hashlib.sha256(model.graph.SerializeToString(deterministic=True)).hexdigest()
