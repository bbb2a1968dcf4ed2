"""NeuralAmpModeler's .nam: JSON with all the weights in one list."""

from math import prod
from typing import Any

import numpy as np

from conformance.errors import InputError, NotExpressibleError
from conformance.files import limits
from conformance.files.formats.printed.numerals import plain_numbers
from conformance.files.sources import Arrays, FileContents
from conformance.frameworks.chains.chain import Links, in_words
from conformance.frameworks.chains.links import Dense, Recurrent
from conformance.frameworks.chains.outline import OutlineStage
from conformance.frameworks.packing import pack
from conformance.reference.layer import Array

_VERSION = "0.5.4"  # of the format


def is_model(document: Any) -> bool:
    return isinstance(document, dict) and {"architecture", "config", "weights"} <= document.keys()


def weights_of(document: dict[str, Any]) -> Any:
    if document["architecture"] != "LSTM":
        raise InputError(f"it is a NeuralAmpModeler {document['architecture']}, which has no recurrent layer")
    return {"weights": document["weights"]}


def completed(contents: FileContents, document: dict[str, Any]) -> FileContents:
    """The list cut into named arrays, in float32 as its player holds them."""
    flat = contents.arrays["weights"].astype(np.float32).reshape(-1)
    cut = FileContents(with_nulls=contents.with_nulls)
    for name, places in _places(document["config"], flat.size).items():
        cut.add(name, flat[places])
    layers = len(cut.arrays["initial_h"])
    functions = ("sigmoid", "tanh", "tanh")
    stages = [
        OutlineStage("cell", (f"l{at}",), f"layer_{at}/lstm", cell="lstm", functions=functions) for at in range(layers)
    ]
    cut.metadata = {"convention": "nam", "outline": [*stages, OutlineStage("dense", ("head",), "head")]}
    return cut


def updated(document: dict[str, Any], arrays: Arrays) -> dict[str, Any]:
    flat = np.array(document["weights"], np.float64)
    for name, places in _places(document["config"], flat.size).items():
        if name in arrays:
            flat[places] = arrays[name]
    return document | {"weights": plain_numbers(flat)}


def document_of(links: Links) -> dict[str, Any]:
    *stack, head = links
    recurrent = [link for link in stack if isinstance(link, Recurrent)]
    if not isinstance(head, Dense) or len(recurrent) < len(stack) or len({link.width for link in recurrent}) != 1:
        raise NotExpressibleError(
            f"a .nam file holds LSTM layers of one size and then one dense head, and this model is {in_words(links)}"
        )
    pieces: list[Array] = []
    for link in recurrent:
        pieces += pack([link.layer], "nam").values()
        pieces += [np.zeros(link.width) if state is None else state for state in (link.initial_h, link.initial_c)]
    hidden, outputs = head.matrix.shape
    pieces += [head.matrix.T, np.zeros(outputs) if head.bias is None else head.bias]
    inputs = recurrent[0].layer.input_size
    config = {"input_size": inputs, "hidden_size": hidden, "num_layers": len(recurrent)}
    if (inputs, outputs) != (1, 1):
        config |= {"in_channels": inputs, "out_channels": outputs}
    weights = plain_numbers(np.concatenate([piece.reshape(-1) for piece in pieces]))
    return {"version": _VERSION, "architecture": "LSTM", "config": config, "weights": weights}


def _places(config: dict[str, Any], size: int) -> dict[str, Array]:
    """Return where in the list each number of each array is."""
    layers, inputs, hidden = (int(config[name]) for name in ("num_layers", "input_size", "hidden_size"))
    outputs = int(config.get("out_channels", 1))
    if min(layers, inputs, hidden, outputs) < 1 or layers > limits.ENTRIES:
        raise InputError(f"its config has {layers} layers of {hidden} units, with {inputs} inputs")
    shapes: dict[str, tuple[int, ...]] = {}
    for at in range(layers):
        columns = (hidden if at else inputs) + hidden
        shapes |= {f"layer_{at}/lstm/w": (4 * hidden, columns), f"layer_{at}/lstm/b": (4 * hidden,)}
        shapes |= {f"h{at}": (hidden,), f"c{at}": (hidden,)}
    shapes |= {"head/weight": (outputs, hidden), "head/bias": (outputs,)}
    ends = np.cumsum([prod(shape) for shape in shapes.values()])
    if ends[-1] != size:
        raise InputError(f"its config calls for {ends[-1]:,} weights, and it has {size:,}")
    runs = np.split(np.arange(size), ends[:-1])
    places = {name: run.reshape(shape) for (name, shape), run in zip(shapes.items(), runs, strict=True)}
    for state in "hc":
        places[f"initial_{state}"] = np.stack([places.pop(f"{state}{at}") for at in range(layers)])[:, None]
    return places
