"""How near each of many chains comes to the outputs, at little more than the cost of running one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from conformance.attribution.weighing import support
from conformance.causes import changes_across, conventions_for
from conformance.diagnosis.weights.fitting import FittedChain
from conformance.frameworks.chains.chain import Links
from conformance.frameworks.chains.links import Recurrent, SkipStart
from conformance.reference.convention import AS_DECLARED, Conventions
from conformance.reference.forward import run
from conformance.reference.layer import Array, Tensors
from conformance.reference.program import LayerCall, drive

_NEAR = 0.02  # of the range of an output: more than half precision or three printed digits account for
_CLEARLY_NEARER = 0.5  # of the likeliest reading's distance, for an unusual order of axes to be judged at all
_EXPLAINED = 0.05  # of the least distance without a fault, which the right chain and fault have to get below
_MOST_KEPT_BYTES = 2**27
_MOST_UNDER_A_FAULT = 200  # of the likeliest chains, that are run again with each common fault
# Work is counted in multiplications, of which one core makes about 1e10 in a second.
_MOST_WORK = 3e10
_RUN_WORK = 3e6  # for Python's part in running one chain and comparing it
_STEP_WORK = 3e5  # for Python's part in one step of a recurrent layer
_VALUE_WORK = 200  # for one value of a recurrent layer's Y, which a head reduces or puts through a function


class SharedRuns:
    """Runs chains on one set of inputs. A recurrent layer is computed once for all the chains that begin alike."""

    def __init__(self, conventions: Mapping[str, Conventions] | None = None, work: float = 0.0) -> None:
        """`conventions` has those of the layers that are not computed as declared. `work` was done before."""
        self._conventions, self.work = conventions or {}, work
        self._replies: dict[tuple[bool, int, Links], Tensors] = {}

    @property
    def is_spent(self) -> bool:
        return self.work > _MOST_WORK

    def outputs(self, fit: FittedChain) -> Tensors:
        links = tuple(link for link in fit.links if not isinstance(link, SkipStart))
        places = {link.name: at for at, link in enumerate(links) if isinstance(link, Recurrent)}
        steps, batch, _ = fit.chain.X.shape

        def reply(call: LayerCall) -> Tensors:
            key = fit.batch_first, steps, links[: places[call.node] + 1]
            if key not in self._replies:
                self._make_room()
                self._replies[key] = run(call.layer, call.feed, self._conventions.get(call.node, AS_DECLARED))
                self.work += steps * (batch * key[2][-1].weight_count + _STEP_WORK * call.layer.directions)
            self.work += _VALUE_WORK * self._replies[key]["Y"].size / len(places)
            return self._replies[key]

        other_weights = sum(link.weight_count for link in links if not isinstance(link, Recurrent))
        self.work += _RUN_WORK + steps * batch * other_weights
        with np.errstate(all="ignore"):
            return drive(fit.chain(), reply)

    def _make_room(self) -> None:
        while sum(reply["Y"].nbytes for reply in self._replies.values()) > _MOST_KEPT_BYTES:
            del self._replies[next(iter(self._replies))]


@dataclass(frozen=True, eq=False)
class CandidateChain:
    """A chain that the shapes allow, and how it compares with the beginning of the outputs as it stands."""

    fit: FittedChain
    runs: SharedRuns

    @cached_property
    def distance(self) -> float:
        """The rms error of Y, or else of the first output, under its nearest reading."""
        return min(map(_rms, next(iter(self._differences().values()))))

    @cached_property
    def is_near(self) -> bool:
        """Whether it is worth a full comparison, which tries every coarser arithmetic before it gives up."""
        for name, differences in self._differences().items():
            observed = np.asarray(self.fit.observed.arrays[name], np.float64)
            error = min(np.abs(difference).max(initial=0) for difference in differences)
            if observed.size and error > _NEAR * (np.ptp(observed) or np.abs(observed).max()):
                return False
        return True

    @cached_property
    def to_judge(self) -> FittedChain:
        """The fit without those unusual readings of Y that the values give no reason for."""
        ways = self.fit.ways.get("Y", [])
        if not any(way.is_channels_first for way in ways[1:]):
            return self.fit
        usual, *distances = map(_rms, self._differences()["Y"])
        kept = [
            way
            for way, distance in zip(ways[1:], distances, strict=True)
            if not way.is_channels_first or distance < _CLEARLY_NEARER * usual
        ]
        return replace(self.fit, ways=self.fit.ways | {"Y": [ways[0], *kept]})

    def _differences(self) -> dict[str, list[Array]]:
        """Return each output's difference under each of its readings."""
        fit = self.fit.beginning
        outputs = self.runs.outputs(fit)
        with np.errstate(all="ignore"):
            return {
                name: [way.arrange(fit.observed.arrays[name]).astype(np.float64) - outputs[name] for way in ways]
                for name, ways in fit.ways.items()
            }


def could_fit_by_luck(fit: FittedChain, candidates: Sequence[CandidateChain], tolerance: float) -> bool:
    """Return whether faulty outputs could well have come as near to some chain as these do to the one that fits.

    The nearest chain that does not fit shows how densely they lie. One that fits too is only another name for it.
    """
    values = np.unique(fit.observed.arrays[next(iter(fit.ways))]).size
    if values >= support.MANY_VALUES:
        return False
    chosen = CandidateChain(fit, candidates[0].runs)
    others = [candidate.distance for candidate in candidates if candidate.distance > max(tolerance, chosen.distance)]
    if not others or not chosen.distance:
        return False
    return bool(values * np.log(min(others) / chosen.distance) < support.evidence_threshold(choices=2))


def near_with_a_common_fault(candidates: Sequence[CandidateChain]) -> CandidateChain | None:
    """Return a chain that comes near the outputs if all its recurrent layers have one of the commonest faults.

    A fault can hide the right chain far down the ranking, and running each is far cheaper than searching each.
    """
    calls: list[LayerCall] = []

    def record(call: LayerCall) -> Tensors:
        calls.append(call)
        return run(call.layer, call.feed)

    drive(candidates[0].fit.beginning.chain(), record)
    runs, least = SharedRuns(), min(candidate.distance for candidate in candidates)
    for change in changes_across(calls):
        if len(change.nodes) < len(calls) or change.kind == "axes":  # those may give outputs of other shapes
            continue
        runs = SharedRuns(conventions_for([change]), runs.work)
        distances = {}
        for candidate in candidates[:_MOST_UNDER_A_FAULT]:
            if runs.is_spent:
                return None
            distances[candidate] = CandidateChain(candidate.fit, runs).distance
        nearest = min(distances, key=distances.__getitem__)
        if distances[nearest] < _EXPLAINED * least:
            return nearest
    return None


def _rms(difference: Array) -> float:
    with np.errstate(all="ignore"):
        mean_square = float(np.square(difference).sum()) / max(difference.size, 1)
    return float(np.sqrt(mean_square)) if np.isfinite(mean_square) else np.inf
