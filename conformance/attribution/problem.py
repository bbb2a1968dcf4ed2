"""What is to be explained: a program, what was observed of it, and how exactly."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from conformance.attribution import tuning
from conformance.attribution.rounding.noise import Noise
from conformance.causes.change import Change
from conformance.causes.effects import Edit, EditCalls, EditOutputs
from conformance.reference.arithmetic import EXACT, Arithmetic, Jitter
from conformance.reference.comparison import Limits
from conformance.reference.convention import AS_DECLARED, Conventions
from conformance.reference.forward import run
from conformance.reference.layer import Array, Tensors
from conformance.reference.program import LayerCall, Program, drive, evaluate, single
from conformance.reference.tolerance import PRECISIONS, Precision, magnitude


@dataclass(frozen=True, eq=False)
class Problem:
    program: Program
    observed: Tensors  # some of the program's outputs
    precision: Precision = PRECISIONS["float32"]
    resolution: Mapping[str, Array] = field(default_factory=dict)  # of printed outputs: half of their last digit
    perturbed: Sequence[Program] = ()  # the program with its printed inputs and weights moved within their last digit
    call: LayerCall | None = None  # set when the program is this one call, and its outputs are Y, Y_h and Y_c
    overhead: float = 30.0  # microseconds that one run of the program spends outside its recurrent layers
    layout: int = 0  # of the ONNX node; the call and its outputs are time first all the same
    limits: Limits | None = None  # for outputs that do not come from the reference, whose gains it cannot measure
    noise: Noise | None = None  # what a quantised model's own rounding should do to the outputs

    def __post_init__(self) -> None:
        as_float = {name: np.asarray(tensor, dtype=np.float64) for name, tensor in self.observed.items()}
        object.__setattr__(self, "observed", as_float)

    @classmethod
    def of_call(
        cls,
        call: LayerCall,
        observed: Tensors,
        precision: Precision = PRECISIONS["float32"],
        resolution: Mapping[str, Array] | None = None,
        perturbed: Sequence[Program] = (),
        layout: int = 0,
    ) -> "Problem":
        return cls(lambda: single(call), observed, precision, resolution or {}, perturbed, call, layout=layout)

    def edited(self, changes: Sequence[Change]) -> "Problem":
        """The same observed values, and the program that has the edits among `changes`."""
        problem = self
        for change in changes:
            if isinstance(change.effect, Edit):
                problem = problem.with_edit(change.effect)
        return problem

    def with_edit(self, edit: Edit) -> "Problem":
        call = edit.edit(self.call) if self.call and isinstance(edit, EditCalls) else None
        perturbed = [edit.applied(each) for each in self.perturbed]
        edited = replace(self, program=edit.applied(self.program), perturbed=perturbed, call=call)
        vars(edited).update(pass_cost=self.pass_cost, labels=self.labels)  # finding them again would cost a pass
        if isinstance(edit, EditOutputs):
            calls, outputs = self._plain_pass
            vars(edited)["_plain_pass"] = calls, edit.edit(outputs)
        return edited

    @cached_property
    def unguided(self) -> "Problem":
        """The same, with the program left to run by itself."""
        if self.observed_states is None:
            return self
        problem = replace(self, call=None)
        vars(problem).update(pass_cost=self.pass_cost, labels=self.labels, _plain_pass=self._plain_pass)
        return problem

    @property
    def calls(self) -> list[LayerCall]:
        return [self.call] if self.call is not None else self._plain_pass[0]

    @property
    def plain_outputs(self) -> Tensors:
        """The observed outputs as the program gives them by itself, without `observed_states`."""
        return {name: np.asarray(self._plain_pass[1][name], dtype=np.float64) for name in self.observed}

    @cached_property
    def _plain_pass(self) -> tuple[list[LayerCall], Tensors]:
        made: list[LayerCall] = []

        def record(call: LayerCall) -> Tensors:
            made.append(call)
            return run(call.layer, call.feed)

        return made, drive(self.program(), record)

    @cached_property
    def observed_states(self) -> Array | None:
        """The observed Y, where it gives the hidden state before every step."""
        Y = self.observed.get("Y")
        if self.call is None or Y is None:
            return None
        layer, feed = self.call.layer, self.call.feed
        if Y.shape != (feed.steps, layer.directions, feed.batch, layer.output_size):
            return None
        merged = layer.directions == 2 and np.array_equal(Y[:, 0], Y[:, 1])
        return None if merged else Y

    @cached_property
    def scales(self) -> dict[str, float]:
        return {name: magnitude(tensor) for name, tensor in self.observed.items()}

    @cached_property
    def labels(self) -> frozenset[str]:
        """The outputs that hold integers, such as class ids, in whatever type. They have to be equal."""
        outputs = {} if self.call is not None else {name: self._plain_pass[1][name] for name in self.observed}
        integers = {name for name, tensor in outputs.items() if np.asarray(tensor).dtype.kind in "iub"}
        whole = [name for name in outputs.keys() - integers if _is_whole(outputs[name])]
        if whole and self.calls:  # saturated units give whole numbers too, but rounding moves those
            moved = evaluate(self.program, arithmetic=Jitter(PRECISIONS["float64"].limit(1.0), 0, steady=False))
            integers |= {name for name in whole if np.array_equal(moved[name], outputs[name])}
        return frozenset(integers)

    @cached_property
    def values(self) -> int:
        return sum(tensor.size for tensor in self.observed.values())

    @cached_property
    def outside_cost(self) -> float:
        """The part of `pass_cost` that is not in the recurrent layers."""
        if self.call is not None:
            return tuning.LAYER_OVERHEAD
        rounds = max(Counter(call.node for call in self.calls).values(), default=1)  # of a loop
        return self.overhead * rounds + tuning.CALL_OVERHEAD * len(self.calls)

    @cached_property
    def pass_cost(self) -> float:
        """A rough count of microseconds for one hypothesis. Budgets use it, so no clock sways a verdict."""
        cost = self.outside_cost
        for _, layer, feed in self.calls:
            weights, positions = layer.W.size + layer.R.size, feed.steps * feed.batch
            cost += tuning.GATE_COST * positions * layer.directions * layer.W.shape[1]
            cost += weights * (tuning.READING_COST + tuning.PRODUCT_COST * positions)
            cost += tuning.LONE_STEP_COST * layer.directions * max(0, feed.steps - tuning.LONG_SEQUENCE)
        return cost

    def evaluate(
        self, conventions: Mapping[str, Conventions], arithmetic: Arithmetic = EXACT, program: Program | None = None
    ) -> Tensors:
        """The observed outputs, one step at a time where there is a guide."""
        if not conventions and arithmetic is EXACT and program is None:
            return self._as_declared
        return self._evaluate(conventions, arithmetic, program)

    @cached_property
    def _as_declared(self) -> Tensors:
        return self.plain_outputs if self.observed_states is None else self._evaluate({}, EXACT, None)

    def _evaluate(
        self, conventions: Mapping[str, Conventions], arithmetic: Arithmetic, program: Program | None
    ) -> Tensors:
        if self.observed_states is None:
            outputs = evaluate(program or self.program, conventions, arithmetic)
        else:
            outputs = drive((program or self.program)(), self._guided(conventions, arithmetic))
        return {name: np.asarray(outputs[name], dtype=np.float64) for name in self.observed}

    def _guided(self, conventions: Mapping[str, Conventions], arithmetic: Arithmetic) -> Callable[[LayerCall], Tensors]:
        states = self.observed_states
        assert states is not None
        return lambda call: run(
            call.layer,
            call.feed,
            conventions.get(call.node, AS_DECLARED),
            arithmetic=arithmetic,
            guide=states[: call.feed.steps],
        )


def _is_whole(tensor: Array) -> bool:
    return bool(np.any(tensor) and np.isfinite(tensor).all() and np.array_equal(tensor, np.round(tensor)))
