"""Scoring hypotheses on the first steps of a few rows, with many of them side by side in one run of the program.

The program keeps its sizes. Its steps and rows are cut into tiles of the window's size, and each tile of a layer's
outputs is given another hypothesis's window. That works if the program treats all tiles alike, apart from what it adds
to them. One that mixes its inputs into its outputs, as a mask does, is fed the window's inputs in every tile. Neither
is assumed: both are checked against the plain reference.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from conformance.attribution.scoring.batches import Batches
from conformance.attribution.scoring.full import FullScorer, spread
from conformance.attribution.scoring.hypotheses import ChangeFlags
from conformance.attribution.scoring.scores import Scorer
from conformance.attribution.trial import Trial
from conformance.errors import ConformanceError
from conformance.reference.forward import Fed
from conformance.reference.layer import Array, Feed, Tensors
from conformance.reference.placements import by_row, by_step_and_row
from conformance.reference.program import LayerCall, Run, WithInputs
from conformance.reference.work import count

_MOST_TILES = 64  # hypotheses in one run of the program; more saves nothing
_MOST_VALUES = 256  # of each output
_WORK_OF_A_TILE = 30  # for cutting it out and putting it in, at one call
_CHECKED_TO = 1e-3  # of an output's size: a coarser precision does not loosen the check of a window
_AGREEMENT = 0.05  # of that, and of what the checked fault moves: how far a window may be from the reference


class Window(NamedTuple):
    """The steps and rows that a `PrefixScorer` computes."""

    steps: int | None  # None for all, and then the final states are known too
    rows: Array
    is_tiled: bool
    repeats_inputs: bool = False


class PlantedFault(NamedTuple):
    """A hypothesis, and what the plain reference makes of it."""

    row: Array
    trial: Trial


class _StrayedError(ConformanceError):
    """The program made other calls than it does as declared."""


class PrefixScorer(Scorer):
    """Scores a program that calls each node once on a window. A change that reaches beyond it is run in full."""

    def __init__(self, batches: Batches, window: Window, replies: Sequence[Tensors]) -> None:
        """`replies` are those of the calls as declared."""
        self._batches, self._problem, self._window, self._replies = batches, batches.problem, window, replies
        calls = self._problem.calls
        self._times, self._rows = _tiles(window, calls[0].feed)
        self._tiles, self._program = len(self._rows), self._problem.program
        if window.repeats_inputs and isinstance(self._program, WithInputs):
            self._program = self._program.with_inputs(partial(_repeated, window, calls[0].feed))
        self._base: dict[tuple[object, ...], Array] = {}
        within = ("earlier steps", "row") if window.steps is None else ("earlier steps",)
        self._need_all = ChangeFlags(batches.space, lambda change: change.reach not in within)
        self._picks: dict[str, Array] = {}  # flat indices as [tile, value]
        self.placements: dict[str, Array] = {}
        self.cost = self._outside_cost = (self._problem.outside_cost + _WORK_OF_A_TILE * len(calls)) / self._tiles
        for _, layer, feed in calls:
            self.cost += batches.member_cost(layer, (window.steps or feed.steps) * len(window.rows))
            self.setup += batches.setup_cost(layer, window.steps or feed.steps)

    def find_outputs(self, declared: Trial, checks: Sequence[PlantedFault]) -> bool:
        """Keep the outputs in which every tile shows what the reference computes. False if there are none."""
        try:
            (base,) = self._outputs(np.zeros((self._tiles, len(checks[0].row)), dtype=np.int64))
            # Every check comes to lie in every tile, between neighbours that differ.
            turns = (np.arange(len(checks))[:, None] + np.arange(self._tiles)) % len(checks)
            packs = self._outputs(np.array([check.row for check in checks])[turns.ravel()])
        except (ConformanceError, ValueError):
            return False
        for name, seen in self._problem.observed.items():
            truths = np.array([check.trial.outputs[name].ravel() for check in checks])
            limit = min(self._problem.precision.cap, _CHECKED_TO) * _AGREEMENT
            limit *= max(declared.scales[name], *(check.trial.scales[name] for check in checks))
            for placement in self._guesses(seen.shape):
                picks = self._picked(placement)
                shown = np.array([_levelled(pack[name][picks], base[name][picks]) for pack in packs])
                moved = np.abs(truths[:, picks[0]] - declared.outputs[name].ravel()[picks[0]]).max()
                if np.abs(shown - truths[:, picks[0]][turns]).max() <= limit < _AGREEMENT * moved:
                    self.placements[name], self._picks[name], self._base[name,] = placement, picks, base[name][picks]
                    break
        if self._picks:
            self._full = FullScorer(self._batches, {name: picks[0] for name, picks in self._picks.items()})
            self.most_rows = self._full.most_rows * self._tiles
        return bool(self._picks)

    def _guesses(self, shape: tuple[int, ...]) -> list[Array]:
        feed = self._problem.calls[-1].feed
        guess = by_row if self._window.steps is None else by_step_and_row
        return list(guess(shape, feed.steps, feed.batch))

    def _picked(self, placement: Array) -> Array:
        times = 0 if self._window.steps is None else self._times[:, :, None]
        picks = placement[times, self._rows[:, None]].reshape(self._tiles, -1)
        return np.asarray(picks[:, spread(picks.shape[1], _MOST_VALUES)])

    def costs(self, rows: Array) -> Array:
        return np.where(self._need_all(rows), self._full.cost, self.cost)

    def compare(self, rows: Array) -> tuple[Array, Array]:
        full, need_all = self._full, self._need_all(rows)
        residuals = np.empty((len(rows), len(full.seen)))
        if not need_all.all():
            try:
                residuals[~need_all] = full.residuals(self._computed(rows[~need_all]))
            except (ConformanceError, ValueError):
                need_all[:] = True
        whole = np.flatnonzero(need_all)
        for start in range(0, len(whole), full.most_rows):
            some = whole[start : start + full.most_rows]
            residuals[some] = full.compare(rows[some])[0]
        return residuals, full.seen

    def _computed(self, rows: Array) -> Tensors:
        packs, computed = self._outputs(rows), {}
        for name, picks in self._picks.items():
            values = _levelled(np.array([pack[name][picks] for pack in packs]), self._base[name,])
            computed[name] = values.reshape(-1, picks.shape[1])[: len(rows)]
        return computed

    def _outputs(self, rows: Array) -> list[Tensors]:
        """Return the flattened outputs of each run that these hypotheses take."""
        count(len(rows) * self._outside_cost)
        runs = [self._program() for _ in range(0, len(rows), self._tiles)]
        results = [_advance(run, None) for run in runs]
        for declared, reply in zip(self._problem.calls, self._replies, strict=True):
            calls = [result for result in results if isinstance(result, LayerCall)]
            feeds = [call.feed for call in calls if _is_like(call, declared)]
            if len(feeds) < len(runs):
                raise _StrayedError
            outputs = self._answers(declared, feeds, rows)
            results = [_advance(run, self._reply(reply, outputs, at * self._tiles)) for at, run in enumerate(runs)]
        ends = [result for result in results if not isinstance(result, LayerCall)]
        observed = self._problem.observed
        has_shapes = all(np.shape(end[name]) == observed[name].shape for end in ends for name in observed)
        if len(ends) < len(runs) or not has_shapes:
            raise _StrayedError
        return [{name: np.asarray(end[name], np.float64).ravel() for name in observed} for end in ends]

    def _answers(self, declared: LayerCall, feeds: list[Feed], rows: Array) -> Tensors:
        node, layer, feed = declared
        steps, of_rows = self._window.steps or feed.steps, feed.rows(self._window.rows)
        lengths = None if of_rows.lengths is None else np.minimum(of_rows.lengths, steps)
        in_window = Feed(of_rows.X[:steps], lengths, of_rows.initial_h, of_rows.initial_c)
        tiled = []
        for role, usual in zip(("X", "initial_h", "initial_c"), Fed.of(layer, [in_window]), strict=True):
            tensors = [getattr(fed, role) for fed in feeds]
            tiled.append(self._fed_in_tiles((node, role), tensors, usual)[: len(rows)])
        answers: Tensors = {}
        for members, outputs in self._batches.run(LayerCall(node, layer, in_window), Fed(*tiled), rows):
            for name, tensor in outputs.items():
                answers.setdefault(name, np.empty((len(rows), *tensor.shape[1:]), tensor.dtype))[members] = tensor
        return answers

    def _fed_in_tiles(self, key: tuple[str, str], tensors: list[Array | None], usual: Array) -> Array:
        """Return each hypothesis's part of what the runs feed a call, or `usual` where that does not depend on them."""
        given = [tensor for tensor in tensors if tensor is not None]
        if not given:
            return usual
        first = self._base.setdefault((*key, "whole"), given[0])
        if key not in self._base:
            self._base[key] = self._in_tiles(key[1], first)
        if all(tensor is first for tensor in given):
            return usual
        tiled = _levelled(np.array([self._in_tiles(key[1], tensor) for tensor in given]), self._base[key])
        return tiled.reshape(-1, *tiled.shape[2:])

    def _in_tiles(self, role: str, tensor: Array) -> Array:
        if role != "X" or self._window.steps is None:
            return np.asarray(tensor[:, self._rows].swapaxes(0, 1))
        return np.asarray(tensor[self._times[:, :, None], self._rows[:, None]])

    def _reply(self, declared: Tensors, answers: Tensors, start: int) -> Tensors:
        """Return the declared reply, with the answers from `start` on in its tiles."""
        in_tiles = {name: tensor[start : start + self._tiles] for name, tensor in answers.items()}
        times, rows = self._times[: len(in_tiles["Y"])], self._rows[: len(in_tiles["Y"])]
        if self._window.steps is not None:
            Y = declared["Y"].copy()
            Y[times[:, :, None], :, rows[:, None]] = in_tiles["Y"].swapaxes(2, 3)
            return declared | {"Y": Y}
        reply = {name: tensor.copy() for name, tensor in declared.items()}
        for name, tensor in reply.items():
            tensor[..., rows, :] = np.moveaxis(in_tiles[name], 0, -3)
        return reply


def _tiles(window: Window, feed: Feed) -> tuple[Array, Array]:
    """Return the steps and the rows of each tile. The first is the window itself."""
    steps = window.steps or feed.steps
    times = np.arange(feed.steps // steps * steps).reshape(-1, steps)
    order = np.concatenate([window.rows, np.setdiff1d(np.arange(feed.batch), window.rows)])
    rows = order[: feed.batch // len(window.rows) * len(window.rows)].reshape(-1, len(window.rows))
    most = _MOST_TILES if window.is_tiled else 1
    return np.tile(times, (len(rows), 1))[:most], np.repeat(rows, len(times), axis=0)[:most]


def _repeated(window: Window, feed: Feed, tensor: Array) -> Array:
    """Return an input with the window in every tile.

    The first axis as long as the steps is taken for them, and so for the rows.
    """
    shape = list(tensor.shape)
    if window.steps is not None and feed.steps in shape:
        axis = shape.index(feed.steps)
        tensor, shape[axis] = tensor.take(np.arange(feed.steps) % window.steps, axis), 0
    if feed.batch in shape:
        tensor = tensor.take(np.full(feed.batch, window.rows[0]), shape.index(feed.batch))
    return tensor


def _levelled(tiles: Array, base: Array) -> Array:
    """Return the tiles without what the program adds to each, and with what it adds to the first."""
    with np.errstate(invalid="ignore"):
        return np.asarray(tiles - (base - base[0]))


def _advance(run: Run, reply: Tensors | None) -> LayerCall | Tensors:
    try:
        return next(run) if reply is None else run.send(reply)
    except StopIteration as end:
        outputs: Tensors = end.value
        return outputs


def _is_like(call: LayerCall, declared: LayerCall) -> bool:
    return call.node == declared.node and call.feed.X.shape == declared.feed.X.shape
