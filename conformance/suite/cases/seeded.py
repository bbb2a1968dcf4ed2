"""The cases of a catalogue: each is defined by its keys, and draws its numbers from their hash."""

import hashlib
import json
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from functools import cache, cached_property
from typing import Any, ClassVar, Literal

import numpy as np

from conformance.networks.network import numpy_dtype
from conformance.reference.layer import Tensors
from conformance.suite.cases.base import Case, Feature, Traits

_DTYPE_WORDS = {"float32": "f32", "float16": "f16", "bfloat16": "bf16", "float64": "f64"}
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
        words = [word for word in self.words() if word]
        if self.seed:
            words.append(f"seed{self.seed}")
        return self.name or "-".join([*words, _DTYPE_WORDS[self.dtype]])

    @property
    def features(self) -> dict[str, Feature]:
        keys = [key for key in self.defaults() if key not in ("name", "seed", "dynamo", "all_exports", "quick")]
        return {"family": self.family} | {key: getattr(self, key) for key in keys}

    def traits_with(self, exports: Mapping[str | None, bool], **others: Any) -> Traits:
        """Return the traits that its keys settle, with a family's own. `exports` says of each whether it applies."""
        possible = tuple(export for export, applies in exports.items() if applies)
        return Traits(self.dtype, possible, is_quick=self.quick, **others)

    def given(self) -> Tensors:
        return self.in_dtype(self.draw(np.random.RandomState(int(self.digest[:8], 16))))

    def in_dtype(self, drawn: Tensors) -> Tensors:
        """Return the numbers rounded so that the case's dtype holds them exactly."""
        rounded = dict(drawn)
        for name, tensor in drawn.items():
            if tensor.dtype.kind == "f" and self.dtype != "float64":
                rounded[name] = tensor.astype(numpy_dtype(self.dtype)).astype(np.float32, copy=False)
        return rounded
