"""Linear attention, with ONNX's four update rules: the gated delta net and its simpler kin."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from conformance.reference.arithmetic import Arithmetic
from conformance.reference.layer import Array, Tensors
from conformance.reference.operators.base import RecurrentOperator, Rows, sigmoid

# From `decay` to the factor by which the state is multiplied.
DECAY_FACTORS: dict[str, Callable[[Array], Array]] = {
    "exp": np.exp,
    "itself": np.asarray,
    "exp of exp": lambda decay: np.exp(np.exp(decay)),
    "exp of minus exp": lambda decay: np.exp(-np.exp(decay)),
    "exp of minus": lambda decay: np.exp(-decay),
    "exp2": np.exp2,
    "one": np.ones_like,
}
# From `beta` to the rate of the update.
RATES: dict[str, Callable[[Array], Array]] = {
    "itself": np.asarray,
    "sigmoid": sigmoid,
    "sigmoid twice": lambda beta: sigmoid(sigmoid(beta)),
    "logit": lambda beta: np.log(beta / (1 - beta)),
    "one": np.ones_like,
}


@dataclass(frozen=True, kw_only=True)
class LinearAttention(RecurrentOperator):
    """Each head has a matrix S of [key size, value size]. A token decays it, writes to it, and reads it.

        S = exp(decay) * S
        S = S + outer(key, beta * (value - key @ S))    # with no beta: outer(key, value)
        output = scale * query @ S

    The tokens are `query`, `key` and `value` as [tokens, heads, size], and where the update rule has them `decay` as
    [tokens, heads, 1 or key size] and `beta` as [tokens, heads or 1]. There is a state for each head of `value`.
    """

    work_of_a_step = 20.0

    scale: float
    normalised: tuple[str, ...] = ()  # of "query" and "key": each head is divided by its length
    epsilon: float = 1e-12  # under the root of that length
    tiles_heads: bool = False  # shared heads serve in the order 0, 1, 0, 1, and not 0, 0, 1, 1
    head_orders: tuple[tuple[str, tuple[int, ...]], ...] = ()  # for a tensor, the heads that are taken in its place
    decay_factor: str = "exp"
    decay_axis: Literal["key", "value"] = "key"
    decays: Literal["first", "after the retrieval", "after the write"] = "first"
    rate: str = "itself"
    retrieves: Literal["times beta", "in full", "nothing"] = "times beta"  # key @ S, in the update
    reads: Literal["last", "before the write", "first"] = "last"

    def shapes(self, rows: Rows) -> tuple[tuple[int, ...], tuple[int, ...]]:
        (query_heads, key_size), (heads, value_size) = rows.tokens["query"].shape[1:], rows.tokens["value"].shape[1:]
        return (heads, key_size, value_size), (max(query_heads, heads), value_size)

    def advance(self, tokens: Tensors, rows: Rows, state: Array, arithmetic: Arithmetic) -> tuple[Array, list[Array]]:
        queries, keys, values = (self._prepared(name, tokens[name], arithmetic) for name in ("query", "key", "value"))
        heads, output_heads = len(state), max(len(state), queries.shape[1])
        queries = queries[:, self._serving(queries.shape[1], output_heads)]
        keys = keys[:, self._serving(keys.shape[1], heads)]
        read_heads = self._serving(heads, output_heads)
        factors = self._factors(tokens["decay"], arithmetic) if "decay" in tokens else np.ones((len(keys), 1))
        rates = arithmetic.result(RATES[self.rate](tokens["beta"]))[..., None] if "beta" in tokens else None

        outputs = np.zeros((len(keys), output_heads, values.shape[2]))
        states: list[Array] = []
        for step, (query, key, update, factor) in enumerate(zip(queries, keys, values, factors, strict=True)):
            decayed = state if self.decays == "after the write" else factor * state
            if rates is not None:
                retrieved = _read(key, decayed if self.decays == "first" else state, arithmetic)
                share = {"times beta": rates[step], "in full": 1.0, "nothing": 0.0}[self.retrieves]
                update = arithmetic.operand(rates[step] * update - share * retrieved)
            written = np.einsum("hk,hv->hkv", key, update)
            written += decayed
            if self.decays == "after the write":
                written *= factor
            seen = {"last": written, "before the write": decayed, "first": state}[self.reads]
            outputs[step] = self.scale * _read(query, seen[read_heads], arithmetic)
            state = arithmetic.result(written)
            if rows.wants_states:
                states.append(state)
        return arithmetic.result(outputs), states or [state]

    def _prepared(self, name: str, tensor: Array, arithmetic: Arithmetic) -> Array:
        if order := dict(self.head_orders).get(name):
            tensor = tensor[:, list(order)]
        if name in self.normalised:
            tensor = tensor / np.sqrt(np.sum(tensor**2, axis=-1, keepdims=True) + self.epsilon)
        return arithmetic.operand(tensor)

    def _serving(self, given: int, wanted: int) -> Array | slice:
        """Return which of the given heads serves each of the wanted ones."""
        if given == wanted:
            return slice(None)
        if wanted % given:
            raise ValueError(f"{given} heads cannot be shared among {wanted}")
        return np.arange(wanted) % given if self.tiles_heads else np.arange(wanted) // (wanted // given)

    def _factors(self, decay: Array, arithmetic: Arithmetic) -> Array:
        factors = arithmetic.result(DECAY_FACTORS[self.decay_factor](arithmetic.result(decay)))
        return factors[..., None] if self.decay_axis == "key" else factors[..., None, :]


def _read(vectors: Array, state: Array, arithmetic: Arithmetic) -> Array:
    """Return each head's vector times its matrix."""
    return np.asarray((vectors[:, None] @ arithmetic.operand(state))[:, 0])
