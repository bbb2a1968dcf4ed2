"""What a conversion starts from, and what each way of writing it gives."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from conformance.errors import NotExpressibleError
from conformance.files.sources import dtype_named, is_floating
from conformance.frameworks.chains import guessing
from conformance.frameworks.chains.chain import Links
from conformance.frameworks.chains.links import Dense, Embedding, Recurrent
from conformance.frameworks.chains.parts import ModelParts, plain_link
from conformance.frameworks.finding.keys import is_sorted, natural
from conformance.frameworks.finding.plain_layers import possible_states
from conformance.frameworks.unpacking import UnpackedLayers
from conformance.reference.layer import Array, Layer
from conformance.wording import listed


@dataclass(frozen=True, eq=False)
class ConversionOrigin:
    """What a conversion starts from."""

    unpacked: UnpackedLayers
    parts: ModelParts
    dtype: np.dtype[Any]
    keys: list[str]  # in the file's order
    states: dict[str, Array]  # learned, as initial_h and initial_c [layers x directions, 1, hidden]
    rest: dict[str, Array]  # the arrays that are neither of a recurrent layer nor its states
    is_narrowed: bool  # by --module, so that leaving the rest out is what the user asks for
    is_document: bool = False  # a file of RTNeural or NeuralAmpModeler, which is always taken whole
    framework: str | None = None  # that the arrays are stored by; None for an ONNX model
    omitted: list[str] = field(default_factory=list)  # what an ONNX model does besides running these layers


@dataclass(frozen=True, eq=False)
class WrittenWeights:
    """What a conversion has written."""

    arrays: dict[str, Array]
    layers: list[Layer]  # as they read back
    carried: dict[str, tuple[str, ...]] = field(default_factory=dict)  # each other layer's line, and its source keys
    places: list[str] = field(default_factory=list)  # where in a checkpoint each recurrent layer went
    has_states: bool = False
    notes: list[str] = field(default_factory=list)


def common_dtype(stored: list[Array]) -> np.dtype[Any]:
    names = {array.dtype.name for array in stored if array.ndim and is_floating(array.dtype)} or {"float64"}
    if len(names) > 1:
        names = {"float64" if "float64" in names else "float32"}
    return dtype_named(names.pop()) or np.dtype(np.float32)


def initial_state(link: Recurrent, role: str) -> Array:
    """Return a layer's initial_h or initial_c as [directions, 1, size]. It is zeros unless it was learned."""
    layer, state = link.layer, link.initial_h if role == "initial_h" else link.initial_c
    size = layer.output_size if role == "initial_h" else layer.hidden_size
    return np.zeros((layer.directions, 1, size)) if state is None else state


def learned_states(links: Sequence[Recurrent]) -> dict[str, Array]:
    """Return initial_h and initial_c of these layers, one after another, unless they are all zeros."""
    states = {}
    for role in ("initial_h", "initial_c"):
        layers = [initial_state(link, role) for link in links]
        if any(state.any() for state in layers):
            is_alike = len({state.shape[2] for state in layers}) == 1
            states[role] = np.concatenate(layers, axis=0 if is_alike else None)
    return states


def require_whole(origin: ConversionOrigin, out: Path) -> None:
    """Refuse to write a model that runs, if it would quietly differ from its source in how it calls the layers."""
    links = origin.parts.recurrent
    if origin.omitted and not origin.is_narrowed:
        raise NotExpressibleError(
            f"{out} would not compute what the source does, as it would lack {listed(origin.omitted)}. To write "
            f"recurrent layers alone, choose them with --module, as in --module {shlex.quote(origin.unpacked.names[0])}"
        )
    keys = [key for link in links for key in link.keys]
    if origin.framework and (states := possible_states(origin.rest, origin.unpacked.layers, keys)):
        raise NotExpressibleError(
            f"{listed(states)} may be a learned initial state, and {out} would start from zeros. If it is one, save it "
            "as h0 or c0, shaped [layers x directions, 1, hidden]; if not, leave it out of the file"
        )


def whole_chain(parts: ModelParts, keys: list[str]) -> Links | None:
    """The stated chain, or else the likeliest order in which the sizes let all the weights feed each other."""
    if parts.stated is not None:
        return parts.stated
    count = len(parts.recurrent) + len(parts.plain)
    return next((order for order in guessing.orders(parts, keys) if len(order) == count), None)


def plain_links(parts: ModelParts, keys: list[str]) -> list[Dense | Embedding]:
    """Return the dense layers and embeddings in the model's order, as far as that can be told."""
    chain = whole_chain(parts, keys) or ()
    links = [link for link in chain if isinstance(link, Dense | Embedding)]
    placed = {link.keys for link in links}
    rest = [layer for layer in parts.plain if tuple(layer.keys) not in placed]
    if is_sorted(keys):
        rest.sort(key=lambda layer: natural(layer.name))
    return links + [plain_link(layer, layer.is_embedding) for layer in rest]
