"""A user's inputs and outputs, named and arranged for one chain."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from conformance.diagnosis.arrays.matching import (
    Arrangement,
    NamedArrays,
    all_renamed,
    arrangements,
    assigned,
    found,
    is_flattening,
    plainly_spelled,
)
from conformance.errors import InputError
from conformance.frameworks.chains.chain import Chain, Links, Shape, in_words, input_width, is_bare, output_shapes
from conformance.frameworks.chains.links import Recurrent, Reduction
from conformance.frameworks.chains.parts import with_states
from conformance.reference.layer import Array, Feed, Tensors
from conformance.reference.program import joined_directions

_FIRST_STEPS = 96  # enough to tell one chain from another, and to show nearly any fault
# What people call each tensor, in lower case and without separators.
_INPUTS = {
    "X": "x input inputs xs inputids ids tokens",
    "initial_h": "initialh h0 hx h hidden state initialstate",
    "initial_c": "initialc c0 cx c cell",
    "sequence_lens": "sequencelens lengths lens seqlens seqlengths sequencelengths",
}
_OUTPUTS = {
    "Y": "y output outputs out ys sequence logits probs probabilities prediction predictions pred",
    "Y_h": "yh hn hy ht h hidden state stateh finalstate",
    "Y_c": "yc cn cy ct c cell statec",
}


@dataclass(frozen=True, eq=False)
class FittedChain:
    """A chain with the user's inputs, and the outputs named and arranged for it."""

    links: Links  # without the initial states of the inputs
    chain: Chain
    batch_first: bool
    observed: NamedArrays  # under the chain's names, in the user's shapes
    ways: dict[str, list[Arrangement]]  # to the chain's shapes, the likeliest first

    @property
    def Y(self) -> Array | None:
        """The observed Y as [time, batch, features], under its likeliest reading."""
        if "Y" not in self.ways:
            return None
        return joined_directions(np.asarray(self.ways["Y"][0].arrange(self.observed.arrays["Y"]), np.float64))

    @cached_property
    def beginning(self) -> "FittedChain":
        """The first steps of Y alone, where there are many and later ones do not affect them. Otherwise all of it."""
        chain = self.chain
        looks_ahead = any(
            isinstance(link, Reduction) or (isinstance(link, Recurrent) and link.layer.direction != "forward")
            for link in chain.links
        )
        if "Y" not in self.ways or looks_ahead or chain.lengths is not None or len(chain.X) <= _FIRST_STEPS:
            return self
        observed, ways = self.observed.renamed({"Y": "Y"}), {"Y": [_of_first_steps(way) for way in self.ways["Y"]]}
        return replace(self, chain=replace(chain, X=chain.X[:_FIRST_STEPS]), observed=observed, ways=ways)

    def with_links(self, links: Links) -> "FittedChain":
        """Return the same data with another chain, which has the same recurrent layers and shapes."""
        started = dict(zip(self.links, self.chain.links, strict=True))
        return replace(
            self, links=links, chain=replace(self.chain, links=tuple(started.get(link, link) for link in links))
        )


def _of_first_steps(way: Arrangement) -> Arrangement:
    return way._replace(arrange=lambda array: way.arrange(array)[:_FIRST_STEPS])


def is_input_name(key: str) -> bool:
    return _is_among(key, _INPUTS)


def named_inputs(inputs: NamedArrays) -> NamedArrays:
    """Return the inputs under the chain's names. Of those without names, X comes first and lengths are integers."""

    def fits(name: str, array: Array) -> bool:
        return name == "X" or (name == "sequence_lens") == (array.dtype.kind in "iu")

    named = _named(inputs, list(_INPUTS), fits, _INPUTS, "input")
    if "X" not in named.arrays:
        raise InputError(f"the inputs lack X; found {found(inputs)}")
    return named


def fitted(links: Links, inputs: Tensors, outputs: NamedArrays, batch_first: bool | None, usual: bool) -> FittedChain:
    """Return the chain with the user's data, or raise InputError if their shapes do not fit it.

    In the framework's `usual` order of batch and time, unless that was overruled or the shapes rule it out.
    """
    if batch_first is None:
        for order in (usual, not usual):
            with suppress(InputError):
                return fitted(links, inputs, outputs, order, usual)
        batch_first = usual
    chain = fed(links, inputs, batch_first)
    shapes = _shapes(links, chain.X)

    def fits(name: str, array: Array) -> bool:
        return name in shapes and bool(_ways(array.shape, shapes[name], batch_first))

    given = _named(outputs, list(shapes), fits, _OUTPUTS, "output")
    if list(given.arrays) == ["Y"] and not fits("Y", given.arrays["Y"]) and fits("Y_h", given.arrays["Y"]):
        given = given.renamed({"Y_h": "Y"})  # Keras's output without return_sequences
    for name, array in given.arrays.items():
        if not fits(name, array):
            raise InputError(f"expected the output {name} {_wanted(name, shapes, links)}; found {list(array.shape)}")
    ways = {name: _ways(array.shape, shapes[name], batch_first) for name, array in given.arrays.items()}
    if "Y" in ways and not isinstance(links[-1], Recurrent):  # it has no directions or hidden units to speak of
        steps, _, batch, _ = shapes["Y"]
        ways["Y"] = _of_features(ways["Y"], batch_first, is_square=steps == batch > 1)
    return FittedChain(links, chain, batch_first, given, ways)


def _of_features(ways: list[Arrangement], batch_first: bool, is_square: bool) -> list[Arrangement]:
    """Return the readings of a head's output, in words only where the user may not expect them."""
    first = ways[0]
    usual = "[batch, time, features]" if batch_first else "[time, batch, features]"
    kept = [] if first.is_channels_first else [first._replace(words=usual if is_square else "")]
    rare = [way for way in ways if way.is_channels_first]
    return kept + [way._replace(words=way.words.replace("directions x hidden", "features")) for way in rare]


def fed(links: Links, inputs: Tensors, batch_first: bool) -> Chain:
    X = _time_first(inputs["X"], input_width(links), batch_first)
    shapes, states = _shapes(links, X), {}
    layers = [link.layer for link in links if isinstance(link, Recurrent)]
    for name, output in (("initial_h", "Y_h"), ("initial_c", "Y_c")):
        if name not in inputs:
            continue
        if output not in shapes:
            raise InputError(f"the inputs have {name}, but only an LSTM has a cell state")
        if shapes[output][0] != sum(layer.directions for layer in layers):
            raise InputError(f"one {name} cannot start layers that differ in cell or size; choose one with --module")
        ways = arrangements(inputs[name].shape, shapes[output])
        if not ways:
            raise InputError(f"expected {name} with shape {list(shapes[output])}, found {list(inputs[name].shape)}")
        states[name] = ways[0].arrange(inputs[name])
    lengths = inputs["sequence_lens"].reshape(-1) if "sequence_lens" in inputs else None
    feed = Feed(X[..., :1].repeat(layers[0].input_size, axis=2), lengths) if lengths is not None else None
    if feed:
        feed.check(layers[0])
    return Chain(with_states(links, states, X.shape[1]), X, feed.lengths if feed else None)


def _time_first(X: Array, width: int, batch_first: bool) -> Array:
    if X.ndim == 2 and width == 1 and min(X.shape) > 1:  # ids or samples, for several rows
        X = X[..., None]
    is_one_sequence = X.ndim < 2 or (X.ndim == 2 and (X.shape[1] == width or 1 in X.shape))
    if is_one_sequence and X.size and not X.size % width:
        return X.reshape(-1, 1, width)
    if X.ndim != 3 or X.shape[2] != width:
        axes = "batch, time" if batch_first else "time, batch"
        raise InputError(f"expected X as [{axes}, {width}], found {list(X.shape)}")
    return X.swapaxes(0, 1) if batch_first else X


def _shapes(links: Links, X: Array) -> dict[str, Shape]:
    shapes = output_shapes(links, *X.shape[:2])
    if shapes is None:
        raise InputError(f"with {len(X)} steps, the sizes of these layers do not fit each other: {in_words(links)}")
    return shapes


def _ways(have: Shape, want: Shape, batch_first: bool) -> list[Arrangement]:
    """Return the ways to read an output of a chain, the likeliest first.

    A flattened Y is first taken to be in the order of X, as a framework has it, and then in ONNX's.
    """
    every = arrangements(have, want, batch_first)
    if len(want) < 4:
        return every[:1]
    ways = [way for way in every[:1] if not way.is_channels_first]
    steps, directions, batch, hidden = want
    joined = (batch, steps, directions * hidden) if batch_first else (steps, batch, directions * hidden)
    if len(have) < len(joined) and is_flattening(have, joined):
        way = arrangements(joined, want, batch_first)[0]
        unflattened = Arrangement(way.words, lambda array: way.arrange(array.reshape(joined)))
        ways = [unflattened, *ways] if directions > 1 and batch > 1 else [unflattened]
    return ways + [way for way in every if way.is_channels_first]


def _wanted(name: str, shapes: Mapping[str, Shape], links: Links) -> str:
    if name not in shapes:
        return "of an LSTM"
    if name == "Y" and not is_bare(links):
        steps, directions, batch, width = shapes[name]
        return (
            f"with {directions * width} values for each of {steps} step(s) and {batch} row(s), from {in_words(links)}"
        )
    return f"with shape {list(shapes[name])}, or as torch or Keras has it"


def _named(
    given: NamedArrays, names: list[str], fits: Callable[[str, Array], bool], synonyms: Mapping[str, str], role: str
) -> NamedArrays:
    """Return every array under the chain's name for it. A lone one may be called anything."""
    if len(given.arrays) == 1 and not _is_among(key := next(iter(given.arrays)), synonyms):
        given = given.renamed({"": key})
    keys = assigned(given, names, fits, synonyms, synonyms)
    return all_renamed(given, {name: keys[name] for name in synonyms if name in keys}, role, names)


def _is_among(key: str, synonyms: Mapping[str, str]) -> bool:
    return any(plainly_spelled(key) in words.split() for words in synonyms.values())
