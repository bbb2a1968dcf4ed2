"""A step that is linked to no other: whether it is a cell's, and which of its operands is the state."""

from collections import Counter
from collections.abc import Container, Mapping, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

from conformance.graphs.recognition.reading.masks import MaskedChoice
from conformance.graphs.recognition.reading.ports import Output, Ports, depends_on, upstream
from conformance.graphs.recognition.reading.steps import Operand, Step
from conformance.graphs.recognition.reading.vectors import Vector
from conformance.graphs.recognition.tracing.values import TracedValue


class _Signs(NamedTuple):
    """The signs that an operand is h, and not an x of the same width. The strongest comes first."""

    enters_as_c_does: bool  # both by ports, or neither
    is_no_lower_layer: bool
    shares_a_port_with_c: bool = False
    has_an_output: bool = False
    is_not_named_as_an_input: bool = True
    likeness_of_name: float = 0.0
    order: int = 0  # x tends to come before the state


class LoneSteps:
    """Finds the old h of a step that no other step hands a state to."""

    def __init__(
        self,
        steps: Sequence[Step],
        ports: Ports,
        choices: Mapping[bytes, list[MaskedChoice]],
        results: Container[bytes],
    ) -> None:
        """`results` has the keys of what any step gives."""
        self._ports, self._choices, self._results = ports, choices, results
        self._uses = Counter(
            (step.new_h.holder.scope, operand.signature) for step in steps for operand in step.operands
        )

    def state_of(self, step: Step, known: list[Operand]) -> Operand | None:
        """Return the operand that is the old h, or None if this is no cell's step.

        The `known` operands meet weights that are another step's R.
        """
        equations = step.equations
        if equations.cell == "lstm" and not isinstance(equations.c, Vector):
            return None
        if self._hands_on_another(step):
            return None
        states = known or step.possible_states()
        if equations.cell == "rnn" and not known:
            states = [operand for operand in states if self._is_rnn_state(step, operand)]
        return max(states, key=lambda state: self._signs(step, state), default=None)

    def _outputs(self, step: Step) -> list[Output]:
        """Return the outputs that the new h leaves by, masked or not."""
        results = [step.new_h, *(choice.result for choice in self._choices.get(step.new_h.key, ()))]
        return [output for result in results for output in self._ports.left_by(result)]

    def _is_rnn_state(self, step: Step, state: Operand) -> bool:
        """Return whether the operand comes in and goes out as a state does.

        Any dense layer over two inputs has an RNN's equation.
        """
        port = self._ports.entered_by(state.vector)
        if port is None or self._uses[step.new_h.holder.scope, state.signature] > 1:
            return False
        if not port.scope.is_sealed and not all(operand.is_weighted for operand in step.operands):
            return False  # a residual block
        return any(self._ports.pairs(port, output) for output in self._outputs(step))

    def _hands_on_another(self, step: Step) -> bool:
        """Return whether what leaves as the state is a projection or a norm of its h."""
        if self._outputs(step):
            return False
        if step.new_c is not None:
            return bool(self._ports.left_by(step.new_c))
        port = self._port_of(step.equations.h)
        if port is None:
            return False
        return any(
            self._ports.pairs(port, (port.scope, at)) and _is_normalised(output, step.new_h.holder)
            for at, output in enumerate(port.scope.outputs)
        )

    def _port_of(self, state: object) -> TracedValue | None:
        return self._ports.entered_by(state) if isinstance(state, Vector) else None

    def _signs(self, step: Step, state: Operand) -> _Signs:
        port, c_port = self._port_of(state.vector), self._port_of(step.equations.c)
        is_no_lower_layer = state.vector.key not in self._results
        if port is None:
            return _Signs(step.new_c is not None and c_port is None, is_no_lower_layer, order=state.vector.holder.order)
        name, outputs = port.name.lower(), [output for output in self._outputs(step) if self._ports.pairs(port, output)]
        names = ["h_state", *map(self._ports.name_of, outputs)]
        if c_port is not None:
            names.append(c_port.name)
        return _Signs(
            step.new_c is None or c_port is not None,
            is_no_lower_layer,
            port is c_port,
            bool(outputs),
            not (name.startswith(("x", "in")) and port is port.scope.inputs[0]),
            max(SequenceMatcher(None, name, other.lower()).ratio() for other in names),
            port.order,
        )


def _is_normalised(output: TracedValue, root: TracedValue) -> bool:
    """Return whether an operator that mixes units, as a mean does, lies between the two, and no product."""
    between = [value for value in upstream([output]) if value.order > root.order and value.role == "other"]
    return output.level == root.level and depends_on(between, {root})
