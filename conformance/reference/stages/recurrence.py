"""The loop over time, for one direction and many members."""

from dataclasses import dataclass

import numpy as np

from conformance.reference.arithmetic import Arithmetic
from conformance.reference.convention import Bias, Equations, Functions
from conformance.reference.layer import Array, Layer
from conformance.reference.population import Memo, Population
from conformance.reference.stages.activation_choice import ArrayFunction, member_functions
from conformance.reference.stages.cells import STEPS, CellSetup, resets_after
from conformance.reference.stages.overwriting import OverwritingStep
from conformance.reference.stages.products import SHARED_FROM, Product
from conformance.reference.stages.schedule import FIRST, INITIAL
from conformance.reference.stages.weights import Weights, read_weights
from conformance.reference.work import count, loop_work, member_work

_PRODUCT_BATCH = 2**21  # elements of one product over many steps: large enough for BLAS, small enough for memory


@dataclass(frozen=True)
class Steps:
    """One direction's inputs for K members, in processing order."""

    x: Array  # [K, S, N, I]
    starts_from: Array  # [K, S, N]
    c_starts_from: Array
    h: Array  # [K, N, H]
    c: Array
    observed: Array | None = None  # [K, S, N, H]: each step's result as another implementation had it, or NaN


def from_stack(stack: Array, slots: Array) -> Array:
    """Pick from [K, slot, N, H] by slots of [K, ..., N]."""
    K, S, N, H = stack.shape
    member = np.arange(K).reshape(-1, *[1] * (slots.ndim - 1))
    if stack.flags.c_contiguous:  # one flat index is several times faster than three
        return np.asarray(stack.reshape(K * S * N, H).take((member * S + slots) * N + np.arange(N), axis=0))
    return np.asarray(stack[member, slots, np.arange(N)])


def recur(
    layer: Layer,
    direction: int,
    members: Population,
    equations: Equations,
    steps: Steps,
    arithmetic: Arithmetic,
    memo: Memo,
    units: Array | None = None,
) -> tuple[Array, Array]:
    """Return the stacks of hidden and cell states, as `schedule` numbers them.

    With `steps.observed`, each step starts from the observed hidden state and not from its own, so that errors do
    not compound. Units are then independent, and `units` may choose a few. Everything is computed in the type of
    `steps.x`.
    """
    _, S, N, _ = steps.x.shape
    weights = read_weights(layer, direction, members, units, memo, steps.x.dtype.name)
    count(_work(layer, members, weights, steps))
    times_W = Product(weights.input_side, arithmetic, vectors_repeat=True)
    times_R = Product(weights.recurrent_side, arithmetic, vectors_repeat=False)
    bias = arithmetic.result(weights.bias)
    projection = None if weights.projection is None else arithmetic.operand(weights.projection)

    def rounded(function: ArrayFunction) -> ArrayFunction:
        return lambda value: arithmetic.activation(function(value))

    cell = CellSetup(
        layer,
        equations,
        [rounded(function) for function in member_functions(layer, direction, members)],
        weights.P,
        lambda vectors: times_R(arithmetic.recurrent(vectors), bias[:, 1], gates=slice(-1, None))[0],
        lambda h: h if projection is None else arithmetic.operand(h) @ projection.swapaxes(1, 2),
    )
    chosen = slice(None) if units is None else units
    H, C = _stack(steps.h[..., chosen], S), _stack(steps.c[..., chosen], S if layer.cell == "lstm" else 0)
    previous = None
    if steps.observed is not None:
        previous = from_stack(np.concatenate([_stack(steps.h, 0), steps.observed], axis=1), steps.starts_from)
    all_known = previous is not None and (units is not None or not np.isnan(previous).any())
    latest = INITIAL + np.arange(S)[:, None]
    in_order = ((steps.starts_from == latest) & (steps.c_starts_from == latest)).all(axis=(0, 2))
    lacking = _lacking_at_first(members, bias)
    overwriting = OverwritingStep(cell, weights.R, units) if equations.overwrites_state else None

    chunk = max(1, _PRODUCT_BATCH // max(1, N * bias[:, 0].size))
    for start in range(0, S, chunk):
        x = times_W(steps.x[:, start : start + chunk], bias[:, 0])
        if previous is not None and all_known:
            known_hR = times_R(arithmetic.recurrent(previous[:, start : start + chunk]), bias[:, 1])
        for s in range(start, min(start + chunk, S)):
            if previous is not None and all_known:
                h, hR = previous[:, s][..., chosen], known_hR[:, :, s - start]
            else:
                h = H[:, INITIAL + s] if in_order[s] else from_stack(H, steps.starts_from[:, s])
                if previous is not None:
                    h = np.where(np.isnan(previous[:, s]), h, previous[:, s])
                hR = times_R(arithmetic.recurrent(h), bias[:, 1])
            c = h
            if layer.cell == "lstm":
                c = C[:, INITIAL + s] if in_order[s] else from_stack(C, steps.c_starts_from[:, s])
            if s == 0 and lacking is not None:
                (hR if resets_after(layer, equations) else x[:, :, 0])[...] -= lacking
            if overwriting is None:
                h, c = STEPS[layer.cell](cell, x[:, :, s - start], hR, h, c)
            elif units is not None and previous is not None and steps.observed is not None:
                h, c = overwriting.given(steps.observed[:, s] - previous[:, s], x[:, :, s - start], hR, h, c)
            else:
                h, c = overwriting(x[:, :, s - start], hR, h, c)
            H[:, FIRST + s] = arithmetic.state(h)
            if layer.cell == "lstm":
                C[:, FIRST + s] = arithmetic.result(c)
    return H, C


def _work(layer: Layer, members: Population, weights: Weights, steps: Steps) -> float:
    """Return the work that `recur` counts for these steps."""
    K, S, N, _ = map(int, steps.x.shape)
    matrices = weights.recurrent_side.distinct
    is_shared = matrices[0].size >= SHARED_FROM
    further_calls = len(members.distinct(Functions)[0]) - 1 + (len(matrices) - 1) * is_shared
    fetched = matrices[0].size * (len(matrices) if is_shared else K)
    width = int(steps.x.itemsize) / 8
    of_members = K * width * member_work(layer, S * N, matrices[0].shape[1])
    return loop_work(S, int(fetched * width), further_calls) + of_members


def _lacking_at_first(members: Population, bias: Array) -> Array | None:
    """Return the part of the recurrent bias that the first step leaves out, as [G, K, 1, U]."""
    readings, index = members.distinct(Bias)
    G = bias.shape[2]
    first_lacking = {"nothing": G, "inner": G - 1, "recurrent": 0}
    first_gates = np.array([first_lacking[reading.first_step_lacks] for reading in readings])
    if first_gates.min() == G:
        return None
    return np.asarray(bias[:, 1] * (np.arange(G) >= first_gates[index, None])[..., None]).swapaxes(0, 1)[:, :, None]


def _stack(initial: Array, steps: int) -> Array:
    stack = np.zeros((len(initial), FIRST + steps, *initial.shape[1:]), initial.dtype)
    stack[:, INITIAL] = initial
    return stack
