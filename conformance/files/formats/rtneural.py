"""RTNeural's JSON: a list of Keras layers, each with its type, its activation and its get_weights()."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from conformance.errors import InputError, NotExpressibleError
from conformance.files.formats.printed.numerals import Numeral, plain_numbers
from conformance.files.sources import FileContents
from conformance.frameworks.chains.chain import Links, input_width
from conformance.frameworks.chains.links import Dense, Function, Gain, Recurrent, SkipEnd, SkipStart
from conformance.frameworks.chains.outline import OutlineStage
from conformance.frameworks.packing import pack

_FUNCTIONS = ("tanh", "relu", "sigmoid", "softmax", "elu")
_MOST_DECIBELS = 750  # float32 ends soon after


def is_model(document: Any) -> bool:
    if not isinstance(document, dict) or "in_shape" not in document or not isinstance(document.get("layers"), list):
        return False
    return all(isinstance(layer, dict) and "type" in layer for layer in document["layers"])


def weights_of(document: dict[str, Any]) -> Any:
    """Return the arrays of each layer.

    They are in tuples, so that a layer's arrays are never taken for the slices of one.
    """
    return {"layers": tuple({"weights": tuple(layer.get("weights", ()))} for layer in document["layers"])}


def completed(contents: FileContents, document: dict[str, Any]) -> FileContents:
    stages = [stage for at, layer in enumerate(document["layers"]) for stage in _stages(at, layer)]
    if str(document.get("in_skip", 0)) not in ("0", "False"):  # as the amplifier models that are built on it say
        stages = [OutlineStage("keep", ("the input",)), *stages, OutlineStage("add", ("the input",))]
    stages = [*_gain(document, "in_gain"), *stages, *_gain(document, "out_gain")]
    contents.metadata |= {"convention": "rtneural", "outline": stages}
    return contents


def _gain(document: dict[str, Any], name: str) -> Iterator[OutlineStage]:
    """The amplifier plug-ins pass over a gain that is not a number."""
    if isinstance(document.get(name), Numeral) and (decibels := float(document[name])):
        if not abs(decibels) < _MOST_DECIBELS:
            raise InputError(f"its {name} is {decibels}, which is no usable gain in decibels")
        yield OutlineStage("gain", (name,), decibels=decibels)


def _stages(at: int, layer: dict[str, Any]) -> Iterator[OutlineStage]:
    kind, function = str(layer["type"]), str(layer.get("activation") or "")
    names, path = (f"layers/{at}",), f"layers/{at}"
    if kind == "gru":
        yield OutlineStage("cell", names, path, cell="gru", functions=("sigmoid", function or "tanh"), reset_after=True)
    elif kind == "lstm":
        yield OutlineStage(
            "cell", names, path, cell="lstm", functions=("sigmoid", function or "tanh", function or "tanh")
        )
    elif kind in ("dense", "time-distributed-dense"):
        yield OutlineStage("dense", names, path, title=kind, function=function or "linear")
    elif kind == "activation":
        yield OutlineStage("function", names, function=function or "linear")
    elif layer.get("weights") or kind != "unknown":  # its exporter calls Dropout unknown, and its loader skips that
        yield OutlineStage("other", names, path, title=kind)


def document_of(links: Links) -> dict[str, Any]:
    layers: list[dict[str, Any]] = []
    settings: dict[str, float] = {}
    for link in links:
        if isinstance(link, Recurrent):
            arrays = list(pack([link.layer], "rtneural").values())
            layers.append(_layer(link.layer.cell, "tanh", link.width, arrays))
        elif isinstance(link, Dense):
            width = link.matrix.shape[1]
            bias = np.zeros(width) if link.bias is None else link.bias  # older loaders read one in any case
            layers.append(_layer("dense", "", width, [link.matrix, bias]))
        elif isinstance(link, Gain):
            settings[link.name] = link.decibels
        elif isinstance(link, SkipStart | SkipEnd) and link.name == "the input":
            settings["in_skip"] = 1
        elif isinstance(link, Function) and link.name in _FUNCTIONS and layers:
            if layers[-1]["type"] == "dense" and not layers[-1]["activation"]:
                layers[-1]["activation"] = link.name
            else:
                layers.append(_layer("activation", link.name, layers[-1]["shape"][-1], []))
        else:
            raise NotExpressibleError(f"RTNeural's JSON has no place for {link}")
    return {"in_shape": [None, None, input_width(links)], **settings, "layers": layers}


def _layer(kind: str, function: str, width: int, arrays: list[Any]) -> dict[str, Any]:
    return {
        "type": kind,
        "activation": function,
        "shape": [None, None, width],
        "weights": list(map(plain_numbers, arrays)),
    }
