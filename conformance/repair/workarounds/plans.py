"""The table of rewrites, and the order in which to try them: the one that changes least comes first."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations

from conformance.graphs.building.folding import FoldingBuilder
from conformance.repair.workarounds import operands, sequences
from conformance.repair.workarounds.operation import (
    Operation,
    Write,
    as_exported_node,
    as_node,
    as_primitives,
    as_sliced_steps,
)

_MOST_UNROLLED_STEPS = 2000
_MOST_COMBINED = 3  # beyond that, only all the rewrites together are tried


@dataclass(frozen=True)
class Rewrite:
    """A change to a node that keeps its meaning."""

    words: str
    applies: Callable[[Operation], object]
    apply: Callable[[FoldingBuilder, Operation, Write], None]
    after: tuple["Rewrite", ...] = ()  # those that have to come first, wherever they apply


@dataclass(frozen=True)
class FinalForm:
    """What the node is written as, once the rewrites are done."""

    words: str
    write: Write


def _has_parameters(operation: Operation) -> bool:
    return any(function.parameters != (function.alpha, function.beta) for function in operation.layer.activations)


TIME_FIRST = Rewrite("its axes are transposed to time first", lambda operation: operation.layout, sequences.time_first)
SPLIT = Rewrite(
    "each direction is a node of its own",
    lambda operation: operation.layer.directions == 2,
    sequences.directions_split,
    (TIME_FIRST,),
)
REVERSED = Rewrite(
    "the sequence is reversed outside the node",
    lambda operation: operation.layer.direction != "forward",
    sequences.reversed_outside,
    (TIME_FIRST, SPLIT),
)
H_FROM_Y = Rewrite(
    "the final h is taken from Y", sequences.can_take_h_from_y, sequences.h_taken_from_y, (TIME_FIRST, SPLIT)
)
UNCOUPLED = Rewrite("the forget gate has weights of its own", operands.can_uncouple, operands.gates_uncoupled)
REWRITES = (  # in the order in which they are applied
    Rewrite("its weights are stored, not computed", lambda operation: operation.computed, operands.weights_stored),
    UNCOUPLED,
    TIME_FIRST,
    SPLIT,
    REVERSED,
    Rewrite(
        "the lengths are applied by masking",
        sequences.can_mask_lengths,
        sequences.lengths_masked,
        (TIME_FIRST, SPLIT, REVERSED),
    ),
    Rewrite("omitted inputs are given as zeros", operands.omitted_inputs, operands.zeros_given, (TIME_FIRST,)),
    Rewrite(
        "its constant weights are computed at each call, like the fed ones",
        lambda operation: operation.fed and operands.constant_weights(operation),
        operands.weights_all_fed,
    ),
    Rewrite("the activations' parameters are written out", _has_parameters, operands.attributes_written_out),
    Rewrite("all its outputs are named", operands.unnamed_outputs, operands.outputs_named),
    H_FROM_Y,
)
_FOR_CONVERTERS = (UNCOUPLED, TIME_FIRST, SPLIT, REVERSED, H_FROM_Y)  # they leave nodes that exporters could write
NODE = FinalForm("its attributes are written in the usual way", as_node)
EXPORTED = FinalForm("it is followed by the reshapes that exporters write", as_exported_node)
SCAN = FinalForm("it is a Scan of primitive operators", partial(as_primitives, "scan"))
LOOP = FinalForm("it is a Loop of primitive operators", partial(as_primitives, "loop"))
UNROLLED = FinalForm("it is unrolled into primitive operators", partial(as_primitives, "unrolled"))
SLICED = FinalForm("it is unrolled into primitive operators, without Gather", as_sliced_steps)


@dataclass(frozen=True)
class Plan:
    """One way to write a node: some rewrites, and then a form."""

    form: FinalForm
    rewrites: tuple[Rewrite, ...] = ()

    def __str__(self) -> str:
        words = [rewrite.words for rewrite in self.rewrites]
        if self.form is not NODE or not words:
            words.append(self.form.words)
        return ", and ".join(words)

    def write(self, graph: FoldingBuilder, operation: Operation) -> None:
        if not self.rewrites:
            self.form.write(graph, operation)
            return
        first, rest = self.rewrites[0], Plan(self.form, self.rewrites[1:])
        if first.applies(operation):
            first.apply(graph, operation, rest.write)
        else:
            rest.write(graph, operation)

    def for_only(self, operation: Operation) -> "Plan":
        """Return the plan without the rewrites that do not apply to this operation."""
        return Plan(self.form, tuple(rewrite for rewrite in self.rewrites if rewrite.applies(operation)))


def plans_for(operations: Sequence[Operation]) -> Iterator[Plan]:
    """Yield the plans that are worth trying for these nodes.

    Those that keep a recurrent node, and so the runtime's fast kernel, come first.
    """
    useful = [rewrite for rewrite in REWRITES if any(map(rewrite.applies, operations))]
    choices = [choice for count in range(_MOST_COMBINED + 1) for choice in combinations(useful, count)]
    choices.append(tuple(rewrite for rewrite in useful if rewrite is not H_FROM_Y))  # it would unname an output
    choices.append(tuple(useful))
    completed = []
    for choice in choices:
        needed = {*choice, *(earlier for rewrite in choice for earlier in rewrite.after)}
        completed.append(tuple(rewrite for rewrite in useful if rewrite in needed))
    for rewrites in sorted(dict.fromkeys(completed), key=len):
        yield Plan(NODE, rewrites)
    yield Plan(EXPORTED)
    if simplifying := tuple(rewrite for rewrite in useful if rewrite in _FOR_CONVERTERS):
        yield Plan(EXPORTED, simplifying)
    yield Plan(SCAN)
    yield Plan(LOOP)
    if all(0 < (operation.steps or 0) <= _MOST_UNROLLED_STEPS for operation in operations):
        yield Plan(UNROLLED)
        yield Plan(SLICED)
