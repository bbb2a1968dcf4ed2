"""The cases of a catalogue: each is defined by its keys, and draws its numbers from their hash."""

import hashlib
import json
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from functools import cache, cached_property, partial
from typing import Any, ClassVar, Literal

import numpy as np

from conformance.attribution.verdicts import Diagnosis
from conformance.errors import InputError
from conformance.networks.network import numpy_dtype
from conformance.reference.arithmetic import EXACT, Arithmetic
from conformance.reference.layer import Tensors
from conformance.reference.program import Run, evaluate
from conformance.reference.tolerance import PRECISIONS, Tolerances, magnitude, measure_gains
from conformance.suite.cases.base import Case, Feature, Golden, Mismatch, Traits

_DTYPE_WORDS = {"float32": "f32", "float16": "f16", "bfloat16": "bf16", "float64": "f64"}
_FEW_VALUES = 16  # the largest gain among fewer says little about the next draw's, so more are drawn
_DRAWS, _DRAWS_FOR_FEW = 3, 24
LABELS = ("name", "dynamo", "all_exports", "isolates", "quick")  # keys that have no bearing on the golden


@dataclass(frozen=True, kw_only=True)
class SeededCase(Case):
    """A case whose fields are the keys of a catalogue entry.

    Only those that differ from their default enter the definition, so a new field leaves stored goldens valid.
    """

    family: ClassVar[str]
    name: str = ""  # replaces the id that is made from the definition
    dtype: Literal["float32", "float16", "bfloat16", "float64"] = "float32"
    seed: int = 0
    dynamo: bool = False  # whether to spend the seconds that torch's dynamo exporter takes
    isolates: str = ""  # the one feature that this case adds to a plain cell, for the feature matrix
    quick: bool = False  # whether --quick runs it

    @abstractmethod
    def words(self) -> Iterator[str]:
        """Yield the parts of the id. Two definitions must never share them all. Empty ones are left out."""

    @abstractmethod
    def draw(self, random: np.random.RandomState) -> Tensors:
        """Return weights and inputs. Use `uniform` and `randint`, which give the same bits on every machine."""

    @abstractmethod
    def program(self, given: Tensors) -> Run:
        """Make its calls of the reference. Both the golden and the search for a cause run this."""

    @classmethod
    def conflict(cls, keys: Mapping[str, Any]) -> str | None:
        """Return why these keys cannot go together, if they cannot. Some may be absent, being undecided."""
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
        return self.name or "-".join(self.id_parts)

    @property
    def id_parts(self) -> list[str]:
        words = [word for word in self.words() if word]
        if self.seed:
            words.append(f"seed{self.seed}")
        return [*words, _DTYPE_WORDS[self.dtype]]

    @property
    def features(self) -> dict[str, Feature]:
        keys = [key for key in self.defaults() if key not in ("name", "seed", "dynamo", "all_exports", "quick")]
        return {"family": self.family} | {key: getattr(self, key) for key in keys}

    def traits_with(self, exports: Mapping[str | None, bool], **others: Any) -> Traits:
        """Return the traits that its keys settle, with a family's own. `exports` says of each whether it applies."""
        possible = tuple(export for export, applies in exports.items() if applies)
        return Traits(self.dtype, possible, is_quick=self.quick, **others)

    def given(self) -> Tensors:
        """Return its weights and inputs. Only the making of a golden asks; a run reads them from there."""
        return self.in_dtype(self.draw(np.random.RandomState(int(self.digest[:8], 16))))

    def in_dtype(self, drawn: Tensors) -> Tensors:
        """Return the numbers rounded so that the case's dtype holds them exactly."""
        rounded = dict(drawn)
        for name, tensor in drawn.items():
            if tensor.dtype.kind == "f" and self.dtype != "float64":
                rounded[name] = tensor.astype(numpy_dtype(self.dtype)).astype(np.float32, copy=False)
        return rounded

    def golden(self) -> Golden:
        given = self.given()
        expected = self.expect(given)
        draws = _DRAWS_FOR_FEW if sum(tensor.size for tensor in expected.values()) < _FEW_VALUES else _DRAWS
        return Golden(given, expected, measure_gains(partial(self.expect, given), expected, draws))

    def tolerances(self, golden: Golden, values: Tensors) -> Tolerances:
        """The golden has each output's largest gain. An element's is measured if it could tip the answer."""
        return Tolerances(values, partial(self.expect, golden.given), stored_gains=golden.gains)

    def expect(self, given: Tensors, arithmetic: Arithmetic = EXACT) -> Tensors:
        """Return the float64 outputs."""
        return evaluate(lambda: self.program(given), arithmetic=arithmetic)

    def vet(self, golden: Golden) -> None:
        precision = PRECISIONS[self.traits.dtype]
        has_finite_inputs = all(np.isfinite(tensor).all() for tensor in golden.given.values())
        for name, tensor in golden.expected.items():
            if has_finite_inputs and not np.isfinite(tensor).all():
                raise InputError(f"it is chaotic: {name} overflows")
            if precision.rounding(gain := golden.gains[name]) > precision.limit(magnitude(tensor)):
                raise InputError(f"it is chaotic in {precision.name}: {name} amplifies rounding {gain:.2g}x")

    def diagnose(self, mismatch: Mismatch) -> Diagnosis:
        from conformance.suite.cases.layer_diagnosis import diagnose_program  # the search is slow to import

        return diagnose_program(lambda: self.program(mismatch.golden.given), mismatch)
