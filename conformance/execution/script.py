"""The protocol of calls: a script yields each call, is sent its answer, and returns the tensors to compare."""

from collections.abc import Generator
from typing import NamedTuple

from conformance.errors import ConformanceError
from conformance.reference.layer import Array, Tensors


class ModelCall(NamedTuple):
    inputs: Tensors
    part: str = ""  # which of the models
    device: int = 0


Script = Generator[ModelCall, Tensors, Tensors]


class MisshapenError(ConformanceError):
    """An answer that cannot be used. Its arguments are the output, and what is wrong with it."""


def single_call(inputs: Tensors) -> Script:
    return (yield ModelCall(inputs))


def repeated_call(inputs: Tensors, times: int) -> Script:
    """Make the same call again and again, in one session. `answers_of` takes the result apart."""
    outputs: Tensors = {}
    for number in range(times):
        answer = yield ModelCall(inputs)
        outputs |= {f"{number}/{name}": tensor for name, tensor in answer.items()}
    return outputs


def answers_of(outputs: Tensors, times: int) -> list[Tensors]:
    answers: list[Tensors] = [{} for _ in range(times)]
    for key, tensor in outputs.items():
        number, _, name = key.partition("/")
        answers[int(number)][name] = tensor
    return answers


def taken(answer: Tensors, name: str, shape: tuple[int, ...]) -> Array:
    """Return an output that the script goes on to use, or raise if it is missing or misshapen."""
    if name not in answer:
        raise MisshapenError(name, "the output is missing")
    if answer[name].shape != shape:
        raise MisshapenError(name, f"the shape is {list(answer[name].shape)}, not {list(shape)}")
    return answer[name]
