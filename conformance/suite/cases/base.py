"""What the runner, the golden store and the reports know about a case."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, Any, ClassVar, Literal, TypeVar

import numpy as np

from conformance.attribution.decide import decide
from conformance.attribution.evidence import Evidence
from conformance.attribution.observation import Observation
from conformance.attribution.verdicts import Diagnosis, Divergence
from conformance.errors import InputError, RefusedError
from conformance.execution.bench import Bench
from conformance.execution.observing import observe
from conformance.execution.pipeline import Pipeline
from conformance.networks.network import Network, Signature, numpy_dtype
from conformance.reference.arithmetic import EXACT, Arithmetic
from conformance.reference.comparison import Comparison, Expected
from conformance.reference.layer import Tensors
from conformance.reference.tolerance import PRECISIONS, Precision, Tolerances, magnitude, measure_gains
from conformance.runtimes.base import Target

if TYPE_CHECKING:
    import onnx
    import torch

Feature = str | int | float | bool | list[str]
Dtype = Literal["float32", "float16", "bfloat16", "float64"]
_DTYPE_WORDS = {"float32": "f32", "float16": "f16", "bfloat16": "bf16", "float64": "f64"}
LABELS = ("name", "dynamo", "all_exports", "isolates", "quick")  # keys that have no bearing on the golden
_FEW_VALUES = 16  # the largest gain among fewer says little about the next draw's, so more are drawn
_DRAWS, _DRAWS_FOR_FEW = 3, 24
T = TypeVar("T")


@dataclass(frozen=True)
class Golden:
    given: Tensors  # weights and inputs, each exact in the case's dtype
    expected: Tensors  # float64
    gains: dict[str, float]  # each output's conditioning; infinite where it is measured only when needed

    def tolerance(self, name: str, precision: Precision) -> float:
        return precision.tolerance(self.gains[name], magnitude(self.expected[name]))


@dataclass(frozen=True)
class Mismatch:
    """What a case gave, beside what it should have."""

    golden: Golden
    export: str | None
    precision: Precision
    observed: Tensors
    expected: Expected
    comparison: Comparison
    ask_again: Callable[["Case"], "Mismatch | None"]  # with another case; None if the runtime cannot run it
    replay: Callable[["Case", Golden], "Mismatch | None"]  # in a fresh session of the same models, with other inputs

    @property
    def wrong(self) -> list[str]:
        return self.comparison.wrong

    def locate(self, names: Sequence[str] = ()) -> Divergence | None:
        """Where these outputs, or any, first go wrong."""
        from conformance.attribution.describing.locate import first_divergence

        if self.comparison.malformed:
            return Divergence(*self.comparison.malformed)
        observed = {name: self.observed[name] for name in names or self.wrong}
        return first_divergence(observed, self.expected.values, self.expected.limits)

    def evidence(self) -> Evidence:
        """Return what the comparison alone shows."""
        return Evidence(place=self.locate(), error=self.comparison.error, tolerance=self.comparison.tolerance)

    def unexplained(self) -> Diagnosis:
        return decide(self.evidence())


@dataclass(frozen=True, kw_only=True)
class Case(ABC):
    """The fields are the keys of a catalogue entry. Only those that differ from their default enter the definition,
    so a new field leaves stored goldens valid. Methods import torch and onnx when called: listing needs neither.
    """

    family: ClassVar[str]
    name: str = ""  # replaces the id that is made from the definition
    dtype: Dtype = "float32"
    seed: int = 0
    dynamo: bool = False  # whether to spend the seconds that torch's dynamo exporter takes
    isolates: str = ""  # the one feature that this case adds to a plain cell, for the feature matrix
    quick: bool = False  # whether --quick runs it

    @classmethod
    def conflict(cls, keys: Mapping[str, Any]) -> str | None:
        """Why these keys cannot go together, if they cannot. Some may be absent, being undecided."""
        return None

    @classmethod
    @cache
    def defaults(cls) -> dict[str, Any]:
        return {field.name: field.default for field in fields(cls)}

    @cached_property
    def definition(self) -> dict[str, Any]:
        """Everything that bears on the golden."""
        keys = [key for key, default in self.defaults().items() if getattr(self, key) != default]
        return {"family": self.family} | {key: getattr(self, key) for key in keys if key not in LABELS}

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps(self.definition, sort_keys=True).encode()).hexdigest()[:16]

    @cached_property
    def id(self) -> str:
        words = [word for word in self.words() if word]
        if self.seed:
            words.append(f"seed{self.seed}")
        return self.name or "-".join([*words, _DTYPE_WORDS[self.dtype]])

    @property
    def features(self) -> dict[str, Feature]:
        """What known deviations can be triggered by, and findings are sorted by."""
        keys = [key for key in self.defaults() if key not in ("name", "seed", "dynamo", "all_exports", "quick")]
        return {"family": self.family} | {key: getattr(self, key) for key in keys}

    @abstractmethod
    def words(self) -> Iterator[str]:
        """The parts of the id. Two definitions must never share them all. Empty ones are left out."""

    # Making the golden.

    @abstractmethod
    def draw(self, random: np.random.RandomState) -> Tensors:
        """Weights and inputs. Use `uniform` and `randint`, which give the same bits on every machine."""

    @abstractmethod
    def expect(self, given: Tensors, arithmetic: Arithmetic = EXACT) -> Tensors:
        """The float64 outputs."""

    @abstractmethod
    def second_opinions(self, golden: Golden) -> Iterator[tuple[str, Tensors, Precision]]:
        """The outputs by independent means, best first: each with its name, and how closely it has to agree."""

    def draw_given(self) -> Tensors:
        return self._representable(self.draw(np.random.RandomState(int(self.digest[:8], 16))))

    def stored_golden(self) -> Golden:
        """What is vetted, cross-checked and stored."""
        given = self.draw_given()
        expected = self.expect(given)
        draws = _DRAWS_FOR_FEW if sum(tensor.size for tensor in expected.values()) < _FEW_VALUES else _DRAWS
        return Golden(given, expected, measure_gains(lambda jitter: self.expect(given, jitter), expected, draws))

    def make_golden(self) -> Golden:
        """As a run has it."""
        return self.with_later_calls(self.stored_golden())

    def unmeasured_golden(self) -> Golden:
        """For a third of the work, it judges a runtime as `make_golden` does."""
        given = self.draw_given()
        expected = self.expect(given)
        return self.with_later_calls(Golden(given, expected, dict.fromkeys(expected, np.inf)))

    @property
    def is_large(self) -> bool:
        """Whether only a sample of its golden is stored."""
        return False

    def later_inputs(self, given: Tensors) -> Tensors:
        """For the calls that follow the stored ones. With these in `given`, `expect` and `drive` make them too."""
        return {}

    def with_later_calls(self, stored: Golden) -> Golden:
        return stored

    def stored_part(self, golden: Golden) -> Golden:
        """The inverse of `with_later_calls`."""
        return golden

    def with_repeats(self, outputs: dict[str, T]) -> dict[str, T]:
        """Adds the calls that have the same inputs as an earlier one."""
        return outputs

    def vet(self, golden: Golden) -> None:
        """Raise `InputError` if a right runtime could fail this case, or a wrong one pass it."""
        precision = PRECISIONS[self.dtype]
        has_finite_inputs = all(np.isfinite(tensor).all() for tensor in golden.given.values())
        for name, tensor in golden.expected.items():
            if has_finite_inputs and not np.isfinite(tensor).all():
                raise InputError(f"it is chaotic: {name} overflows")
            if precision.rounding(golden.gains[name]) > precision.limit(magnitude(tensor)):
                raise InputError(f"it is chaotic in {self.dtype}: {name} amplifies rounding {golden.gains[name]:.2g}x")

    def _representable(self, drawn: Tensors) -> Tensors:
        rounded = dict(drawn)
        for name, tensor in drawn.items():
            if tensor.dtype.kind == "f" and self.dtype != "float64":
                rounded[name] = tensor.astype(numpy_dtype(self.dtype)).astype(np.float32, copy=False)
        return rounded

    # Running it.

    @property
    @abstractmethod
    def exports(self) -> tuple[str | None, ...]:
        """The exports that can express this case; None stands for native torch."""

    @property
    def tests_runtime_only(self) -> bool:
        """Whether a framework's exporter would write the same graph as for a smaller or plainer case."""
        return False

    @property
    def parts(self) -> tuple[str, ...]:
        """The names of the models that `drive` loads."""
        return ("",)

    @property
    def is_dynamic(self) -> bool:
        """Whether its models are exported with dynamic sizes."""
        return False

    @property
    def isolates_symbolic_sizes(self) -> bool:
        return self.is_dynamic and bool(self.isolates)

    @property
    def suits_tf32(self) -> bool:
        return self.dtype == "float32"

    @property
    def needs(self) -> tuple[str, ...]:
        """The fields of `Capabilities` that a runtime has to promise for this case to be fair."""
        return ()

    def cost(self, export: str | None) -> float:
        """Roughly the seconds for one check, by which work is shared out."""
        return 0.01

    def sources(self, golden: Golden) -> dict[str, "_Source"]:
        return {part: _Source(self, golden, part) for part in self.parts}

    def network_of(self, given: Tensors, part: str) -> Network:
        """For exporters that start from the layers."""
        raise NotImplementedError

    def graph(self, golden: Golden, part: str, export: str) -> "onnx.ModelProto":
        """For the `node` and `scan` exports."""
        raise NotImplementedError

    def module(self, golden: Golden, part: str) -> tuple["torch.nn.Module", Signature]:
        """For native torch and its exporters."""
        raise NotImplementedError

    @abstractmethod
    def drive(self, golden: Golden, bench: Bench) -> Tensors:
        """Run the case, and name the results as `expect` does."""

    def outputs_on(self, runtime: str, export: str | None, golden: Golden) -> Tensors:
        """In this process, for a second opinion. Raises `RefusedError`."""
        seen = observe(Pipeline(Target(runtime), export), self.sources(golden), partial(self.drive, golden))
        if not isinstance(seen, Observation):
            raise RefusedError(seen.message)
        return seen.outputs

    def compared(self, golden: Golden, export: str | None) -> list[str]:
        """The outputs that `drive` has to give."""
        return list(golden.expected)

    def expected(self, golden: Golden, export: str | None, precision: Precision, observed: Tensors) -> Expected:
        """The golden stores each output's largest gain. Each element's is measured if `observed` calls for it."""
        values = {name: golden.expected[name] for name in self.compared(golden, export)}
        tolerances = Tolerances(values, lambda jitter: self.expect(golden.given, jitter), stored_gains=golden.gains)
        return Expected(values, tolerances.deciding(observed, precision), dict.fromkeys(values, self.dtype))

    @abstractmethod
    def diagnose(self, mismatch: Mismatch) -> Diagnosis:
        """All outputs are present, though not always in the right shape."""


@dataclass(frozen=True)
class _Source:
    """One of a case's models, as an exporter is given it."""

    case: Case
    golden: Golden
    part: str

    def network(self) -> Network:
        return self.case.network_of(self.golden.given, self.part)

    def module(self) -> tuple["torch.nn.Module", Signature]:
        return self.case.module(self.golden, self.part)

    def graph(self, builder: str) -> "onnx.ModelProto":
        return self.case.graph(self.golden, self.part, builder)
