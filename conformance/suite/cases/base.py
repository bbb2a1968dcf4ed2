"""What the runner, the golden store and the reports know about a case.

`Case` is all that a run needs. `optional` has what a case may offer besides, and `seeded` the cases of a catalogue.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from conformance.attribution.decide import decide
from conformance.attribution.evidence import Evidence
from conformance.attribution.observation import Observation
from conformance.attribution.verdicts import Diagnosis, Divergence
from conformance.errors import RefusedError
from conformance.execution.observing import observe
from conformance.execution.pipeline import Model, Pipeline
from conformance.execution.sessions import Sessions
from conformance.reference.comparison import Comparison, Expected
from conformance.reference.layer import Layer, Tensors
from conformance.reference.tolerance import Precision, Tolerances, magnitude
from conformance.runtimes.base import Target

Feature = str | int | float | bool | list[str]
SecondOpinion = tuple[str, Tensors, Precision]  # an implementation's name, its outputs, and how closely they must agree


@dataclass(frozen=True)
class Golden:
    given: Tensors  # weights and inputs, each exact in the case's dtype
    expected: Tensors  # float64
    gains: dict[str, float]  # each output's conditioning; infinite where it is measured only when needed
    element_gains: Tensors = field(default_factory=dict)  # where a run cannot afford to measure them

    @classmethod
    def unmeasured(cls, given: Tensors, expected: Tensors) -> "Golden":
        return cls(given, expected, dict.fromkeys(expected, np.inf))

    def tolerance(self, name: str, precision: Precision) -> float:
        return precision.tolerance(self.gains[name], magnitude(self.expected[name]))


class Traits(NamedTuple):
    """What a run has to know of a case to plan its checks, before anything is loaded."""

    dtype: str
    exports: tuple[str | None, ...]  # that can express it; None stands for native torch
    model_count: int = 1
    needs: tuple[str, ...] = ()  # the fields of `Capabilities` that a runtime has to promise for it to be fair
    is_quick: bool = False  # --quick runs it
    is_dynamic: bool = False  # its models are exported with dynamic sizes
    isolates_symbolic_sizes: bool = False  # and it is there to show just that
    has_jumps: bool = False  # rounding can move a value across one, so a precision below its own is unfair to it
    tests_runtime_only: bool = False  # a framework's exporter would write the same graph as for a plainer case
    model: str = ""  # its name, if it is a model of a project

    @property
    def suits_tf32(self) -> bool:
        return self.dtype == "float32" and not self.has_jumps


class Case(ABC):
    """Some `models`, the `calls` to make of those, and the `golden` that their answers are held against.

    A case is sent to workers and is a key of caches, so it has to be small, picklable and hashable. Its methods import
    torch and onnx only when they are called: listing and planning need neither.
    """

    @property
    @abstractmethod
    def id(self) -> str:
        """Its name in reports, for `-k`, and in the golden store."""

    @property
    @abstractmethod
    def digest(self) -> str:
        """A hash of everything that bears on its golden. A golden that was stored with another is stale."""

    @property
    @abstractmethod
    def features(self) -> dict[str, Feature]:
        """What known deviations can be triggered by, and findings are sorted by."""

    @property
    @abstractmethod
    def traits(self) -> Traits: ...

    @property
    def files(self) -> dict[str, str]:
        """The hash of each of the user's files that its golden is made from."""
        return {}

    @property
    def exported_as(self) -> "Case":
        """The case whose exports it shares."""
        return self

    @abstractmethod
    def golden(self) -> Golden:
        """Compute what is stored for it, or raise `InputError`."""

    def completed(self, stored: Golden) -> Golden:
        """Return a stored golden with all that a run needs besides."""
        return stored

    @abstractmethod
    def tolerances(self, golden: Golden, values: Tensors) -> Tolerances:
        """Return the tolerances of these outputs of the golden."""

    @abstractmethod
    def models(self, golden: Golden) -> Mapping[str, Model]:
        """Return its models by the names that `calls` loads them by. Most cases have one, whose name is empty."""

    @abstractmethod
    def calls(self, golden: Golden, sessions: Sessions) -> Tensors:
        """Make its calls of a runtime, and return the answers under the names that the golden has."""

    @abstractmethod
    def second_opinions(self, golden: Golden) -> Iterator[SecondOpinion]:
        """Yield the outputs by independent means, best first. One has to agree before the golden is stored."""

    def vet(self, golden: Golden) -> None:  # noqa: B027
        """Raise `InputError` if a right runtime could fail this case, or a wrong one pass it."""

    def compared(self, golden: Golden, export: str | None) -> list[str]:
        """Return the outputs that `calls` has to give through this export."""
        return list(golden.expected)

    def cost(self, export: str | None) -> float:
        """Return roughly the seconds for one check, by which work is shared out."""
        return 0.01

    def diagnose(self, mismatch: "Mismatch") -> Diagnosis:
        """Look for the cause of a mismatch. All outputs are present, though not always in the right shape."""
        return mismatch.unexplained()


@dataclass(frozen=True)
class Mismatch:
    """What a case gave beside what it should have, and the means to ask the runtime more."""

    golden: Golden
    export: str | None
    precision: Precision
    observed: Tensors
    expected: Expected
    comparison: Comparison
    ask_again: Callable[[Case], "Mismatch | None"]  # with another case; None if the runtime cannot run it
    replay: Callable[[Case, Golden], "Mismatch | None"]  # in a fresh session of the same models, with other inputs
    afresh: Callable[[], "Mismatch | None"]  # the same calls, each in a session of its own
    as_stored: Callable[[Layer], Layer] | None = None  # gives a layer the gate order in which a kernel is handed it

    @property
    def wrong(self) -> list[str]:
        return self.comparison.wrong

    def locate(self, names: Sequence[str] = ()) -> Divergence | None:
        """Return where these outputs, or any, first go wrong."""
        from conformance.attribution.describing.locate import first_divergence

        if self.comparison.malformed:
            return Divergence(*self.comparison.malformed)
        observed = {name: self.observed[name] for name in names or self.wrong}
        return first_divergence(observed, self.expected.values, self.expected.limits)

    def evidence(self, place: Divergence | None = None) -> Evidence:
        """Return what the comparison alone shows, at a place that the case knows better if it gives one."""
        return Evidence(place=place or self.locate(), error=self.comparison.error, tolerance=self.comparison.tolerance)

    def unexplained(self, place: Divergence | None = None) -> Diagnosis:
        return decide(self.evidence(place))


def outputs_on(case: Case, runtime: str, export: str | None, golden: Golden) -> Tensors:
    """Run a case in this process, for a second opinion. Raises `RefusedError`."""
    seen = observe(Pipeline(Target(runtime), export), case.models(golden), partial(case.calls, golden))
    if not isinstance(seen, Observation):
        raise RefusedError(seen.message)
    return seen.outputs
