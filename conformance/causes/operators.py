"""Mistakes in linear attention and in the causal convolution before it. Each changes a field of the operator."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from math import exp, isclose
from typing import Any, TypeVar

import numpy as np

from conformance.causes.change import COMMON, OCCASIONAL, RARE, Change, Unknowns
from conformance.causes.effects import EditParts
from conformance.causes.registry import Situation, edit
from conformance.reference.comparison import errors
from conformance.reference.layer import Array
from conformance.reference.operators.causal_conv import CausalConv
from conformance.reference.operators.linear_attention import LinearAttention
from conformance.reference.variation import OperatorCall, Variation
from conformance.wording import listed

T = TypeVar("T")

_CHUNKS = (64, 32, 16, 128, 1, 256, 8, 4, 2)  # the likeliest first
_ONSET = 0.01  # of the largest error: where a difference is taken to start
_SAME_SCALE = 0.01
_NO_SUCH_OPERATOR = "the operator has no attribute for this, and no change to its inputs does the same"


@dataclass(frozen=True)
class _Mistake:
    name: str  # kind.label
    summary: str
    remedy: str
    fields: dict[str, Any]
    rarity: float = OCCASIONAL
    is_repairable: bool = True
    skipped: frozenset[str] = field(default_factory=frozenset)


@edit
def in_operators(situation: Situation) -> Iterator[Change]:
    """Yield each mistake at each node, and at all the nodes that it could befall.

    Mistakes that only a final state can tell apart have one name, and the first of them that fits is reported.
    """
    by_summary: dict[tuple[object, ...], list[tuple[OperatorCall, _Mistake]]] = {}
    for call in situation.parts.operators.values():
        mistakes = _in_attention(call) if isinstance(call.operator, LinearAttention) else _in_convolution(call)
        for mistake in (*mistakes, *_with_the_state(call, situation)):
            by_summary.setdefault((mistake.name, mistake.summary, mistake.rarity), []).append((call, mistake))
    for made in by_summary.values():
        yield from map(_change, _all_and_each(made))
    attentions = [call for call in situation.parts.operators.values() if isinstance(call.operator, LinearAttention)]
    yield from map(_with_any_scale, _all_and_each(attentions))


def _all_and_each(items: list[T]) -> list[list[T]]:
    return [items] * (len(items) > 1) + [[item] for item in items]


def _change(made: list[tuple[OperatorCall, _Mistake]]) -> Change:
    at_nodes, first = {call.node: mistake for call, mistake in made}, made[0][1]
    kind, _, label = first.name.partition(".")
    variation = Variation(
        conventions={node: mistake.fields for node, mistake in at_nodes.items()},
        skipped=frozenset(name for mistake in at_nodes.values() for name in mistake.skipped),
    )
    return Change(
        kind,
        label,
        (),
        first.summary,
        first.remedy,
        first.rarity,
        nodes=tuple(at_nodes),
        effect=EditParts(lambda: variation, [call for call, _ in made]),
        unrepairable="" if first.is_repairable else _NO_SUCH_OPERATOR,
    )


# ---- The state, in either operator


def _with_the_state(call: OperatorCall, situation: Situation) -> Iterator[_Mistake]:
    operator, rows = call.operator, call.rows
    has_past = rows.past is not None and rows.past.any()
    past = {"transposes_past": not operator.transposes_past}
    present = {"transposes_present": not operator.transposes_present}
    axes = ["keys", "values"] if isinstance(operator, LinearAttention) else ["channels", "samples"]
    order = f"[{', '.join(axes[::-1] if operator.transposes_past else axes)}]"
    remedy = f"This node keeps the state's last two axes as {order}. Transpose yours where it comes in and goes out."
    if has_past:
        summary = "The initial state is ignored, and zeros are used."
        yield _Mistake("state.ignored", summary, "Start from the state that is given.", {"ignores_past": True}, COMMON)
        yield _Mistake("state.transposed", "The initial state is read transposed.", remedy, past, COMMON)
    yield _Mistake("state.transposed.present", "The final state is written transposed.", remedy, present)
    if has_past:
        yield _Mistake("state.transposed", "The state is read and written transposed.", remedy, past | present, COMMON)
    summary, remedy = "The final state is the initial one.", "Return the state after the last token."
    yield _Mistake("state.not-updated", summary, remedy, {"returns_past": True}, RARE, is_repairable=False)
    if rows.count > 1:
        summary = "The state leaks across samples: each starts where the one before it ended."
        remedy = "Start each sample from its own initial state. Packed samples need their boundaries (cu_seqlens)."
        yield _Mistake("state.carried-across-rows", summary, remedy, {"leaks": True}, is_repairable=False)
    for chunk in dict.fromkeys([*_onsets(situation, rows.steps), *_CHUNKS]):
        for restarts in (False, True)[: 1 + has_past] if chunk < rows.steps else ():
            how_often = "after every token" if chunk == 1 else f"every {chunk} tokens"
            yield _Mistake(
                f"state.{'restarted' if restarts else 'not-carried'}-every-{chunk}",
                f"The state is reset to {'the initial one' if restarts else 'zeros'} {how_often}.",
                "Hand the state at the end of each chunk to the next chunk.",
                {"chunk": chunk, "restarts_chunks": restarts},
                RARE,
                is_repairable=False,
            )


def _onsets(situation: Situation, steps: int) -> Iterator[int]:
    """Yield the first wrong place on each axis of the outputs that may be time."""
    for name in situation.wrong:
        seen, declared = situation.observed[name], situation.declared[name]
        if seen.shape == declared.shape and seen.size:
            error = errors(seen, declared)
            firsts = [int(places.min(initial=steps)) for places in np.nonzero(error > _ONSET * error.max())]
            yield from (first for first, size in zip(firsts, seen.shape, strict=True) if first and size >= steps)


# ---- Linear attention


def _in_attention(call: OperatorCall) -> Iterator[_Mistake]:
    operator, tokens = call.operator, call.rows.tokens
    assert isinstance(operator, LinearAttention)
    yield from _with_heads(call)
    if "decay" in tokens:
        yield from _with_decay(call)
    if "beta" in tokens:
        yield from _with_beta(operator)
    yield from _with_normalisation(call, operator)
    remedy = f"Multiply the query, or the output, by {operator.scale:.6g}."
    for scale, (label, words) in _usual_scales(call).items():
        yield _Mistake(f"scale.query.{label}", f"The query's scale {words}.", remedy, {"scale": scale}, COMMON)

    summary = "The query reads the state before this token is written to it"
    remedy = "Decay the state, write the token's key and value, and only then read it."
    yield _Mistake("state.read-before-write", f"{summary}.", remedy, {"reads": "before the write"}, is_repairable=False)
    if "decay" in tokens:
        summary += ", and before it decays."
        yield _Mistake("state.read-before-write.undecayed", summary, remedy, {"reads": "first"}, is_repairable=False)


def _with_heads(call: OperatorCall) -> Iterator[_Mistake]:
    """Yield the other order of shared heads, whether the node shares them or the graph repeats them beforehand."""
    tokens = {name: call.rows.tokens[name] for name in ("query", "key", "value")}
    counts = [tensor.shape[1] for tensor in tokens.values()]
    tiled = "Shared heads are tiled (0, 1, 0, 1), where the model groups them (0, 0, 1, 1)."
    grouped = "Shared heads are grouped (0, 0, 1, 1), where the model tiles them (0, 1, 0, 1)."
    by_groups = "Let neighbouring heads share one: repeat_interleave, or h // group, and not repeat, or h % heads."
    by_tiles = "Repeat the whole list of heads: repeat, or h % heads, and not repeat_interleave, or h // group."
    if any(1 < count < max(counts) for count in counts):
        yield _Mistake("head-order.tiled", tiled, by_groups, {"tiles_heads": True}, COMMON)
    for label, summary, remedy in (("tiled", tiled, by_groups), ("grouped", grouped, by_tiles)):
        orders = [(name, order) for name, tensor in tokens.items() if (order := _repeated_otherwise(tensor, label))]
        if orders:
            yield _Mistake(f"head-order.{label}", summary, remedy, {"head_orders": tuple(orders)}, OCCASIONAL)


def _repeated_otherwise(tensor: Array, wanted: str) -> tuple[int, ...]:
    """Return the heads to take so that they are `wanted`, if the tensor repeats its heads in the other way."""
    heads = np.arange(tensor.shape[1])
    for distinct in (count for count in range(2, len(heads)) if not len(heads) % count):
        copies = len(heads) // distinct
        if wanted == "tiled" and np.array_equal(tensor, tensor[:, heads // copies * copies]):
            return tuple((heads % distinct * copies).tolist())
        if wanted == "grouped" and np.array_equal(tensor, tensor[:, heads % distinct]):
            return tuple((heads // copies).tolist())
    return ()


def _with_decay(call: OperatorCall) -> Iterator[_Mistake]:
    tokens, first = call.rows.tokens, "Multiply the state by exp(decay) first, before the key reads it or writes to it."
    summary = "The state decays after the token is written, so the new token decays too."
    yield _Mistake("decay.after-write", summary, first, {"decays": "after the write"}, COMMON, is_repairable=False)
    if "beta" in tokens:
        summary = "The delta rule subtracts what the state held before it decayed."
        fields = {"decays": "after the retrieval"}
        yield _Mistake("decay.after-retrieval", summary, first, fields, COMMON, is_repairable=False)
    if 1 < tokens["decay"].shape[2] == tokens["value"].shape[2]:
        summary = "The decay runs along the state's value axis, and not along its key axis."
        remedy = "Give each row of the [keys, values] state its own factor."
        yield _Mistake("decay.other-axis", summary, remedy, {"decay_axis": "value"}, is_repairable=False)
    remedy = "The decay is a logarithm: multiply the state by exp(decay)."
    for label, factor, words in (
        ("not-exponentiated", "itself", "is not exponentiated: the state is multiplied by its logarithm"),
        ("exponentiated-twice", "exp of exp", "is exponentiated twice"),
        ("exponentiated-twice.negated", "exp of minus exp", "is taken as exp(-exp(decay)), as RWKV stores it"),
        ("negated", "exp of minus", "has the wrong sign"),
        ("base-two", "exp2", "is raised as a power of 2, and not of e"),
        ("ignored", "one", "is ignored"),
    ):
        yield _Mistake(
            f"decay.{label}", f"The decay {words}.", remedy, {"decay_factor": factor}, RARE, factor != "itself"
        )


def _with_beta(operator: LinearAttention) -> Iterator[_Mistake]:
    is_raw = operator.rate == "sigmoid"
    remedy = (
        "Apply a sigmoid to beta, once." if is_raw else "Use beta as it reaches this node, with no further sigmoid."
    )
    for label, rate, summary in (
        ("sigmoid-twice", "sigmoid twice" if is_raw else "sigmoid", "Beta goes through a sigmoid once too often."),
        ("sigmoid-lost", "itself" if is_raw else "logit", "Beta is used without its sigmoid."),
    ):
        yield _Mistake(f"activation.beta-{label}", summary, remedy, {"rate": rate})
    remedy = "The update is beta * (value - key @ state)."
    yield _Mistake("update-gate.beta-ignored", "Beta is ignored, and taken as 1.", remedy, {"rate": "one"}, RARE)
    for label, retrieves, summary in (
        ("beta-on-value-only", "in full", "Beta multiplies the value, but not what the state already holds."),
        ("no-delta", "nothing", "The update does not subtract what the state already holds for the key."),
    ):
        yield _Mistake(f"update-gate.{label}", summary, remedy, {"retrieves": retrieves}, RARE, is_repairable=False)


def _with_normalisation(call: OperatorCall, operator: LinearAttention) -> Iterator[_Mistake]:
    for names in (("query", "key"), ("key",), ("query",)):
        scope, what = "" if len(names) > 1 else f".{names[0]}", f"Each head of the {listed(list(names))}"
        if operator.normalised or call.normalisers.keys() >= set(names):
            yield _Mistake(
                f"scale.normalisation-lost{scope}",
                f"{what} is not normalised, although the model does that.",
                "Normalise each head as the model does, before the recurrence.",
                {"normalised": tuple(name for name in operator.normalised if name not in names)},
                skipped=frozenset(call.normalisers[name] for name in names if name in call.normalisers),
            )
        lengths = [np.linalg.norm(call.rows.tokens[name], axis=-1) for name in names]
        if not operator.normalised and not any(np.allclose(length, 1, atol=_SAME_SCALE) for length in lengths):
            for rarity, epsilon in ((OCCASIONAL, 1e-6), (RARE, 1e-12)):  # both are in use, and short vectors tell
                yield _Mistake(
                    f"scale.normalisation-added{scope}",
                    f"{what} is divided by its length, which the model does not do.",
                    "Leave the L2 normalisation out. Some kernels call it use_qk_l2norm_in_kernel.",
                    {"normalised": names, "epsilon": epsilon},
                    rarity,
                )


def _usual_scales(call: OperatorCall) -> dict[float, tuple[str, str]]:
    """Return the scales that are taken by mistake, each with its label and words."""
    assert isinstance(call.operator, LinearAttention)
    (heads, key_size), value_size = call.rows.tokens["query"].shape[1:], call.rows.tokens["value"].shape[2]
    scales: dict[float, tuple[str, str]] = {}
    for scale, label, words in (
        (1.0, "left-out", "is left out"),
        (key_size**-0.5, "default", "is the default 1/sqrt(key size), and not the one that the model states"),
        (value_size**-0.5, "value-size", "is 1/sqrt(value size), which is the wrong size"),
        (1 / key_size, "no-root", "is 1/(key size), as when the root is lost or the scale is applied twice"),
        ((heads * key_size) ** -0.5, "all-heads", "is 1/sqrt(heads x key size), which is the wrong size"),
    ):
        if not any(isclose(scale, other, rel_tol=1e-6) for other in (call.operator.scale, *scales)):
            scales[scale] = label, words
    return scales


def _with_any_scale(calls: list[OperatorCall]) -> Change:
    declared = {call.node: vars(call.operator)["scale"] for call in calls}

    def times(factor: float) -> Change:
        summary = f"The query's scale is {factor:.4g} times what the model states."
        remedy = "Use the model's scale. By default that is 1/sqrt(key size)."
        made = [
            (call, _Mistake("scale.query", summary, remedy, {"scale": factor * declared[call.node]}, RARE + 1))
            for call in calls
        ]
        return _change(made).but(fitted=True)

    def change_at(logarithm: Array) -> Change:
        return times(exp(logarithm[0]))

    def is_listed(logarithm: Array) -> bool:
        scale = exp(logarithm[0]) * declared[calls[0].node]
        return any(isclose(scale, usual, rel_tol=_SAME_SCALE) for usual in _usual_scales(calls[0]))

    return times(1.0).but(unknowns=Unknowns(np.zeros(1), change_at, is_listed))


# ---- The convolution


def _in_convolution(call: OperatorCall) -> Iterator[_Mistake]:
    operator, rows = call.operator, call.rows
    assert isinstance(operator, CausalConv)
    summary, remedy = "The convolution's taps are reversed.", "Multiply the newest sample by the last tap."
    yield _Mistake("weight-layout.taps-reversed", summary, remedy, {"reverses_taps": True}, COMMON)

    remedy = "Keep the oldest sample first in the history."
    past, present = {"reverses_past": True}, {"reverses_present": True}
    yield _Mistake("state.history-reversed.present", "The history is written newest first.", remedy, present, RARE)
    if rows.past is not None and rows.past.any():
        yield _Mistake("state.history-reversed", "The history is read newest first.", remedy, past)
        yield _Mistake(
            "state.history-reversed", "The history is read and written newest first.", remedy, past | present
        )

    if operator.has_silu:
        summary, remedy = "The SiLU after the convolution is left out.", "Apply x * sigmoid(x) to its output."
        yield _Mistake("activation.ignored", summary, remedy, {"has_silu": False})
    else:
        summary, remedy = "A SiLU follows the convolution, and this node has none.", "Leave it out."
        yield _Mistake("activation.silu-added", summary, remedy, {"has_silu": True})
    if operator.dilation > 1:
        summary, remedy = "The dilation is ignored.", f"Take samples that lie {operator.dilation} apart."
        yield _Mistake("wiring.dilation-ignored", summary, remedy, {"ignores_dilation": True}, is_repairable=False)
    if "bias" in rows.weights:
        for label, factor, words in (("dropped", 0.0, "dropped"), ("doubled", 2.0, "added twice")):
            yield _Mistake(
                f"bias.{label}", f"The convolution's bias is {words}.", "Add it once.", {"bias_factor": factor}
            )
