"""A log of calls as a program: one model is called again and again, and a wrapper hands its states on."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from conformance.reference.layer import Array, Tensors
from conformance.reference.program import Program, Run

# From the first states and those that each call so far gave back, to the ones for the next call.
Wrapper = Callable[[Sequence[Tensors]], Tensors]


def latest(history: Sequence[Tensors]) -> Tensors:
    """Return the states of the last call, as a sound wrapper does."""
    return history[-1]


@dataclass(frozen=True, eq=False)
class Slot:
    """The part of a state input that is one layer's h or c. What is neither, such as a cache, has no node."""

    port: str
    places: Array  # flat indices
    node: str | None = None
    role: str = ""


class Shown(NamedTuple):
    """Something that was logged: an output of each call or of the last one, or the state that each call was fed."""

    port: str
    what: Literal["output", "last", "fed"] = "output"


@dataclass(frozen=True, eq=False)
class Stream:
    """A program that calls a model once for each entry of a log, and feeds its states back."""

    step: Callable[[Tensors], Program]  # one call of the model
    calls: Sequence[Tensors]  # the inputs that are no states
    first: Tensors  # the states, by the names of their inputs
    sources: Mapping[str, str]  # for each state input, the output that is fed back to it
    shown: Mapping[str, Shown]  # the program's outputs. All but the `last` have the calls as their first axis
    slots: Sequence[Slot] = ()
    wrapper: Wrapper = latest
    length: int | None = None  # if only the first calls are made

    def __call__(self) -> Run:
        history = [self.first]
        logs: dict[str, list[Array]] = {name: [] for name in self.shown}
        for inputs in self.calls[: self.length]:
            states = self.wrapper(history)
            outputs = yield from self.step(inputs | states)()
            history.append({port: outputs[name].reshape(states[port].shape) for port, name in self.sources.items()})
            for name, (port, what) in self.shown.items():
                logs[name].append(states[port] if what == "fed" else outputs[port])
        return {name: log[-1] if self.shown[name].what == "last" else np.stack(log) for name, log in logs.items()}

    @property
    def per_call(self) -> list[str]:
        """The names of the outputs that have an entry for each call."""
        return [name for name, shown in self.shown.items() if shown.what != "last"]

    @property
    def shows_states(self) -> bool:
        """Whether any state was logged."""
        return any(logged.what == "fed" or logged.port in self.sources.values() for logged in self.shown.values())

    def shortened(self, length: int) -> "Stream":
        """Return the stream of the first calls alone."""
        return replace(self, length=length, shown={name: self.shown[name] for name in self.per_call})

    def giving_states(self) -> "Stream":
        """Return the stream whose outputs are the states after each call, by the names of their inputs."""
        return replace(self, shown={port: Shown(name) for port, name in self.sources.items()}, length=None)


def largest_by_call(tensors: Sequence[Array]) -> Array:
    """Return each call's largest value, from tensors whose first axis is the calls."""
    return np.asarray(np.max([tensor.reshape(len(tensor), -1).max(axis=1, initial=0.0) for tensor in tensors], axis=0))
