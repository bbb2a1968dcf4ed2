"""The `linear-attention` family: the gated delta net and its simpler kin."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from math import prod
from typing import Any, ClassVar, Literal

import numpy as np

from conformance.networks.operator_node import PAST
from conformance.reference.layer import Tensors
from conformance.suite.cases.operators.base import OperatorCase, Shapes

_KEY_LENGTH = 0.8  # short enough for a stable delta rule, and not 1, so that an added normalisation shows
# For a key that is off its default: the values that another key then has to be among.
_NEEDS: list[tuple[str, str, tuple[Any, ...]]] = [
    ("decay", "rule", ("gated", "gated_delta")),
    ("decay_scale", "rule", ("gated", "gated_delta")),
    ("beta", "rule", ("delta", "gated_delta")),
    ("beta", "node", ("opset27", "opset29", "microsoft")),
    ("queries_per_key", "node", ("opset27", "opset29", "microsoft")),
    ("values_per_key", "node", ("opset29", "deltanet")),
    ("values_per_key", "queries_per_key", (1,)),
    ("states", "node", ("opset29",)),
    ("float_state", "dtype", ("float16", "bfloat16", "float64")),
    ("float_state", "initial", ("all",)),
    ("fused", "node", ("deltanet",)),
    ("fused", "rule", ("gated_delta",)),
    ("fused", "decay_scale", (1,)),
    ("samples", "node", ("deltanet",)),
    ("samples", "prefill", (0,)),
    ("samples", "steps", (OperatorCase.steps,)),
    ("samples", "batch", (OperatorCase.batch,)),
]


@dataclass(frozen=True, kw_only=True)
class LinearAttentionCase(OperatorCase):
    family: ClassVar[str] = "linear-attention"
    sizes: ClassVar[tuple[str, ...]] = ("key_heads", "key_size", "value_size", "queries_per_key", "values_per_key")

    node: Literal["opset27", "opset29", "microsoft", "deltanet"] = "opset27"
    rule: Literal["linear", "gated", "delta", "gated_delta"] = "gated_delta"
    key_heads: int = 2
    key_size: int = 4
    value_size: int = 6
    queries_per_key: int = 1
    values_per_key: int = 1
    decay: Literal["head", "key"] = "head"  # one for each head, or for each element of its key
    decay_scale: float = 1.0
    beta: Literal["head", "shared"] = "head"
    query_scale: float = 0.0  # 0 leaves it to the operator
    states: bool = False  # the state after every token is an output
    float_state: bool = False  # the node keeps its state in float32, as GatedDeltaNet always does
    fused: Literal["none", "softplus", "sigmoid"] = "none"  # the decay's gate; the node then does beta's and the norms
    samples: str = ""  # the lengths of samples that are packed end to end, in place of steps and batch

    @classmethod
    def conflict(cls, keys: Mapping[str, Any]) -> str | None:
        for key, other, allowed in _NEEDS:
            if key in keys and keys[key] != cls.defaults()[key] and keys.get(other, allowed[0]) not in allowed:
                return f"{key} = {keys[key]} needs {other} = {' or '.join(map(str, allowed))}"
        if not re.fullmatch(r"([1-9]\d{0,8}(,[1-9]\d{0,8})*)?", keys.get("samples", "")):
            return 'samples has to be lengths of at least 1, as in "5,1,33"'
        if (keys.get("node"), keys.get("initial"), keys.get("samples")) == ("deltanet", "none", ""):
            return "GatedDeltaNet needs an initial state, or samples"
        return super().conflict(keys)

    def words(self) -> Iterator[str]:
        yield from (self.family, self.rule)
        for key in ("decay", "beta", "fused"):
            yield f"{key}.{getattr(self, key)}" * (key in self.definition)
        words = {"queries_per_key": "queries", "values_per_key": "values", "decay_scale": "decay"}
        for key, word in (words | {"query_scale": "qscale", "samples": "samples"}).items():
            yield f"{word}{getattr(self, key)}".removesuffix(".0") * (key in self.definition)
        yield from ("states" * self.states, "floatstate" * self.float_state)
        if self.definition.keys() & {"key_heads", "key_size", "value_size"}:
            yield f"heads{self.key_heads}x{self.key_size}x{self.value_size}"
        yield from self.closing_words()

    @property
    def operator(self) -> str:
        return "GatedDeltaNet" if self.node == "deltanet" else "LinearAttention"

    @property
    def attributes(self) -> dict[str, Any]:
        attributes: dict[str, Any] = {"update_rule": self.rule}
        if self.query_scale:
            attributes["scale"] = float(np.float32(self.query_scale))
        if self.fused != "none":
            attributes |= {"gate_activation": self.fused, "beta_activation": "sigmoid", "qk_l2_norm": 1}
        if self.node != "deltanet":
            attributes |= {"q_num_heads": self.key_heads * self.queries_per_key, "kv_num_heads": self.key_heads}
            if self.values_per_key > 1:
                attributes["v_num_heads"] = self._heads
        return attributes

    @property
    def _heads(self) -> int:
        return self.key_heads * self.values_per_key

    @property
    def _lengths(self) -> list[int]:
        return [int(length) for length in self.samples.split(",") if length]

    @property
    def _decay_shape(self) -> tuple[int, ...]:
        return (self._heads, self.key_size) if self.decay == "key" else (self._heads,)

    def token_shapes(self, steps: int) -> tuple[Shapes, Shapes]:
        def shape(*sizes: int) -> tuple[int, ...]:
            if self.node != "deltanet":
                return self.batch, steps, prod(sizes)
            return (sum(self._lengths), *sizes) if self.samples else (self.batch, steps, *sizes)

        inputs = {
            "query": shape(self.key_heads * self.queries_per_key, self.key_size),
            "key": shape(self.key_heads, self.key_size),
            "value": shape(self._heads, self.value_size),
        }
        if "gated" in self.rule:
            inputs["decay"] = shape(*self._decay_shape)
        if "delta" in self.rule:
            inputs["beta"] = shape(self._heads if self.beta == "head" else 1)
        outputs = {"output": shape(self._heads * self.queries_per_key, self.value_size)}
        if self.states:
            outputs["states"] = (self.batch, steps, *self.state_shape[1:])
        return inputs, outputs

    @property
    def state_shape(self) -> tuple[int, ...]:
        matrix = (self.value_size, self.key_size) if self.node == "deltanet" else (self.key_size, self.value_size)
        return len(self._lengths) or self.batch, self._heads, *matrix

    @property
    def weight_shapes(self) -> Shapes:
        return {} if self.fused == "none" else {"a_log": (self._heads,), "dt_bias": self._decay_shape}

    @property
    def state_dtype(self) -> str:
        return "float32" if (self.float_state or self.node == "deltanet") and self.dtype != "float64" else self.dtype

    def draw(self, random: np.random.RandomState) -> Tensors:
        given = super().draw(random)
        unit = np.sqrt(3 / self.key_size)  # gives a head a length of about 1
        given["query"] *= 2
        if PAST in given:
            given[PAST] *= unit
        if self.samples:
            given["cu_seqlens"] = np.cumsum([0, *self._lengths], dtype=np.int32)
        if self.fused != "none":
            return given | {"dt_bias": given["dt_bias"] - 2, "beta": 3 * given["beta"]}
        given["key"] *= _KEY_LENGTH * unit
        if "decay" in given:  # mostly mild, so that a state outlasts a chunk's edge
            given["decay"] = -self.decay_scale * (0.01 + 0.6 * np.square(np.square(given["decay"])))
        if "beta" in given:
            given["beta"] = 0.5 + 0.45 * given["beta"]
        return given
