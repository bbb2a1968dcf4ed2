"""Planting every registered cause, to see that the catalogue catches it and that it is named."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

from conformance.attribution.observation import Observation
from conformance.attribution.problem import Problem
from conformance.causes import Change, Situation, changes_across, conventions_for, edits_for
from conformance.errors import InputError
from conformance.execution.pool import Crash, Pool, WorkerGroup
from conformance.networks.network import numpy_dtype
from conformance.reference.comparison import largest_error
from conformance.reference.layer import Tensors
from conformance.reference.program import evaluate
from conformance.reference.tolerance import PRECISIONS
from conformance.runtimes.base import Target
from conformance.suite.cases.autograd import GRADIENT
from conformance.suite.cases.base import Case, Golden, Mismatch
from conformance.suite.cases.gradient import GradientCase
from conformance.suite.cases.layer import LayerCase
from conformance.suite.cases.layer_diagnosis import problems_of
from conformance.suite.cases.operators.base import OperatorCase
from conformance.suite.cases.prefixes import prefixed
from conformance.suite.cases.recurrent import RecurrentCase
from conformance.suite.catalogue.loading import expand, load_catalogue
from conformance.suite.catalogue.locations import Locations
from conformance.suite.check import Check
from conformance.suite.goldens import golden_store
from conformance.suite.goldens.for_runs import golden_of

# Between them these offer every change. They are apart from the catalogue, so that a gap in it shows as a miss.
_SPECIMENS: dict[str, Any] = {
    "cell": ["rnn", "gru-before", "gru-after", "lstm"],
    "with": [
        {"direction": "bidirectional", "lengths": "empty", "clip": 0.8},
        {
            "direction": "bidirectional",
            "activations": "HardSigmoid(0.3,0.4),LeakyRelu(0.2)/Sigmoid,Elu",
            "cell": "gru-after",
        },
        {"direction": "bidirectional", "peepholes": True, "coupled": True, "cell": "lstm"},
        {"direction": "reverse", "lengths": "ragged"},
        {"input_size": 5, "steps": 4},
        {"layers": 2, "input_size": 5},
        {"layout": 1, "initial": "none"},
    ],
}
_OTHER_SPECIMENS: list[dict[str, Any]] = [
    {"family": "stream"},
    {"family": "step", "packed": [False, True]},
    {"family": "mask"},
    {"family": "shard"},
    {"family": "gradient", "cell": ["gru-after", "lstm"], "direction": "bidirectional"},
    {"family": "linear-attention", "steps": 260, "queries_per_key": 2, "query_scale": 0.3},
    {"family": "linear-attention", "decay": "key", "value_size": 4},
    {"family": "linear-attention", "node": "deltanet", "fused": "softplus"},
    {"family": "causal-conv", "node": "opset29", "steps": 260, "dilation": 2, "silu": [False, True]},
]
_LARGEST_SIZE = 64  # of a case that is tried: the larger ones are there for faults that no convention describes
_MOST_VALUES = 50_000  # the same, for the other operators
_FAULTS_PER_JOB = 150
_MOST_TRIES = 6  # cases that catch a fault but cannot name it
HostCase = RecurrentCase | OperatorCase
NamingOutcome = Literal["named", "ambiguous", "unnamed", "misnamed", "missed"]


class PlantedOutcome(NamedTuple):
    cell: str
    fault: str
    outcome: NamingOutcome
    case: str | None = None  # that caught it
    named: str = ""

    def __str__(self) -> str:
        line = f"{self.outcome:9} {self.cell} {self.fault}"
        if self.named not in ("", self.fault):
            line += f" as {self.named}"
        return f"{line}, caught by the case {self.case}" if self.case else line


class _Host:
    """A case in which the reference stands for a runtime, with the faults that are planted in it."""

    def __init__(self, case: HostCase, golden: Golden) -> None:
        self.case, self.golden = case, golden

    @cached_property
    def _problems(self) -> dict[str, Problem]:
        case, golden, precision = self.case, self.golden, PRECISIONS[self.case.dtype]
        if isinstance(case, LayerCase):
            return problems_of(case, golden.given, golden.expected, precision)
        if isinstance(case, GradientCase):
            gradients = {name: tensor for name, tensor in golden.expected.items() if name.startswith(GRADIENT)}
            return {"": Problem(case.backward_program(golden), gradients, precision)}
        return {"": Problem(lambda: case.program(golden.given), golden.expected, precision)}

    @cached_property
    def offered(self) -> dict[str, dict[str, Change]]:
        """The changes by call and name. Where one can befall several layers, that which befalls them all counts."""
        offered = {}
        for call, problem in self._problems.items():
            right = problem.observed
            situation = Situation(problem.program, problem.calls, right, right, list(right), problem.layout)
            edits = edits_for(replace(situation, parts=problem.parts))
            changes = [*reversed(edits), *changes_across(problem.calls)]
            offered[call] = {change.name: change for change in changes}
        return offered

    def outputs_with(self, faults: Sequence[str]) -> Tensors:
        outputs = dict(self.golden.expected)
        for call, problem in self._problems.items():
            changes = [self.offered[call][fault] for fault in faults if fault in self.offered[call]]
            found = evaluate(problem.edited(changes).program, conventions_for(changes))
            answer = {name: found[name] for name in problem.observed}
            if isinstance(self.case, LayerCase):
                answer = self.case.network(self.golden.given).in_layout(answer)
            outputs |= prefixed(call, answer)
        return outputs

    @cached_property
    def check(self) -> Check:
        return Check(self.case, self.golden, Target("selftest"), "node")

    def mismatch(self, fault: str) -> Mismatch:
        def ask_again(probe: Case) -> Mismatch:
            assert isinstance(probe, RecurrentCase)
            return _Host(probe, probe.golden()).mismatch(fault)

        dtype = numpy_dtype(self.case.dtype)
        rounded = {name: tensor.astype(dtype) for name, tensor in self.outputs_with([fault]).items()}
        mismatch = self.check.compare(Observation(rounded))
        return replace(mismatch, ask_again=ask_again, replay=lambda *_: None, afresh=lambda: None)

    def is_same_function(self, fault: str, named: Sequence[str]) -> bool:
        """Return whether the named changes and the fault still agree on fresh data with the case's features."""
        fresh = self.case.probe() if isinstance(self.case, LayerCase) else replace(self.case, seed=self.case.seed + 1)
        host = _Host(fresh, fresh.golden())
        return not _differ(host.outputs_with([fault]), host.outputs_with(named))


@dataclass(frozen=True)
class _Planting:
    """Some faults of one cell, against the catalogue's cases for it."""

    faults: tuple[str, ...]
    cases: tuple[HostCase, ...]
    golden: Path
    cell: str
    group = WorkerGroup("selftest", 0.3, (__name__,))
    cost = 5.0

    def __call__(self) -> list[PlantedOutcome]:
        hosts: dict[str, _Host] = {}

        def offering(fault: str) -> Iterator[_Host]:
            for case in self.cases:
                if case.id not in hosts:
                    path = self.golden / golden_store.file_name(case.id)
                    hosts[case.id] = _Host(case, golden_of(case, path, later_calls=False))
                if fault in hosts[case.id].offered[""]:
                    yield hosts[case.id]

        return [self._tried(fault, offering(fault)) for fault in self.faults]

    def _tried(self, fault: str, hosts: Iterator[_Host]) -> PlantedOutcome:
        best, tries = PlantedOutcome(self.cell, fault, "missed"), 0
        for host in hosts:
            mismatch = host.mismatch(fault)
            if mismatch.comparison.passes:
                continue
            diagnosis = host.check.diagnose(mismatch)
            sets = [[cause.change for cause in causes] for causes in diagnosis.alternatives or [diagnosis.causes]]
            outcome = _outcome(host, fault, sets) if diagnosis.is_named else "unnamed"
            if best.outcome != "ambiguous" or outcome != "unnamed":
                best = PlantedOutcome(self.cell, fault, outcome, host.case.id, " + ".join(dict.fromkeys(sets[0])))
            tries += 1
            if outcome in ("named", "misnamed") or tries == _MOST_TRIES:
                break
        return best


def _outcome(host: _Host, fault: str, sets: list[list[str]]) -> NamingOutcome:
    if not any(set(names) == {fault} or host.is_same_function(fault, names) for names in sets):
        return "misnamed"
    return "named" if len(sets) == 1 else "ambiguous"


def faults_to_plant() -> dict[tuple[str, str], list[str]]:
    """Return the faults of each family and cell.

    A change that matters only beside another one is no fault by itself.
    """
    faults: dict[tuple[str, str], list[str]] = {}
    for case in (case for group in (_SPECIMENS, *_OTHER_SPECIMENS) for case in expand(group)):
        assert isinstance(case, HostCase)
        host, listed = _Host(case, case.golden()), faults.setdefault(_kind_of(case), [])
        is_forward = isinstance(case, LayerCase | OperatorCase)
        for name, change in host.offered[""].items():
            if name in listed or change.beside:
                continue
            # The other families are there for the faults that the forward family cannot have.
            if not is_forward and (not change.effect or name in faults["forward", _kind_of(case)[1]]):
                continue
            if _differ(host.outputs_with([name]), host.golden.expected):
                listed.append(name)
    return faults


def _kind_of(case: HostCase) -> tuple[str, str]:
    """Return its family and its cell."""
    return case.family, str(case.features.get("cell", case.family))


def _differ(first: Tensors, second: Tensors) -> bool:
    return any(largest_error(first[name], tensor) > 1e-9 for name, tensor in second.items())


def _is_small(case: HostCase) -> bool:
    if isinstance(case, OperatorCase):
        return case.values <= _MOST_VALUES
    if case.traits.tests_runtime_only or (isinstance(case, LayerCase) and case.is_large):
        return False
    return max(case.steps, case.batch, case.input_size, case.hidden_size) <= _LARGEST_SIZE


def _shows_least(case: HostCase) -> tuple[bool, ...]:
    if isinstance(case, OperatorCase):
        return case.dtype != "float32", case.is_large
    sizes = (case.hidden_size < 3, case.hidden_size > 8)
    return case.dtype != "float32", bool(case.layout), case.outputs != "all", *sizes, case.is_dynamic


def selftest(
    locations: Locations, pattern: str = "", jobs: int | None = None, progress: Callable[[int, int], None] | None = None
) -> list[PlantedOutcome]:
    """Plant each fault that has `pattern` in its name, and return what became of it."""
    cases = [case for case in load_catalogue(locations.models) if isinstance(case, HostCase) and _is_small(case)]
    golden_store.verify(cases, locations)
    cases.sort(key=_shows_least)
    plantings = []
    for (family, cell), names in faults_to_plant().items():
        chosen = [name for name in names if pattern in name]
        cell_cases = tuple(case for case in cases if _kind_of(case) == (family, cell))
        parts = -(-len(chosen) // _FAULTS_PER_JOB)
        for at in range(parts):
            plantings.append(_Planting(tuple(chosen[at::parts]), cell_cases, locations.golden.absolute(), cell))
    if not plantings:
        raise InputError(f"no fault has {pattern!r} in its name")
    outcomes: list[PlantedOutcome] = []
    with Pool(jobs, 3600) as pool:
        for _, outcome in pool.run(plantings):
            if isinstance(outcome, Crash):
                raise InputError(f"the self-test could not finish: {outcome.message}")
            outcomes += outcome
            if progress:
                progress(len(outcomes), sum(len(planting.faults) for planting in plantings))
    return sorted(outcomes, key=lambda outcome: outcome[:2])
