"""Chooses the scorers for a problem: the cheapest views of it that still rule most hypotheses out.

| Scorer | Used when | What it computes |
| --- | --- | --- |
| `StepScorer` | A layer's Y is observed, or can be solved from behind a linear head | A few units, step by step |
| `PrefixScorer` | A chain of layers is costly to run | The first steps of one row, or all steps of a few |
| `FullScorer` | Last, and for the first calls of a stream | The whole program |
"""

from collections.abc import Iterator
from math import ceil

import numpy as np

from conformance.attribution.problem import Problem
from conformance.attribution.scoring.batches import Batches
from conformance.attribution.scoring.full import FullScorer
from conformance.attribution.scoring.hypotheses import Space, as_rows
from conformance.attribution.scoring.linear_head import behind_the_head
from conformance.attribution.scoring.prefix import PlantedFault, PrefixScorer, Window
from conformance.attribution.scoring.scores import Scorer
from conformance.attribution.scoring.step import FIRST_STEPS, StepScorer
from conformance.attribution.trial import Trial
from conformance.reference.layer import Array
from conformance.reference.placements import by_row
from conformance.reference.program import WithInputs
from conformance.reference.stream import Stream

_SAVING = 2  # times cheaper than the next, for a scorer to pay for passing on what comes near
_WORTH_A_WINDOW = 400  # the work for one hypothesis, below which a window saves less than it hides
_WINDOW_VALUES = 16  # a window of an output with few values for each step is longer, so that it can rank
_WINDOW_GROWTH = 8  # times the steps, for a second window: it spares a long sequence the faults that start faintly
_STREAM_VALUES, _STREAM_CALLS = 6, 2  # at least; the second call shows what becomes of the state


def scorers_for(declared: Trial, space: Space, is_brief: bool = False) -> list[Scorer]:
    """Return the scorers, from cheap to thorough. For a brief search, none is made that takes work to set up."""
    problem = declared.problem
    batches = Batches(problem, space)
    full = FullScorer(batches)
    if problem.observed_states is not None:
        # After two step scorers, few hypotheses are left, and a trial costs no more than the full one.
        return _by_steps(declared, space, full)[:2]
    if is_brief or full.cost < _WORTH_A_WINDOW or not declared.has_shapes or not problem.calls:
        return [full]
    if len({call.node for call in problem.calls}) < len(problem.calls):
        return [*_first_calls(problem, space, full), full]
    if len(problem.calls) == 1:
        inner = behind_the_head(problem, problem.replies[0], len(space.listed) * full.cost / _SAVING)
        if inner is not None:
            return _by_steps(Trial(inner), space, full)
    return [*_windows(declared, batches, full), full]


def _by_steps(declared: Trial, space: Space, full: FullScorer) -> list[Scorer]:
    """Return the step scorers that pay, and then `full`. `declared` is the trial of the layer whose Y is known."""
    scorers: list[Scorer] = [full]
    for all_steps in (True, False) if declared.problem.is_costly else (False,):
        scorer = StepScorer(declared.problem, space, declared.errors["Y"], all_steps)
        if _SAVING * scorer.cost < scorers[0].cost:
            scorers.insert(0, scorer)
    return scorers


def _first_calls(problem: Problem, space: Space, full: FullScorer) -> Iterator[Scorer]:
    """Yield a scorer for the first calls of a long stream."""
    stream = problem.program
    if not isinstance(stream, Stream):
        return
    logs = {name: problem.observed[name] for name in stream.per_call if name in problem.observed}
    if not (values := sum(log[0].size for log in logs.values())):
        return
    length = max(_STREAM_CALLS, ceil(_STREAM_VALUES / values))
    if _SAVING * length > len(stream.calls[: stream.length]):
        return
    first = {name: log[:length] for name, log in logs.items()}
    short = Problem(stream.shortened(length), first, problem.precision, overhead=problem.overhead)
    yield FullScorer(Batches(short, space), scales=problem.scales)


def _windows(declared: Trial, batches: Batches, full: FullScorer) -> Iterator[Scorer]:
    """Yield the cheapest window that gives what the reference does, and a longer one for a long sequence."""
    problem = declared.problem
    planted: list[PlantedFault] = []
    for window in _possible_windows(declared):
        scorer = PrefixScorer(batches, window, problem.replies)
        if _SAVING * scorer.cost > full.cost:
            continue
        planted = planted or _planted_faults(problem, batches.space)
        if not planted or not scorer.find_outputs(declared, planted):
            continue
        yield scorer
        if window.steps is not None and _WINDOW_GROWTH * _SAVING * window.steps < problem.calls[0].feed.steps:
            longer = PrefixScorer(batches, window._replace(steps=_WINDOW_GROWTH * window.steps), problem.replies)
            if longer.find_outputs(declared, planted):
                yield longer
        return


def _possible_windows(declared: Trial) -> Iterator[Window]:
    """Yield the windows that might stand for the whole problem, the cheapest first."""
    problem = declared.problem
    feed = problem.calls[-1].feed
    if not feed.X.size or any(call.feed.batch != feed.batch for call in problem.calls):
        return
    rows = _worst_rows_first(declared)
    is_causal = all(call.layer.direction == "forward" and call.feed.steps == feed.steps for call in problem.calls)
    values_per_step = max(1, problem.values // (feed.steps * feed.batch))
    steps = max(FIRST_STEPS, _WINDOW_VALUES // values_per_step)
    if is_causal and steps < feed.steps:
        yield Window(steps, rows[:1], is_tiled=True)
        if isinstance(problem.program, WithInputs):
            yield Window(steps, rows[:1], is_tiled=True, repeats_inputs=True)
        yield Window(steps, rows[:1], is_tiled=False)
    rows = rows[: max(1, _WINDOW_VALUES * feed.batch // (2 * problem.values))]
    if len(rows) < feed.batch:
        yield Window(None, rows, is_tiled=True)
        yield Window(None, rows, is_tiled=False)


def _worst_rows_first(declared: Trial) -> Array:
    feed = declared.problem.calls[-1].feed
    worst = np.zeros(feed.batch)
    for name, errors in declared.errors.items():
        placement = next(by_row(errors.shape, feed.steps, feed.batch), None)
        if placement is not None:
            worst += errors.ravel()[placement[0]].mean(axis=1) / (declared.scales[name] or 1.0)
    return np.argsort(-worst, kind="stable")


def _planted_faults(problem: Problem, space: Space) -> list[PlantedFault]:
    """Return a plain fault at the first node, and another at the last."""
    numbers: list[int] = []
    plain = np.flatnonzero(space.of_kinds(["gate-order", "weight-layout"])).tolist()
    for call in (problem.calls[0], problem.calls[-1]):
        numbers += [n for n in plain if space.changes[n].nodes == (call.node,) and n not in numbers][:1]
    return [PlantedFault(as_rows([(number,)])[0], Trial(problem, space[number,])) for number in numbers]
