"""A chain of links as a program, which calls the reference for each recurrent layer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from conformance.frameworks.chains.links import (
    ChainLink,
    ChainValues,
    Dense,
    Embedding,
    Function,
    Merge,
    Recurrent,
    Reduction,
    SkipEnd,
    SkipStart,
)
from conformance.reference.devices.arithmetic import DeviceArithmetic
from conformance.reference.layer import Array, Layer
from conformance.reference.program import Run

Links = tuple[ChainLink, ...]
Shape = tuple[int, ...]
ALL_STEPS = "all steps side by side"


@dataclass(frozen=True, eq=False)
class Chain:
    """A program that runs its links in turn on X.

    Gives Y, from its last link; and Y_h and Y_c of its recurrent layers or, if they are not alike, of the top.
    """

    links: Links
    X: Array  # [time, batch, features]
    lengths: Array | None = None

    def __call__(self) -> Run:
        signal = ChainValues(np.asarray(self.X, np.float64)[:, None], self.lengths)
        for link in self.links:
            if isinstance(link, Recurrent):
                signal = link.after(signal, (yield link.call(signal)))
            else:
                with np.errstate(all="ignore"):  # a wrong hypothesis may have overflowed
                    signal = link.applied(signal)
        replies = signal.replies[-len(layers_with_states(self.links)) :]
        states = [name for name in replies[0] if name != "Y"]
        return {"Y": signal.values} | {name: np.concatenate([reply[name] for reply in replies]) for name in states}

    @property
    def multiplications(self) -> int:
        """A measure of the work of one run."""
        return sum(link.weight_count for link in self.links) * int(self.X.shape[0] * self.X.shape[1])

    def stored_by(self, device: DeviceArithmetic) -> "Chain":
        links: list[ChainLink] = []
        for link in self.links:
            is_rounded = device.other_layers == "all" or any(isinstance(earlier, Recurrent) for earlier in links)
            if is_rounded and isinstance(link, Dense):
                bias = None if link.bias is None else device.bias(link.bias)
                link = replace(link, matrix=device.matrix(link.matrix, 1), bias=bias)
            elif is_rounded and isinstance(link, Embedding):
                link = replace(link, matrix=device.matrix(link.matrix, 0))
            links.append(link)
        return replace(self, links=tuple(links))

    def with_link(self, old: ChainLink, new: ChainLink | None) -> "Chain":
        links = (new if link is old else link for link in self.links)
        return replace(self, links=tuple(link for link in links if link is not None))


def layers_with_states(links: Sequence[ChainLink]) -> list[Layer]:
    layers = [link.layer for link in links if isinstance(link, Recurrent)]
    alike = len({(layer.cell, layer.R.shape) for layer in layers}) == 1
    return layers if alike else layers[-1:]


def is_bare(links: Sequence[ChainLink]) -> bool:
    return all(isinstance(link, Recurrent) for link in links)


def input_width(links: Sequence[ChainLink]) -> int:
    """Return the number of features that these links take. Ids count as one."""
    first = next(link for link in links if isinstance(link, Recurrent | Dense | Embedding))
    if isinstance(first, Recurrent):
        return first.layer.input_size
    return len(first.matrix) if isinstance(first, Dense) else 1


def output_shapes(links: Sequence[ChainLink], steps: int, batch: int) -> dict[str, Shape] | None:
    """Return the shape of each output, or None if some link does not take what the one before it gives."""
    directions, width = 1, input_width(links)
    kept = {}
    for link in links:
        features = directions * width
        if isinstance(link, Recurrent):
            if features != link.layer.input_size:
                return None
            directions, width = link.layer.directions, link.layer.output_size
        elif isinstance(link, Dense | Embedding):
            if features != input_width([link]):
                return None
            directions, width = 1, link.matrix.shape[1]
        elif isinstance(link, Reduction):
            if link.name == ALL_STEPS:
                directions, width = 1, steps * features
            steps = 1
        elif isinstance(link, Merge):
            directions = 1
        elif isinstance(link, SkipStart):
            kept[link.name] = steps, features
        elif isinstance(link, SkipEnd | Function):
            directions, width = 1, features
        if isinstance(link, SkipEnd):
            kept_steps, kept_features = kept.get(link.name, (0, 0))
            if kept_steps != steps or kept_features < features:
                return None
    layers = layers_with_states(links)
    top, count = layers[-1], sum(layer.directions for layer in layers)
    shapes: dict[str, Shape] = {"Y": (steps, directions, batch, width), "Y_h": (count, batch, top.output_size)}
    if top.cell == "lstm":
        shapes["Y_c"] = (count, batch, top.hidden_size)
    return shapes


def in_words(links: Sequence[ChainLink]) -> str:
    return " -> ".join(str(link) for link in links if not isinstance(link, SkipStart))
