"""The definition of a stack of recurrent layers, which most families build on: its keys, its id and its numbers."""

import re
from abc import ABC
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, cast

import numpy as np

from conformance.errors import InputError
from conformance.exporters.base import ModelSource
from conformance.exporters.case_models import NetworkSource
from conformance.networks.network import FEED_NAMES, Network, torch_nonlinearity, weight_name
from conformance.reference.activations import Activation
from conformance.reference.layer import (
    DEFAULT_ACTIVATIONS,
    ONNX_GATES,
    Array,
    Cell,
    Direction,
    Feed,
    Layer,
    Tensors,
    batch_first,
    time_first,
)
from conformance.suite.cases import activation_lists
from conformance.suite.cases.base import Feature, Golden, Traits
from conformance.suite.cases.optional import KeySpace, Shrinkable
from conformance.suite.cases.seeded import SeededCase

SCAN_OPSET = 13  # Split and Unsqueeze take their sizes as inputs from here on
TORCHSCRIPT_OPSETS = range(9, 21)
MOST_VALUES = 50_000_000  # in a case's weights and outputs together
LENGTHS = ("none", "full", "ragged", "unsorted", "short", "empty", "junk", "scattered")
_SCATTER = 2_654_435_761  # Knuth's multiplicative hash
_LEAST = {"steps": 0, "batch": 1, "input_size": 1, "hidden_size": 1, "layers": 1, "projection": 0, "clip": 0}
_SIZE_LETTERS = {"steps": "t", "batch": "n", "input_size": "i", "hidden_size": "h"}


@dataclass(frozen=True, kw_only=True)
class RecurrentCase(SeededCase, Shrinkable, ABC):
    cell: Literal["rnn", "gru-before", "gru-after", "lstm"] = "lstm"
    direction: Direction = "forward"
    layout: Literal[0, 1] = 0
    bias: bool = True
    initial: Literal["none", "all", "h", "c"] = "all"
    lengths: str = "none"  # one of LENGTHS, or each row's, as in "3,1,0"
    activations: str = ""
    clip: float = 0.0  # 0 for none
    peepholes: bool = False
    coupled: bool = False
    outputs: Literal["all", "Y", "Y_h", "Y_c", "Y+Y_h", "Y+Y_c", "Y_h+Y_c"] = "all"
    fed: Literal["", "W", "R", "B", "WR", "WB", "RB", "WRB"] = ""  # graph inputs rather than initializers
    shapes: Literal["static", "dynamic"] = "static"
    opset: int = 14
    layers: int = 1
    projection: int = 0  # torch's proj_size
    steps: int = 6
    batch: int = 4
    input_size: int = 3
    hidden_size: int = 5
    scale: float = 1.0  # of W and R

    def __post_init__(self) -> None:
        for key, least in _LEAST.items():
            if getattr(self, key) < least:
                raise InputError(f"{key} has to be at least {least}, not {getattr(self, key)}")
        if self.opset < 7:
            raise InputError(f"opset has to be at least 7, not {self.opset}")
        if self.values > MOST_VALUES:
            raise InputError(f"the case is too large: the limit is {MOST_VALUES:,} values")
        if self.lengths not in LENGTHS:
            listed = self.lengths.split(",") if re.fullmatch(r"\d{1,9}(,\d{1,9})*", self.lengths) else []
            if len(listed) != self.batch or max(map(int, listed)) > self.steps:
                raise InputError(
                    f"lengths has to be one of {', '.join(LENGTHS)}, or {self.batch} numbers up to {self.steps} joined "
                    f"by commas; found {self.lengths!r}"
                )
        object.__setattr__(self, "activations", activation_lists.normalised(self.activations, self.kind))

    @classmethod
    def conflict(cls, keys: Mapping[str, Any]) -> str | None:
        get = keys.get
        if get("cell", "lstm") != "lstm":
            if get("peepholes") or get("coupled") or get("projection"):
                return "only an LSTM has peepholes, coupled gates or a projection"
            if get("initial") in ("h", "c") or get("outputs") in ("Y_c", "Y+Y_h", "Y+Y_c", "Y_h+Y_c"):
                return "only an LSTM has a cell state: for other cells, h alone is `all`"
        if "B" in get("fed", "") and not get("bias", True):
            return "B cannot be fed without a bias"
        if "/" in get("activations", "") and get("direction", "bidirectional") != "bidirectional":
            return "two lists of activations need two directions"
        if get("layout") and get("opset", 14) < 14:
            return "layout needs opset 14"
        if get("dtype") == "bfloat16" and get("opset", 22) < 22:
            return "bfloat16 needs opset 22"
        if get("dtype") == "float64" and re.search(r"(?i)(hardsigmoid|leakyrelu)(?!\s*\()", get("activations", "")):
            return "in float64, give HardSigmoid and LeakyRelu their parameters: defaults may pass through float32"
        if get("dtype") in ("float16", "bfloat16") and "thresholded" in get("activations", "").lower():
            return "ThresholdedRelu jumps, so coarse rounding can change its result by any amount"
        return None

    @property
    def kind(self) -> Cell:
        return cast(Cell, self.cell.partition("-")[0])

    @property
    def values(self) -> int:
        """Roughly how many its weights, inputs and outputs hold."""
        H, D = self.hidden_size, self.directions
        widths = self.input_size + (self.layers - 1) * D * H + self.layers * H
        return D * len(ONNX_GATES[self.kind]) * H * widths + self.steps * self.batch * (self.input_size + D * H)

    @property
    def directions(self) -> int:
        return 2 if self.direction == "bidirectional" else 1

    @property
    def output_names(self) -> tuple[str, ...]:
        if self.outputs != "all":
            return tuple(self.outputs.split("+"))
        return ("Y", "Y_h", "Y_c") if self.cell == "lstm" else ("Y", "Y_h")

    @cached_property
    def functions(self) -> tuple[Activation, ...]:
        sides = activation_lists.parse(self.activations, self.kind)
        if len(sides) == 1:
            sides *= self.directions
        return sum(sides, ())

    @property
    def has_empty_rows(self) -> bool:
        return self.lengths == "empty" or "0" in self.lengths.split(",") or not self.steps

    @property
    def fits_torch(self) -> bool:
        """Whether the real torch layers, or our reset-before GRU, have this function."""
        usual = self.functions in ((), DEFAULT_ACTIVATIONS[self.kind] * self.directions)
        return (
            (usual or (self.cell == "rnn" and torch_nonlinearity(self.functions) is not None))
            and (self.direction != "reverse" or self.cell == "gru-before")
            and not (self.clip or self.peepholes or self.coupled or self.has_empty_rows)
            and self.projection < self.hidden_size
        )

    @property
    def is_dynamic(self) -> bool:
        return self.shapes == "dynamic"

    def traits_with(self, exports: Mapping[str | None, bool], **others: Any) -> Traits:
        return super().traits_with(
            exports,
            is_dynamic=self.is_dynamic,
            isolates_symbolic_sizes=self.is_dynamic and bool(self.isolates),
            has_jumps="Thresholded" in self.activations,
            **others,
        )

    @property
    def space(self) -> KeySpace:
        from conformance.suite.cases.forward.space import FORWARD  # whose cases are of a subclass

        return FORWARD

    @property
    def features(self) -> dict[str, Feature]:
        omitted = any(
            None in (f.alpha, f.beta)[: sum(value is not None for value in f.parameters)] for f in self.functions
        )
        return super().features | {
            "functions": sorted({function.name for function in self.functions}),
            "other_activations": self.functions not in ((), DEFAULT_ACTIVATIONS[self.kind] * self.directions),
            "directional_activations": "/" in self.activations,
            "omitted_parameters": omitted,
            "clipped": bool(self.clip),
            "padded": self.lengths not in ("none", "full"),
            "empty_rows": self.has_empty_rows,
            "projected": bool(self.projection),
        }

    def words(self) -> Iterator[str]:
        defaults = self.defaults()
        yield self.cell
        yield {"forward": "", "reverse": "reverse", "bidirectional": "bidir"}[self.direction]
        if self.layers > 1:
            yield f"x{self.layers}"
        if self.projection:
            yield f"proj{self.projection}"
        if self.layout:
            yield "layout1"
        if not self.bias:
            yield "nobias"
        yield {"all": "", "none": "nostate", "h": "h0", "c": "c0"}[self.initial]
        if self.lengths != "none":
            yield self.lengths if self.lengths in LENGTHS else f"len{self.lengths}"
        yield activation_lists.slug(self.activations, self.kind)
        if self.clip:
            yield f"clip{self.clip:g}"
        if self.peepholes:
            yield "peep"
        if self.coupled:
            yield "coupled"
        if self.outputs != "all":
            yield f"out.{self.outputs.lower().replace('_', '')}"
        if self.fed:
            yield f"fed.{self.fed.lower()}"
        if self.is_dynamic and defaults["shapes"] == "static":
            yield "dynamic"
        yield "".join(
            f"{c}{getattr(self, key)}" for key, c in _SIZE_LETTERS.items() if getattr(self, key) != defaults[key]
        )
        if self.scale != defaults["scale"]:
            yield f"scale{self.scale:g}"
        yield from self.family_words()
        yield f"op{self.opset}"

    def family_words(self) -> Iterator[str]:
        """Yield the words for the keys that a family adds."""
        yield from ()

    def draw_weights(self, random: np.random.RandomState) -> Tensors:
        """Draw weights large enough that a wrong gate shows, and small enough that nothing saturates or is chaotic."""
        D, H, rows = self.directions, self.hidden_size, len(ONNX_GATES[self.kind]) * self.hidden_size
        out = self.projection or H
        weights: Tensors = {}
        for depth in range(self.layers):
            width = D * out if depth else self.input_size
            drawn = {
                "W": random.uniform(-1, 1, (D, rows, width)) * (1.4 * self.scale / np.sqrt(width)),
                "R": random.uniform(-1, 1, (D, rows, out)) * (1.1 * self.scale / np.sqrt(out)),
            }
            if self.bias:
                drawn["B"] = random.uniform(-0.5, 0.5, (D, 2 * rows))
            if self.peepholes:
                drawn["P"] = random.uniform(-0.8, 0.8, (D, 3 * H))
            if self.projection:
                drawn["projection"] = random.uniform(-1, 1, (D, out, H)) * (2 / np.sqrt(H))
            weights |= {weight_name(name, depth): tensor for name, tensor in drawn.items()}
        return weights

    def draw_feed(self, random: np.random.RandomState, steps: int, batch: int) -> Tensors:
        """Draw one call's inputs, in the case's layout. The padding is never zero, which would hide faults."""
        feed = {"X": random.uniform(-1.5, 1.5, (steps, batch, self.input_size))}
        if self.lengths != "none":
            lengths = feed["sequence_lens"] = self._row_lengths(steps, batch)
            if self.lengths == "junk":
                feed["X"][np.arange(steps)[:, None] >= lengths] *= 20
        sizes = {"h": self.projection or self.hidden_size}
        if self.cell == "lstm":
            sizes["c"] = self.hidden_size
        for state, size in sizes.items():
            if self.initial in ("all", state):
                feed[f"initial_{state}"] = random.uniform(-0.9, 0.9, (self.directions * self.layers, batch, size))
        return {name: batch_first(name, tensor) for name, tensor in feed.items()} if self.layout else feed

    def _row_lengths(self, steps: int, batch: int) -> Array:
        if self.lengths not in LENGTHS:
            return np.resize(np.array(self.lengths.split(","), dtype=np.int32), batch).clip(max=steps)
        if self.lengths == "scattered":  # with many rows, the other kinds give neighbours the same length
            shares = np.arange(batch, dtype=np.int64) * _SCATTER % 2**32
            return (steps - (shares * steps >> 32)).astype(np.int32)
        longest = steps
        if steps > 1 and (self.lengths == "short" or batch == 1):
            longest -= 1
        lengths = longest - np.arange(batch) * max(longest - 1, 0) // max(batch - 1, 1)
        if self.lengths == "full":
            lengths[:] = steps
        if self.lengths == "empty":
            lengths[-1] = 0
        if self.lengths != "ragged":
            lengths = np.roll(lengths, batch // 2)
        return lengths.astype(np.int32)

    def read_layers(self, given: Tensors) -> tuple[Layer, ...]:
        return tuple(
            Layer(
                self.kind,
                given[weight_name("W", depth)],
                given[weight_name("R", depth)],
                given.get(weight_name("B", depth)),
                given.get(weight_name("P", depth)),
                given.get(weight_name("projection", depth)),
                direction=self.direction,
                activations=self.functions,
                clip=float(np.float32(self.clip)) or None,
                reset_after=self.cell == "gru-after",
                coupled=self.coupled,
            )
            for depth in range(self.layers)
        )

    def read_feed(self, given: Tensors, prefix: str = "") -> Feed:
        found = {name: given[prefix + name] for name in FEED_NAMES if prefix + name in given}
        if self.layout:
            found = {name: time_first(name, tensor) for name, tensor in found.items()}
        return Feed(found["X"], found.get("sequence_lens"), found.get("initial_h"), found.get("initial_c"))

    def models(self, golden: Golden) -> Mapping[str, ModelSource]:
        return {"": NetworkSource(self.network(golden.given))}

    def network(self, given: Tensors) -> Network:
        layers, feed = self.read_layers(given), self.read_feed(given)
        return Network(layers, feed, self.output_names, self.dtype, self.layout, self.fed, self.is_dynamic, self.opset)
