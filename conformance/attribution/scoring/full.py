"""Scoring many hypotheses by running the whole program for each, with the recurrent layers batched."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from conformance.attribution.scoring.batches import Batches
from conformance.attribution.scoring.hypotheses import keys_of
from conformance.attribution.scoring.scores import Scorer
from conformance.errors import ConformanceError
from conformance.reference.forward import Fed
from conformance.reference.layer import Array, Tensors
from conformance.reference.population import Members
from conformance.reference.program import LayerCall
from conformance.reference.work import count

_MOST_VALUES = 1024  # of each output that are scored: enough to rank by, since a trial checks the rest
_VALUES_IN_A_BATCH = 2**24  # that the layers and the program give, for all hypotheses together
_WORK_OF_A_VALUE = 0.004  # for finding the largest error of an output


class FullScorer(Scorer):
    """Scores each hypothesis by running the whole program."""

    def __init__(
        self, batches: Batches, picks: Mapping[str, Array] | None = None, scales: Mapping[str, float] | None = None
    ) -> None:
        """`picks` are the flat indices to compare. By default they are a sample, beside each output's largest error.

        Errors count as shares of `scales`, by default the sizes of the problem's outputs.
        """
        self._batches, self._problem, self._space = batches, batches.problem, batches.space
        problem = self._problem
        self._sampled: list[str] = []
        if picks is None:
            picks = {name: spread(tensor.size, _MOST_VALUES) for name, tensor in problem.observed.items()}
            self._sampled = [name for name, tensor in problem.observed.items() if tensor.size > _MOST_VALUES]
        self._picks = picks
        self._wanted = {name: problem.observed[name].ravel()[chosen] for name, chosen in picks.items()}
        self._scales = {name: (scales or problem.scales)[name] or 1.0 for name in picks}
        scaled = [values / self._scales[name] for name, values in self._wanted.items()]
        self.seen = np.nan_to_num(np.concatenate([*scaled, np.zeros(len(self._sampled))]), posinf=0, neginf=0)
        self._outside_cost = problem.outside_cost + _WORK_OF_A_VALUE * problem.values
        self.cost, values = self._outside_cost, problem.values
        for _, layer, feed in problem.calls:
            self.cost += batches.member_cost(layer, feed.steps * feed.batch)
            self.setup += batches.setup_cost(layer, feed.steps)
            values += feed.steps * feed.batch * layer.directions * layer.hidden_size
        self.most_rows = max(1, _VALUES_IN_A_BATCH // max(values, 1))

    def compare(self, rows: Array) -> tuple[Array, Array]:
        problem = self._problem
        count(len(rows) * self._outside_cost)
        computed = {name: np.full((len(rows), len(picks)), np.inf) for name, picks in self._picks.items()}
        largest = np.full((len(rows), len(self._sampled)), np.inf)
        results = self._run_layer([problem.call], rows) if problem.call is not None else self._run_in_step(rows)
        for members, outputs in results:
            for name, picks in self._picks.items():
                seen = problem.observed[name]
                if outputs[name].shape[1:] != seen.shape:
                    continue
                flat = outputs[name].reshape(len(outputs[name]), -1)
                computed[name][members] = flat[:, picks]
                if name in self._sampled:
                    worst = np.abs(_difference(flat, seen.ravel())).max(axis=1)
                    largest[members, self._sampled.index(name)] = worst / self._scales[name]
        return np.concatenate([self.residuals(computed), largest], axis=1), self.seen

    def residuals(self, computed: Tensors) -> Array:
        """Return the residuals as [hypothesis, value], from each output's picked values."""
        with np.errstate(over="ignore"):
            parts = [_difference(computed[name], wanted) / self._scales[name] for name, wanted in self._wanted.items()]
        return np.concatenate(parts, axis=1)

    def _run_layer(self, calls: Sequence[LayerCall], rows: Array) -> Iterator[tuple[Members, Tensors]]:
        return self._batches.run(calls[0], Fed.of(calls[0].layer, [call.feed for call in calls]), rows)

    def _run_in_step(self, rows: Array) -> Iterator[tuple[Members, Tensors]]:
        """Advance one run for each hypothesis to its next call, compute the like calls together, and repeat."""
        runs = [self._problem.program() for _ in rows]
        replies: dict[int, Tensors | None] = dict.fromkeys(range(len(rows)))
        finished: dict[tuple[object, ...], dict[int, Tensors]] = {}
        reached: set[str] = set()
        while replies:
            waiting: dict[tuple[object, ...], dict[int, LayerCall]] = {}
            for member, reply in replies.items():
                try:
                    call = next(runs[member]) if reply is None else runs[member].send(reply)
                except StopIteration as end:
                    finished.setdefault(tuple(end.value[name].shape for name in self._picks), {})[member] = end.value
                except (ConformanceError, ValueError):
                    continue  # the hypothesis gave a shape that the rest of the program cannot take
                else:
                    feed = call.feed
                    tensors = (feed.X, feed.initial_h, feed.initial_c)
                    shapes = [None if tensor is None else tensor.shape for tensor in tensors]
                    lengths = None if feed.lengths is None else feed.lengths.tobytes()
                    waiting.setdefault((call.node, call.layer, lengths, *shapes), {})[member] = call
            reached |= {str(key[0]) for key in waiting}
            so_far = keys_of(np.sort(rows * self._space.touching(reached)[rows], axis=1))
            replies = {}
            for alike in waiting.values():
                replies |= self._answer(alike, rows, so_far)
        for alike_ends in finished.values():
            stacked = {name: np.array([outputs[name] for outputs in alike_ends.values()]) for name in self._picks}
            yield np.array(list(alike_ends)), stacked

    def _answer(self, calls: dict[int, LayerCall], rows: Array, so_far: Array) -> dict[int, Tensors]:
        """Return each hypothesis's reply to its call. Those that differ only at later nodes share one computation."""
        members = np.array(list(calls))
        _, first, shared = np.unique(so_far[members], return_index=True, return_inverse=True)
        distinct = [calls[member] for member in members[first].tolist()]
        try:
            distinct[0].feed.check(distinct[0].layer)
        except ConformanceError:
            return {}
        answers: dict[int, Tensors] = {}
        for chosen, outputs in self._run_layer(distinct, rows[members[first]]):
            for position, number in enumerate(np.arange(len(first))[chosen].tolist()):
                answers[number] = {name: np.asarray(tensor[position], np.float64) for name, tensor in outputs.items()}
        # Those with one answer go on in a row, since a program remembers only what it computed last.
        by_answer = sorted(zip(shared.tolist(), members.tolist(), strict=True))
        return {member: answers[number] for number, member in by_answer}


def _difference(computed: Array, seen: Array) -> Array:
    """Return computed minus observed. NaN or infinity is right only where it was observed."""
    with np.errstate(all="ignore"):
        difference: Array = computed - seen
    if not np.isfinite(difference).all():
        is_same = (computed == seen) | (np.isnan(computed) & np.isnan(seen))
        difference = np.where(is_same, 0.0, np.where(np.isnan(difference), np.inf, difference))
    return difference


def spread(size: int, most: int) -> Array:
    """Return a sample of indices that follows no pattern, since a stride could miss a fault that has one."""
    if size <= most:
        return np.arange(size)
    return np.sort(np.random.RandomState(0).randint(size, size=most))
