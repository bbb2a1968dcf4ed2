"""The inputs of a project's case: from the user's files, made up, or the first of those at other sizes."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from conformance.diagnosis.arrays.matching import load_arrays
from conformance.errors import InputError
from conformance.reference.layer import Tensors
from conformance.suite.cases.base import Golden
from conformance.suite.projects.interface import Interface
from conformance.suite.projects.project_file import naming
from conformance.wording import listed

if TYPE_CHECKING:
    from conformance.suite.projects.case import ProjectCase

MADE_UP = "made-up inputs"


def key_of(name: str, label: str) -> str:
    """Return what a golden calls an input or an output of one sample, such as "logits of samples/a.npz"."""
    return f"{name} of {label}"


def labels_of(case: "ProjectCase", interface: Interface) -> list[str]:
    """Return the labels of a case's samples, those at other sizes last."""
    first, *others = case.samples or [MADE_UP]
    return [first, *others, *(f"{first} with {other}" for other in interface.other_sizes)]


def sample_in(golden: Golden, interface: Interface, label: str) -> Tensors:
    return {name: golden.given[key_of(name, label)] for name in interface.names}


def read_sample(case: "ProjectCase", interface: Interface, file: str, made_up: Tensors) -> Tensors:
    """Return a file's arrays, with the made-up ones for the inputs that it lacks."""
    given = load_arrays(case.model.folder / file, "input")
    with naming(file):
        sample = made_up | interface.matched(given)[0]
        if missing := [name for name in interface.names if name not in sample]:
            raise InputError(f"it lacks {listed(missing)}")
        if len({len(sample[name]) for name in interface.logged(sample)}) > 1:
            raise InputError("it lacks an input that has to be given for each call")
    return sample


def samples_of(case: "ProjectCase", interface: Interface, made_up: Tensors) -> Iterator[tuple[str, Tensors]]:
    """Yield each sample with its label."""
    samples = [read_sample(case, interface, file, made_up) for file in case.samples] or [made_up]
    samples += [other.applied(interface.call(samples[0])) for other in interface.other_sizes]
    return zip(labels_of(case, interface), samples, strict=True)


def with_samples(case: "ProjectCase", stored: Golden) -> Golden:
    """Return a golden with its inputs. Only those that were made up are stored in it."""
    interface = case.interface(stored)
    keys = {name: key_of(name, MADE_UP) for name in interface.names}
    made_up = {name: stored.given[key] for name, key in keys.items() if key in stored.given}
    given = interface.as_given()
    for label, sample in samples_of(case, interface, made_up):
        given |= {key_of(name, label): array for name, array in sample.items()}
    return replace(stored, given=given)
