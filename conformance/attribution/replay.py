"""Scoring many hypotheses by running the whole program for each, with the recurrent layers batched."""

from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np

from conformance.attribution.hypotheses import Space
from conformance.attribution.problem import Problem
from conformance.errors import ConformanceError
from conformance.reference.forward import Fed, run_members
from conformance.reference.layer import Array, Tensors
from conformance.reference.population import Members, Memo
from conformance.reference.program import LayerCall

_MOST_VALUES = 4096  # of each output: enough to rank by, since a trial checks the rest
_BATCH_MICROSECONDS = 60_000


class Screen(Protocol):
    cost: float  # microseconds for one hypothesis, roughly

    def residuals(self, rows: Array) -> Array:
        """[hypothesis, value]: computed minus observed, as a share of the output's size; NaN where it cannot tell."""


def in_batches(screen: Screen, rows: Array) -> Iterator[Array]:
    size = max(1, int(_BATCH_MICROSECONDS / screen.cost))
    return (screen.residuals(rows[start : start + size]) for start in range(0, len(rows), size))


class Replay:
    def __init__(self, problem: Problem, space: Space) -> None:
        self._problem, self._space, self._memo = problem, space, Memo()
        self.cost = problem.pass_cost
        self._picks = {name: _spread(tensor.size) for name, tensor in problem.observed.items()}

    def residuals(self, rows: Array) -> Array:
        problem = self._problem
        parts = {name: np.full((len(rows), len(picks)), np.inf) for name, picks in self._picks.items()}
        if problem.call is not None:
            results = self._run_layer([problem.call] * len(rows), rows)
        else:
            results = self._run_in_step(rows)
        for members, outputs in results:
            for name, seen in problem.observed.items():
                if outputs[name].shape[1:] == seen.shape:
                    picks = self._picks[name]
                    computed = outputs[name].reshape(len(outputs[name]), -1)[:, picks]
                    with np.errstate(all="ignore"):
                        parts[name][members] = (computed - seen.ravel()[picks]) / (problem.scales[name] or 1.0)
        residuals = np.concatenate(list(parts.values()), axis=1)
        return np.asarray(np.where(np.isnan(residuals), np.inf, residuals))

    def _run_layer(self, calls: Sequence[LayerCall], rows: Array) -> Iterator[tuple[Members, Tensors]]:
        node, layer, feed = calls[0]
        populations = [self._space.population(rows, node, direction) for direction in range(layer.directions)]
        fed = Fed.of(layer, [call.feed for call in calls])
        return run_members(layer, feed, fed, populations, self._memo, guide=self._problem.guide)

    def _run_in_step(self, rows: Array) -> Iterator[tuple[Members, Tensors]]:
        """Advance one run for each hypothesis to its next call, compute the like calls together, and repeat."""
        runs = [self._problem.program() for _ in rows]
        replies: dict[int, Tensors | None] = dict.fromkeys(range(len(rows)))
        while replies:
            waiting: dict[tuple[object, ...], list[tuple[int, LayerCall]]] = {}
            for member, reply in replies.items():
                try:
                    call = next(runs[member]) if reply is None else runs[member].send(reply)
                    call.feed.check(call.layer)
                except StopIteration as finished:
                    yield slice(member, member + 1), {name: finished.value[name][None] for name in self._picks}
                except (ConformanceError, ValueError):
                    continue  # the hypothesis gave a shape that the rest of the program cannot take
                else:
                    lengths = None if call.feed.lengths is None else call.feed.lengths.tobytes()
                    waiting.setdefault((call.node, call.layer, call.feed.X.shape, lengths), []).append((member, call))
            replies = {}
            for alike in waiting.values():
                numbers = np.array([member for member, _ in alike])
                for members, outputs in self._run_layer([call for _, call in alike], rows[numbers]):
                    for position, member in enumerate(numbers[members].tolist()):
                        replies[member] = {name: tensor[position] for name, tensor in outputs.items()}


def _spread(size: int) -> Array:
    if size <= _MOST_VALUES:
        return np.arange(size)
    return np.sort(np.random.RandomState(0).randint(size, size=_MOST_VALUES))
