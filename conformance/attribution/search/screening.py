"""Choosing the screens for a problem: the cheapest views of it that still rule most hypotheses out."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from math import ceil
from typing import NamedTuple

import numpy as np

from conformance.attribution import tuning
from conformance.attribution.problem import Problem
from conformance.attribution.search.batches import Batches
from conformance.attribution.search.hypotheses import Space, as_rows, changes_across
from conformance.attribution.search.linear_head import behind_the_head
from conformance.attribution.search.placements import by_row
from conformance.attribution.search.replay import Replay
from conformance.attribution.search.sampled_screen import Probe
from conformance.attribution.search.scores import Screen
from conformance.attribution.search.state_resets import onsets_in_outputs, onsets_in_y, restart_steps
from conformance.attribution.search.window import Check, Cut, Window
from conformance.attribution.trial import Trial
from conformance.causes import Change
from conformance.reference.forward import run
from conformance.reference.layer import Array, Tensors
from conformance.reference.program import WithInputs
from conformance.reference.stream import Stream


class Screening(NamedTuple):
    space: Space
    screens: Sequence[Screen]  # from cheap to thorough
    onsets: Callable[[Trial], list[int]] | None = None  # after how many steps a trial may go wrong
    sees_states: bool = False  # whether Y was observed, or solved from behind a head


def screening_for(declared: Trial, is_brief: bool = False) -> Screening:
    """For a brief search, no screen is made that takes work to set up."""
    problem = declared.problem
    changes = changes_across(problem.calls)
    if problem.observed_states is not None:
        return _probed(problem, declared, changes)
    batches = Batches(problem, Space(changes))
    replay = Replay(batches)
    singles_cost = len(changes) * replay.cost
    is_cheap = singles_cost < tuning.CHEAP or replay.cost < tuning.WINDOWS_FROM
    if is_brief or is_cheap or not declared.has_shapes:
        return Screening(batches.space, [replay])
    if len({call.node for call in problem.calls}) < len(problem.calls):
        return Screening(batches.space, [*_first_calls(problem, batches.space, replay), replay])
    replies = [run(call.layer, call.feed) for call in problem.calls]
    if len(replies) == 1 and (inner := behind_the_head(problem, replies[0], singles_cost / tuning.SCREEN_SAVING)):
        return _probed(problem, Trial(inner), changes)
    return _windowed(declared, batches, replies)


def _first_calls(problem: Problem, space: Space, replay: Replay) -> Iterator[Screen]:
    """For a stream, the screen of its first calls."""
    stream = problem.program
    if not isinstance(stream, Stream):
        return
    logs = {name: problem.observed[name] for name in stream.per_call if name in problem.observed}
    if not (values := sum(log[0].size for log in logs.values())):
        return
    length = max(tuning.STREAM_LEAST_CALLS, ceil(tuning.STREAM_LEAST_VALUES / values))
    if length >= len(stream.calls[: stream.length]):
        return
    first = {name: log[:length] for name, log in logs.items()}
    short = Problem(stream.shortened(length), first, problem.precision, overhead=problem.overhead)
    screen = Replay(Batches(short, space), scales=problem.scales)
    if tuning.WINDOW_SAVING * screen.cost < replay.cost:
        yield screen


def _without_late_restarts(changes: list[Change], steps: int) -> list[Change]:
    """They would all pass a screen of so few steps. The search finds them from where the outputs go wrong."""
    return [each for each in changes if restart_steps(each) < steps]


def _probed(problem: Problem, shown: Trial, changes: list[Change]) -> Screening:
    """`shown` is the declared trial of the layer whose Y is known: the problem's own, or one behind its head."""
    is_large = problem.pass_cost > tuning.DETAIL_LIMIT
    space = Space(_without_late_restarts(changes, tuning.PROBE_STEPS) if is_large else changes)
    screens: list[Screen] = [Replay(Batches(problem, space))]
    if problem.pass_cost > tuning.PROBE_FROM:
        extents = (True, False) if is_large else (False,)
        for all_steps in extents:
            probe = Probe(shown.problem, space, shown.errors["Y"], all_steps)
            if tuning.SCREEN_SAVING * probe.cost < screens[0].cost:
                screens.insert(0, probe)
    if shown.problem is problem:
        screens = screens[:2]  # after two probes, a trial costs no more than a replay, and few hypotheses get that far
    return Screening(space, screens, partial(onsets_in_y, shown.problem), sees_states=True)


def _windowed(declared: Trial, batches: Batches, replies: list[Tensors]) -> Screening:
    problem, space = declared.problem, batches.space
    replay = Replay(batches)
    checks: list[Check] = []
    for cut in _cuts(declared):
        window = Window(batches, cut, replies)
        if tuning.WINDOW_SAVING * window.cost > replay.cost:
            continue
        checks = checks or _checks(problem, space)
        if not checks or not window.find_outputs(declared, checks):
            continue
        if cut.steps is None:
            return Screening(space, [window, replay])
        space.withhold(lambda change: restart_steps(change) >= tuning.WINDOW_STEPS)
        screens: list[Screen] = [window, replay]
        longer = cut._replace(steps=tuning.WINDOW_GROWTH * cut.steps)
        if tuning.WINDOW_GROWTH * tuning.SCREEN_SAVING * cut.steps < problem.calls[0].feed.steps:
            middle = Window(batches, longer, replies)
            if middle.find_outputs(declared, checks):
                screens.insert(1, middle)
        return Screening(space, screens, partial(onsets_in_outputs, window.placements))
    return Screening(space, [replay])


def _cuts(declared: Trial) -> Iterator[Cut]:
    """The cheapest first."""
    problem = declared.problem
    feed = problem.calls[-1].feed
    if not feed.X.size or any(call.feed.batch != feed.batch for call in problem.calls):
        return
    rows = _telling_rows(declared)
    is_causal = all(call.layer.direction == "forward" and call.feed.steps == feed.steps for call in problem.calls)
    values_per_step = max(1, problem.values // (feed.steps * feed.batch))
    steps = max(tuning.WINDOW_STEPS, tuning.WINDOW_LEAST_VALUES // values_per_step)
    if is_causal and steps < feed.steps:
        yield Cut(steps, rows[:1], is_tiled=True)
        if isinstance(problem.program, WithInputs):
            yield Cut(steps, rows[:1], is_tiled=True, repeats_inputs=True)
        yield Cut(steps, rows[:1], is_tiled=False)
    rows = rows[: max(1, tuning.WINDOW_LEAST_VALUES * feed.batch // (2 * problem.values))]
    if len(rows) < feed.batch:
        yield Cut(None, rows, is_tiled=True)
        yield Cut(None, rows, is_tiled=False)


def _telling_rows(declared: Trial) -> Array:
    """All rows, by how far they are off."""
    feed = declared.problem.calls[-1].feed
    worst = np.zeros(feed.batch)
    for name, errors in declared.errors.items():
        placement = next(by_row(errors.shape, feed.steps, feed.batch), None)
        if placement is not None:
            worst += errors.ravel()[placement[0]].mean(axis=1) / (declared.scales[name] or 1.0)
    return np.argsort(-worst, kind="stable")


def _checks(problem: Problem, space: Space) -> list[Check]:
    """A plain fault at the first node, and another at the last."""
    numbers: list[int] = []
    for call in (problem.calls[0], problem.calls[-1]):
        for number, change in enumerate(space.changes):
            if (
                change.nodes == (call.node,)
                and change.kind in ("gate-order", "weight-layout")
                and number not in numbers
            ):
                numbers.append(number)
                break
    return [Check(as_rows([(number,)])[0], Trial(problem, space[number,])) for number in numbers]
