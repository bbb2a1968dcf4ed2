"""The one float64 implementation: a layer, a feed and a convention give the outputs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from conformance.reference.arithmetic import EXACT, Arithmetic
from conformance.reference.convention import ONNX, Call, Convention, Conventions, Equations, Inputs, Outputs, Stepping
from conformance.reference.layer import Array, Feed, Layer, Tensors
from conformance.reference.population import Members, Memo, Population
from conformance.reference.stages.axes import read_states, read_x, unwrite_y, write_state, write_y
from conformance.reference.stages.products import SHARED_FROM, fingerprints
from conformance.reference.stages.recurrence import Steps, from_stack, recur
from conformance.reference.stages.schedule import Schedule, schedule


class Fed(NamedTuple):
    """A feed's numbers for each of K members."""

    X: Array  # [K, T, N, I]
    h: Array  # [K, D, N, H]
    c: Array

    @classmethod
    def of(cls, layer: Layer, feeds: Sequence[Feed]) -> "Fed":
        def state(given: Array | None, size: int) -> Array:
            return np.zeros((layer.directions, feeds[0].batch, size)) if given is None else given

        def stacked(tensors: list[Array]) -> Array:
            if all(tensor is tensors[0] for tensor in tensors):
                return np.broadcast_to(tensors[0], (len(tensors), *tensors[0].shape))
            return np.stack(tensors)

        h, c = state(None, layer.output_size), state(None, layer.hidden_size)
        return cls(
            stacked([feed.X for feed in feeds]),
            stacked([h if feed.initial_h is None else feed.initial_h for feed in feeds]),
            stacked([c if feed.initial_c is None else feed.initial_c for feed in feeds]),
        )

    def take(self, members: Members) -> "Fed":
        return Fed(self.X[members], self.h[members], self.c[members])


def run(
    layer: Layer,
    feed: Feed,
    convention: Convention | Conventions = ONNX,
    *,
    arithmetic: Arithmetic = EXACT,
    forced_states: Array | None = None,
    memo: Memo | None = None,
) -> Tensors:
    """Return Y, Y_h and, for an LSTM, Y_c. A pair of conventions gives each direction its own.

    With `forced_states`, another implementation's Y, every step starts from the hidden state that the guide shows.
    """
    feed.check(layer)
    layer, feed = arithmetic.layer(layer), arithmetic.feed(feed)
    pair = (convention, convention) if isinstance(convention, Convention) else convention
    populations = [Population.of(of_direction) for of_direction in pair[: layer.directions]]
    ((_, outputs),) = run_members(
        layer, feed, Fed.of(layer, [feed]), populations, memo or Memo(), arithmetic, forced_states
    )
    return {name: tensor[0] for name, tensor in outputs.items()}


def run_members(
    layer: Layer,
    feed: Feed,
    fed: Fed,
    populations: Sequence[Population],
    memo: Memo,
    arithmetic: Arithmetic = EXACT,
    forced_states: Array | None = None,
) -> Iterator[tuple[Members, Tensors]]:
    """Yield what `run` gives for one population in each direction, in groups of members, as shapes may differ."""
    for call, members in populations[0].groups(Call):
        group = [population.take(members) for population in populations]
        this_feed, this_fed, these_states = feed, fed.take(members), forced_states
        if call.batch_is_time:
            this_feed, this_fed = exchange_batch_and_time(feed, this_fed)
            these_states = None if forced_states is None else forced_states.swapaxes(0, 2)
        with np.errstate(all="ignore"):  # a wrong convention may well overflow
            if call.leaks_state:
                _, h, c = _run_directions(layer, this_feed, this_fed, group, memo, arithmetic, None)
                this_fed = _after_leak(group[0], this_fed, h, c)
            if call.skipped:
                results = _hand_on(layer, this_feed, this_fed)
            else:
                results = _run_directions(layer, this_feed, this_fed, group, memo, arithmetic, these_states)
            outputs = _write(layer, group[0], *results)
        if call.batch_is_time:
            outputs["Y"] = outputs["Y"].swapaxes(1, 3)
        if call.padding_value:
            is_padded = np.arange(feed.steps)[:, None, None, None] >= feed.row_lengths[:, None]
            outputs["Y"] = np.where(is_padded, call.padding_value, outputs["Y"])
        yield members, outputs


def exchange_batch_and_time(feed: Feed, fed: Fed) -> tuple[Feed, Fed]:
    """Return the inputs with batch and time exchanged. Lengths and states that no longer fit are dropped."""
    X = feed.X.swapaxes(0, 1)
    if feed.steps == feed.batch:
        return replace(feed, X=X), fed._replace(X=fed.X.swapaxes(1, 2))
    h, c = (np.zeros((*state.shape[:2], feed.steps, state.shape[3])) for state in (fed.h, fed.c))
    return Feed(X), Fed(fed.X.swapaxes(1, 2), h, c)


def _after_leak(members: Population, fed: Fed, h: Array, c: Array) -> Fed:
    leaks_h, leaks_c = members.table(Inputs, lambda reading: [np.full((1, 1, 1), s in reading.leaked) for s in "hc"])
    return Fed(fed.X, np.where(leaks_h, h, fed.h), np.where(leaks_c, c, fed.c))


def _hand_on(layer: Layer, feed: Feed, fed: Fed) -> tuple[Array, Array, Array]:
    """Return the outputs of the layer below, as far as its Y shows them."""
    K, T, N, _ = fed.X.shape
    Y = fed.X.reshape(K, T, N, layer.directions, -1).swapaxes(2, 3).copy()
    ends = [(feed.row_lengths - 1) * (not layer.runs_backward(side)) for side in range(layer.directions)]
    return Y, np.stack([Y[:, :, side][:, end, np.arange(N)] for side, end in enumerate(ends)], axis=1), fed.c.copy()


def _run_directions(
    layer: Layer,
    feed: Feed,
    fed: Fed,
    populations: Sequence[Population],
    memo: Memo,
    arithmetic: Arithmetic,
    forced_states: Array | None,
) -> tuple[Array, Array, Array]:
    K, T, N, _ = fed.X.shape
    Y = np.empty((K, T, layer.directions, N, layer.output_size), fed.X.dtype)
    Y_h, Y_c = np.empty(fed.h.shape, Y.dtype), np.zeros(fed.c.shape, Y.dtype)
    if forced_states is not None:
        forced_states = populations[0].apply(Outputs, unwrite_y, np.broadcast_to(forced_states, Y.shape))
    for direction, population in enumerate(populations):
        for equations, chosen in population.groups(Equations):
            computed, shared = _distinct_members(layer, population, fed, chosen, is_forced=forced_states is not None)
            members = population.take(computed)
            plan = plan_steps(feed, layer.runs_backward(direction), members, memo)
            steps = _steps(direction, members, fed.take(computed), plan)
            if forced_states is not None:
                observed = from_stack(forced_states[computed, :, direction], plan.shown_at)
                observed[plan.shown_at < 0] = np.nan
                steps = replace(steps, observed=observed)
            H, C = recur(layer, direction, members, equations, steps, arithmetic, memo)
            Y[chosen, :, direction] = from_stack(H, plan.shows)[shared]
            Y_h[chosen, direction] = from_stack(H, plan.final)[shared]
            if layer.cell == "lstm":
                Y_c[chosen, direction] = from_stack(C, plan.c_final)[shared]
                writings, index = populations[0].take(chosen).distinct(Outputs)
                holds_c = np.array([writing.y_holds == "c" for writing in writings])[index]
                if holds_c.any():
                    Y[np.arange(K)[chosen][holds_c], :, direction] = from_stack(C, plan.shows)[shared][holds_c]
    return Y, Y_h, Y_c


def _distinct_members(
    layer: Layer, population: Population, fed: Fed, chosen: Members, is_forced: bool
) -> tuple[Members, Members]:
    """Return the members to compute in one direction, and whose result each of `chosen` has.

    Many differ only in parts that this direction does not use.
    """
    if population.size == 1 or layer.R[0].size < SHARED_FROM:
        return chosen, slice(None)
    columns = [index[chosen] for part, (_, index) in population.columns.items() if is_forced or part is not Outputs]
    columns += [fingerprints(tensor).view(np.intp) for tensor in fed.take(chosen) if tensor.size and tensor.strides[0]]
    _, first, shared = np.unique(fingerprints(np.stack(columns, axis=1)), return_index=True, return_inverse=True)
    return np.arange(population.size)[chosen][first], shared


def plan_steps(feed: Feed, backward: bool, members: Population, memo: Memo) -> Schedule:
    """Return the schedule of each member, stacked."""

    def plan(stepping: Stepping) -> Schedule:
        masks = None if stepping.zero_steps == "computed" else feed.X.any(axis=2).tobytes()
        key = (feed.steps, feed.row_lengths.tobytes(), masks, backward, stepping)
        return memo.get(key, lambda: schedule(feed, backward, stepping))

    return Schedule(*members.table(Stepping, plan))


def _steps(direction: int, members: Population, fed: Fed, plan: Schedule) -> Steps:
    h, c = np.empty(fed.h[:, 0].shape, fed.X.dtype), np.empty(fed.c[:, 0].shape, fed.X.dtype)
    for reading, chosen in members.groups(Inputs):
        h[chosen], c[chosen] = read_states(reading, direction, fed.h[chosen], fed.c[chosen])
    x = from_stack(members.apply(Inputs, read_x, fed.X), plan.reads)
    return Steps(x, plan.starts_from, plan.c_starts_from, h, c)


def _write(layer: Layer, members: Population, Y: Array, Y_h: Array, Y_c: Array) -> Tensors:
    """Return the outputs as each member writes them. The three tensors are changed in place."""
    for writing, chosen in members.groups(Outputs):
        if writing != ONNX.outputs:
            Y[chosen] = write_y(writing, Y[chosen])
            h, c = np.array(write_state(writing, Y_h[chosen])), np.array(write_state(writing, Y_c[chosen], "c"))
            Y_h[chosen], Y_c[chosen] = (c, h) if writing.states_swapped else (h, c)
    return {"Y": Y, "Y_h": Y_h, "Y_c": Y_c} if layer.cell == "lstm" else {"Y": Y, "Y_h": Y_h}
