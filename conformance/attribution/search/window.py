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

from conformance.attribution import tuning
from conformance.attribution.search.batches import Batches
from conformance.attribution.search.hypotheses import Space
from conformance.attribution.search.placements import by_row, by_step_and_row
from conformance.attribution.search.replay import Replay, spread
from conformance.attribution.search.scores import Screen
from conformance.attribution.trial import Trial
from conformance.causes import Change
from conformance.errors import ConformanceError
from conformance.reference.forward import Fed
from conformance.reference.layer import Array, Feed, Tensors
from conformance.reference.program import LayerCall, Run, WithInputs

# Settings under which the first steps of a row still follow from that row's first inputs alone.
_LOCAL_PARTS = {"storage", "gates", "bias", "equations", "functions"}
_LOCAL_FIELDS = {
    "stepping": {"restart_every", "restart_once", "restart_from_zero", "restarted", "final", "final_of", "zero_steps"},
    "inputs": {
        "frames_late", "first_frame_copied",
        "h_ignored", "c_ignored", "states_swapped", "state_source", "misread", "leaked",
    },
    "outputs": {"y_holds", "y_directions_swapped", "state_directions_swapped", "merge", "states_swapped", "miswritten"},
    "call": {"skipped"},
}  # fmt: skip


class Cut(NamedTuple):
    steps: int | None  # None for all, and then the final states are known too
    rows: Array
    is_tiled: bool
    repeats_inputs: bool = False


class Check(NamedTuple):
    """A hypothesis, and what the plain reference makes of it."""

    row: Array
    trial: Trial


class _StrayedError(ConformanceError):
    """The program made other calls than it does as declared."""


class Window(Screen):
    """Of a program that calls each node once. A change that reaches beyond the window is replayed in full."""

    def __init__(self, batches: Batches, cut: Cut, replies: Sequence[Tensors]) -> None:
        """`replies` are those of the calls as declared."""
        self._batches, self._problem, self._cut, self._replies = batches, batches.problem, cut, replies
        calls = self._problem.calls
        self._times, self._rows = _tiles(cut, calls[0].feed)
        self._tiles, self._program = len(self._rows), self._problem.program
        if cut.repeats_inputs and isinstance(self._program, WithInputs):
            self._program = self._program.with_inputs(partial(_repeated, cut, calls[0].feed))
        self._base: dict[tuple[object, ...], Array] = {}
        self._reaches_out = np.zeros(0, dtype=bool)
        self._picks: dict[str, Array] = {}  # flat indices as [tile, value]
        self.placements: dict[str, Array] = {}
        self.cost = tuning.BOOKKEEPING + (self._problem.overhead + tuning.TILING_OVERHEAD * len(calls)) / self._tiles
        for _, layer, feed in calls:
            self.cost += batches.member_cost(layer, (cut.steps or feed.steps) * len(cut.rows))
            self.setup += batches.setup_cost(layer, cut.steps or feed.steps)

    def find_outputs(self, declared: Trial, checks: Sequence[Check]) -> bool:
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
            limit = min(self._problem.precision.cap, tuning.WINDOW_CAP) * tuning.WINDOW_AGREEMENT
            limit *= max(declared.scales[name], *(check.trial.scales[name] for check in checks))
            for placement in self._guesses(seen.shape):
                picks = self._picked(placement)
                shown = np.array([_levelled(pack[name][picks], base[name][picks]) for pack in packs])
                moved = np.abs(truths[:, picks[0]] - declared.outputs[name].ravel()[picks[0]]).max()
                if np.abs(shown - truths[:, picks[0]][turns]).max() <= limit < tuning.WINDOW_AGREEMENT * moved:
                    self.placements[name], self._picks[name], self._base[name,] = placement, picks, base[name][picks]
                    break
        if self._picks:
            self._full = Replay(self._batches, {name: picks[0] for name, picks in self._picks.items()})
        return bool(self._picks)

    def _guesses(self, shape: tuple[int, ...]) -> list[Array]:
        feed = self._problem.calls[-1].feed
        guess = by_row if self._cut.steps is None else by_step_and_row
        return list(guess(shape, feed.steps, feed.batch))

    def _picked(self, placement: Array) -> Array:
        times = 0 if self._cut.steps is None else self._times[:, :, None]
        picks = placement[times, self._rows[:, None]].reshape(self._tiles, -1)
        return np.asarray(picks[:, spread(picks.shape[1], tuning.WINDOW_MOST_VALUES)])

    def costs(self, rows: Array) -> Array:
        return np.where(self._need_all(rows), self._full.cost, self.cost)

    def setup_for(self, rows: Array) -> float:
        need_all = self._need_all(rows)
        return self.setup * self._batches.loops(rows[~need_all]) + self._full.setup_for(rows[need_all])

    def compare(self, rows: Array) -> tuple[Array, Array]:
        full, need_all = self._full, self._need_all(rows)
        residuals = np.empty((len(rows), len(full.seen)))
        if not need_all.all():
            try:
                residuals[~need_all] = full.residuals(self._computed(rows[~need_all]))
            except (ConformanceError, ValueError):
                need_all[:] = True
        if need_all.any():
            residuals[need_all] = full.compare(rows[need_all])[0]
        return residuals, full.seen

    def _need_all(self, rows: Array) -> Array:
        space: Space = self._batches.space
        fresh = [not self._is_local(change) for change in space.changes[len(self._reaches_out) :]]
        self._reaches_out = np.concatenate([self._reaches_out, np.array(fresh, dtype=bool)])
        return np.asarray(self._reaches_out[rows].any(axis=1))

    def _is_local(self, change: Change) -> bool:
        for part, field, _ in change.settings:
            is_within_the_row = part == "stepping" or field in ("leaks_state", "padding_value")
            is_local = part in _LOCAL_PARTS or field in _LOCAL_FIELDS.get(part, ())
            if not is_local and not (is_within_the_row and self._cut.steps is None):
                return False
        return True

    def _computed(self, rows: Array) -> Tensors:
        packs, computed = self._outputs(rows), {}
        for name, picks in self._picks.items():
            values = _levelled(np.array([pack[name][picks] for pack in packs]), self._base[name,])
            computed[name] = values.reshape(-1, picks.shape[1])[: len(rows)]
        return computed

    def _outputs(self, rows: Array) -> list[Tensors]:
        """Of each run, flattened."""
        runs = [self._program() for _ in range(0, len(rows), self._tiles)]
        results = [_advance(run, None) for run in runs]
        for declared, reply in zip(self._problem.calls, self._replies, strict=True):
            feeds = [each.feed for each in results if isinstance(each, LayerCall) and _is_like(each, declared)]
            if len(feeds) < len(runs):
                raise _StrayedError
            outputs = self._answers(declared, feeds, rows)
            results = [_advance(run, self._reply(reply, outputs, at * self._tiles)) for at, run in enumerate(runs)]
        ends = [each for each in results if not isinstance(each, LayerCall)]
        observed = self._problem.observed
        if len(ends) < len(runs) or any(
            np.shape(end[name]) != observed[name].shape for end in ends for name in observed
        ):
            raise _StrayedError
        return [{name: np.asarray(end[name], np.float64).ravel() for name in observed} for end in ends]

    def _answers(self, declared: LayerCall, feeds: list[Feed], rows: Array) -> Tensors:
        node, layer, feed = declared
        steps, own = self._cut.steps or feed.steps, feed.rows(self._cut.rows)
        lengths = None if own.lengths is None else np.minimum(own.lengths, steps)
        own = Feed(own.X[:steps], lengths, own.initial_h, own.initial_c)
        X, h, c = (
            self._fed_in_tiles((node, role), [getattr(each, role) for each in feeds], usual)[: len(rows)]
            for role, usual in zip(("X", "initial_h", "initial_c"), Fed.of(layer, [own]), strict=True)
        )
        answers: Tensors = {}
        for members, outputs in self._batches.run(LayerCall(node, layer, own), Fed(X, h, c), rows):
            for name, tensor in outputs.items():
                answers.setdefault(name, np.empty((len(rows), *tensor.shape[1:]), tensor.dtype))[members] = tensor
        return answers

    def _fed_in_tiles(self, key: tuple[str, str], tensors: list[Array | None], usual: Array) -> Array:
        """Each hypothesis's part of what the runs feed a call, or `usual` where that does not depend on them."""
        given = [each for each in tensors if each is not None]
        if not given:
            return usual
        first = self._base.setdefault((*key, "whole"), given[0])
        if key not in self._base:
            self._base[key] = self._in_tiles(key[1], first)
        if all(each is first for each in given):
            return usual
        tiled = _levelled(np.array([self._in_tiles(key[1], each) for each in given]), self._base[key])
        return tiled.reshape(-1, *tiled.shape[2:])

    def _in_tiles(self, role: str, tensor: Array) -> Array:
        if role != "X" or self._cut.steps is None:
            return np.asarray(tensor[:, self._rows].swapaxes(0, 1))
        return np.asarray(tensor[self._times[:, :, None], self._rows[:, None]])

    def _reply(self, declared: Tensors, answers: Tensors, start: int) -> Tensors:
        """The declared reply, with the answers from `start` on in its tiles."""
        own = {name: tensor[start : start + self._tiles] for name, tensor in answers.items()}
        times, rows = self._times[: len(own["Y"])], self._rows[: len(own["Y"])]
        if self._cut.steps is not None:
            Y = declared["Y"].copy()
            Y[times[:, :, None], :, rows[:, None]] = own["Y"].swapaxes(2, 3)
            return declared | {"Y": Y}
        reply = {name: tensor.copy() for name, tensor in declared.items()}
        for name, tensor in reply.items():
            tensor[..., rows, :] = np.moveaxis(own[name], 0, -3)
        return reply


def _tiles(cut: Cut, feed: Feed) -> tuple[Array, Array]:
    """The steps and the rows of each tile. The first is the window itself."""
    steps = cut.steps or feed.steps
    times = np.arange(feed.steps // steps * steps).reshape(-1, steps)
    order = np.concatenate([cut.rows, np.setdiff1d(np.arange(feed.batch), cut.rows)])
    rows = order[: feed.batch // len(cut.rows) * len(cut.rows)].reshape(-1, len(cut.rows))
    count = tuning.MOST_TILES if cut.is_tiled else 1
    return np.tile(times, (len(rows), 1))[:count], np.repeat(rows, len(times), axis=0)[:count]


def _repeated(cut: Cut, feed: Feed, tensor: Array) -> Array:
    """With the window in every tile. The first axis as long as the steps is taken for them, and so for the rows."""
    shape = list(tensor.shape)
    if cut.steps is not None and feed.steps in shape:
        axis = shape.index(feed.steps)
        tensor, shape[axis] = tensor.take(np.arange(feed.steps) % cut.steps, axis), 0
    if feed.batch in shape:
        tensor = tensor.take(np.full(feed.batch, cut.rows[0]), shape.index(feed.batch))
    return tensor


def _levelled(tiles: Array, base: Array) -> Array:
    """Without what the program adds to each tile, and with what it adds to the first."""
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
