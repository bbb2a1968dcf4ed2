"""A model of a project on some of its samples, as a case. The work is imported late: listing needs no onnx or torch."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

from conformance.errors import RefusedError
from conformance.execution.pipeline import Model
from conformance.execution.sessions import Sessions
from conformance.exporters.registry import SHIPPED_FILE
from conformance.reference.layer import Tensors
from conformance.reference.tolerance import PRECISIONS, Tolerances
from conformance.suite.cases.base import Case, Feature, Golden, SecondOpinion, Traits, outputs_on
from conformance.suite.goldens.golden_store import checksum
from conformance.suite.projects.model_files import ProjectModel, models_of
from conformance.suite.projects.project_file import Project

if TYPE_CHECKING:
    from conformance.suite.projects.interface import Interface

# The samples of one case share a session, and are in memory together.
_MOST_SAMPLES, _MOST_BYTES = 32, 8 * 2**20


@dataclass(frozen=True, eq=False)
class ProjectCase(Case):
    model: ProjectModel
    samples: tuple[str, ...]  # none, if the inputs are made up
    first_sample: str | None  # of the whole model. It shows what the inputs are called
    number: int = 1  # the first case also tries other sizes

    @property
    def id(self) -> str:
        if not self.samples:
            return f"{self.model.name}/made-up"
        return f"{self.model.name}/samples" + (f"-{self.number}" if self.number > 1 else "")

    def __hash__(self) -> int:
        return hash(self.id)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ProjectCase) and (self.id, self.digest) == (other.id, other.digest)

    @cached_property
    def files(self) -> dict[str, str]:
        return self.model.hashes([self.first_sample, *self.samples] if self.first_sample else [])

    @cached_property
    def digest(self) -> str:
        entry = self.model.entry
        bearing = [entry.module, entry.dynamic, entry.stream, entry.carry, entry.dtype]
        return checksum(json.dumps([bearing, self.files], sort_keys=True).encode())[:16]

    @property
    def features(self) -> dict[str, Feature]:
        return {"family": "project", "model": self.model.name, "shapes": "dynamic"}

    @property
    def traits(self) -> Traits:
        entry = self.model.entry
        exports: list[str | None] = [SHIPPED_FILE] if entry.onnx else ["torchscript", "dynamo"]
        if entry.module:
            exports.append(None)
        # Its exports may be dynamic whatever the entry says, as its samples may differ in size.
        return Traits(entry.dtype, tuple(exports), is_quick=True, is_dynamic=True, model=self.model.name)

    def cost(self, export: str | None) -> float:
        return 0.02 * max(len(self.samples), 1)

    @property
    def exported_as(self) -> Case:
        return self if self.number == 1 else cases_of_model(self.model)[0]

    def golden(self) -> Golden:
        from conformance.suite.projects.goldens import computed

        return computed(self)

    def completed(self, stored: Golden) -> Golden:
        from conformance.suite.projects.samples import with_samples

        return with_samples(self, stored)

    def interface(self, golden: Golden) -> "Interface":
        from conformance.suite.projects.interface import Interface

        return Interface.stored_in(golden.given)

    def tolerances(self, golden: Golden, values: Tensors) -> Tolerances:
        labels = [name for name in self.interface(golden).labels if name in values]
        return Tolerances(values, golden.element_gains, stored_gains=golden.gains, labels=labels)

    def models(self, golden: Golden) -> Mapping[str, Model]:
        from conformance.suite.projects.source import ProjectSource

        return {"": ProjectSource(self, golden)}

    def calls(self, golden: Golden, sessions: Sessions) -> Tensors:
        from conformance.suite.projects.calling import on_runtime

        return on_runtime(self, golden, sessions)

    def second_opinions(self, golden: Golden) -> Iterator[SecondOpinion]:
        entry = self.model.entry
        runtime, export = ("torch", None) if entry.module else ("onnxruntime", SHIPPED_FILE)
        name = f"torch in {entry.dtype}" if entry.module else runtime
        with suppress(RefusedError):
            yield name, outputs_on(self, runtime, export, self.completed(golden)), PRECISIONS[entry.dtype]


def cases_of(project: Project) -> list[ProjectCase]:
    return [case for model in models_of(project) for case in cases_of_model(model)]


def cases_of_model(model: ProjectModel) -> list[ProjectCase]:
    samples = model.samples()
    cases, size = [ProjectCase(model, (), samples[0] if samples else None)], 0
    for sample in samples:
        last, size = cases[-1], size + model.size_of(sample)
        if len(last.samples) == _MOST_SAMPLES or (last.samples and size > _MOST_BYTES):
            cases.append(replace(last, samples=(sample,), number=last.number + 1))
            size = model.size_of(sample)
        else:
            cases[-1] = replace(last, samples=(*last.samples, sample))
    return cases
