"""The .tflite file that a model was translated from. It travels in the model, so that LiteRT can run the real thing."""

import copy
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


def attach(model: "onnx.ModelProto", original: Original) -> None:
    model.metadata_props.add(key=_key(model), value=msgspec.json.encode(original).decode())


def original_of(model: "onnx.ModelProto") -> Original | None:
    """Return the file, unless the model has none or has been changed since."""
    for entry in model.metadata_props:
        if entry.key.startswith(_PREFIX) and entry.key == _key(model):
            return msgspec.json.decode(entry.value, type=Original)
    return None


def without_original(model: "onnx.ModelProto") -> "onnx.ModelProto":
    kept = [entry for entry in model.metadata_props if not entry.key.startswith(_PREFIX)]
    if len(kept) < len(model.metadata_props):
        model = copy.deepcopy(model)
        del model.metadata_props[:]
        model.metadata_props.extend(kept)
    return model


def _key(model: "onnx.ModelProto") -> str:
    return _PREFIX + hashlib.sha256(model.graph.SerializeToString(deterministic=True)).hexdigest()
