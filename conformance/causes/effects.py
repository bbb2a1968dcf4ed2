"""What a cause does, where no setting of one layer's convention can say it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

from conformance.reference.layer import Layer, Tensors
from conformance.reference.program import LayerCall, Program, Run
from conformance.reference.variation import OperatorCall, Variation, in_force

REMEMBERED_LAYERS = 64
Answer = Callable[[LayerCall], Run]  # yields the calls that are really made, and returns the reply


@dataclass(frozen=True)
class EditProgram:
    """The other side runs another program."""

    edit: Callable[[Program], Program]

    def applied(self, program: Program) -> Program:
        return self.edit(program)


@dataclass(frozen=True)
class EditCalls:
    """The layers are handed something else. An observed Y still shows each step's state."""

    edit: Callable[[LayerCall], LayerCall]

    def applied(self, program: Program) -> Program:
        return partial(_answered, program, lambda: self._answer)

    def _answer(self, call: LayerCall) -> Run:
        return (yield self.edit(call))


class EditLayers(EditCalls):
    """Replaces every layer, whatever the data. `edit` has to be picklable, as it may go to other processes."""

    def __init__(self, edit: Callable[[Layer], Layer]) -> None:
        super().__init__(partial(_with_layer, edit))
        self._of_layer = edit

    def applied(self, program: Program) -> Program:
        """Return the edited program. Every run gets the same edited layers, so that runs can be batched."""
        return EditCalls(partial(_with_layer, lru_cache(REMEMBERED_LAYERS)(self._of_layer))).applied(program)


def _with_layer(edit: Callable[[Layer], Layer], call: LayerCall) -> LayerCall:
    return call._replace(layer=edit(call.layer))


@dataclass(frozen=True)
class EditOutputs:
    """The program's outputs are changed afterwards. Trying it costs no further pass."""

    edit: Callable[[Tensors], Tensors]

    def applied(self, program: Program) -> Program:
        def run() -> Run:
            return self.edit((yield from program()))

        return run


@dataclass(frozen=True, eq=False)
class EditParts:
    """The program runs with other stored tensors, or its other recurrent operators under another convention."""

    variation: Callable[[], Variation]  # is not made until the edit is tried, as most never are
    calls: Sequence[OperatorCall] = ()  # of the operators that it changes, for a repair

    def applied(self, program: Program) -> Program:
        variation = self.variation()

        def run() -> Run:
            # Several runs may take turns, so it is in force only while this one has its turn.
            inner, reply = program(), None
            while True:
                try:
                    with in_force(variation):
                        call = next(inner) if reply is None else inner.send(reply)
                except StopIteration as end:
                    outputs: Tensors = end.value
                    return outputs
                reply = yield call

        return run


@dataclass(frozen=True)
class Observed:
    """The effect of a cause that is seen directly, in a graph or a runtime's memory, and not reproduced."""


Edit = EditProgram | EditCalls | EditOutputs | EditParts


def answering(start: Callable[[], Answer]) -> EditProgram:
    """Return the edit that answers each call otherwise.

    `start` is called anew for every run, so that an answer may keep state.
    """
    return EditProgram(lambda program: partial(_answered, program, start))


def replying(edit: Callable[[LayerCall, Tensors], Tensors]) -> EditProgram:
    """Return the edit that computes each call as it is, and changes its outputs before the program sees them."""

    def answer(call: LayerCall) -> Run:
        return edit(call, (yield call))

    return answering(lambda: answer)


def _answered(program: Program, start: Callable[[], Answer]) -> Run:
    inner, answer = program(), start()
    try:
        call = next(inner)
        while True:
            call = inner.send((yield from answer(call)))
    except StopIteration as end:
        outputs: Tensors = end.value
        return outputs
