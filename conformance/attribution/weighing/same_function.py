"""Whether two fits are one function, and what data would tell them apart."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from conformance.attribution.problem import Problem
from conformance.attribution.trial import Trial
from conformance.causes.change import edits_among
from conformance.reference.convention import AS_DECLARED
from conformance.reference.forward import run
from conformance.reference.layer import WEIGHT_NAMES, Array, Feed, Layer, Tensors
from conformance.reference.program import LayerCall
from conformance.reference.tolerance import largest_error, magnitude

_SAME = 1e-9  # of an output's size: float64's rounding, with room for a model that amplifies it
_MOST_POSITIONS = 4096  # steps times rows, up to which two fits are compared on the user's own sizes
_MOST_STEPS, _MOST_ROWS = 20, 4  # of the user's sizes, that made-up feeds start from
_LARGER = 20  # times the usual inputs


def what_tells_apart(problem: Problem, first: Trial, second: Trial) -> str | None:
    """Return what to save or feed so that the two differ, if that is known, or None if they are the same function."""
    deciding = next((change.decided_by for change in (*first.changes, *second.changes) if change.decided_by), "")
    edits = [{(edit.name, edit.nodes) for edit in edits_among(trial.changes)} for trial in (first, second)]
    if edits[0] != edits[1]:
        return deciding
    calls = {call.node: call for call in problem.calls}
    for node, call in calls.items():
        pair = [trial.conventions.get(node, AS_DECLARED) for trial in (first, second)]
        if pair[0] == pair[1]:
            continue
        other_kinds = sorted(c.kind for c in first.changes) != sorted(c.kind for c in second.changes)
        for advice, layer, feed in _richer(call, other_kinds):
            one, other = (run(layer, feed, conventions) for conventions in pair)
            if differing := _differing(one, other):
                if advice:
                    return deciding or advice
                if problem.call is not None and differing[0] in problem.observed:
                    return "outputs with more digits, or larger inputs"
                return f"saving {differing[0]} of {node} too"
    return None


def _differing(one: Tensors, other: Tensors) -> list[str]:
    def differ(a: Array, b: Array) -> bool:
        return largest_error(np.nan_to_num(a), np.nan_to_num(b)) > _SAME * magnitude(a)

    return [name for name in one if differ(one[name], other[name])]


def _richer(call: LayerCall, other_weights: bool) -> Iterator[tuple[str, Layer, Feed]]:
    """Yield feeds that each show more than the one before, with their words. Only the layer's inputs are varied."""
    _, layer, feed = call
    random = np.random.RandomState(0)

    def drawn(T: int, N: int, lengths: Array | None, states: bool) -> Feed:
        def like(state: Array | None) -> Array | None:
            if state is None or not (states or state.any()):
                return None
            return random.uniform(-1, 1, (len(state), N, state.shape[2]))

        h, c = like(feed.initial_h), like(feed.initial_c)
        return Feed(random.normal(size=(T, N, layer.input_size)), lengths, h, c)

    T, N = feed.steps, feed.batch
    if T * N <= _MOST_POSITIONS:
        yield "", layer, feed
        yield "other input values", layer, drawn(T, N, feed.lengths, False)
    T, N = min(T, _MOST_STEPS), min(N, _MOST_ROWS)
    yield (
        "more time steps",
        layer,
        drawn(T + 3, N, None if feed.lengths is None else np.minimum(feed.lengths[:N], T), False),
    )
    T, N = T + 4, N + 2
    if T == N:
        T += 1
    yield "a larger batch, of another size than the sequence", layer, drawn(T, N, None, False)
    yield "a non-zero initial state", layer, drawn(T, N, None, True)
    last = drawn(T, N, None if feed.lengths is None else np.array([T, 0, *random.randint(1, T, N - 2)]), True)
    yield "rows of different lengths, with non-zero padding", layer, last
    yield "larger inputs", layer, replace(last, X=_LARGER * last.X)
    if other_weights:  # the two name different kinds of fault, and may coincide only for these weights
        tensors = {name: getattr(layer, name) for name in WEIGHT_NAMES}
        scale = layer.hidden_size**-0.5
        fresh = {name: random.uniform(-scale, scale, t.shape) for name, t in tensors.items() if t is not None}
        yield "other weights (no input can do it)", replace(layer, **fresh), last


def distinct_functions(problem: Problem, trials: Sequence[Trial]) -> tuple[list[Trial], list[str]]:
    """Return the first of each group that is one function, and what would tell the groups apart."""
    kept: list[Trial] = []
    advice: list[str] = []
    for trial in trials:
        ways = []
        for other in kept:
            ways.append(None if _same_but_for_a_constant(other, trial) else what_tells_apart(problem, other, trial))
            if ways[-1] is None:
                break
        else:
            kept.append(trial)
            advice += [way for way in ways if way]
    return kept, list(dict.fromkeys(advice))


def _same_but_for_a_constant(first: Trial, second: Trial) -> bool:
    def outline(trial: Trial) -> set[tuple[object, ...]]:
        return {(c.constant.name if c.constant else c.name, c.direction, c.nodes) for c in trial.changes}

    return outline(first) == outline(second)
