"""What is to be explained: a program, what was observed of it, and how exactly."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np

from conformance.attribution.rounding.noise import Noise
from conformance.causes.change import Change
from conformance.causes.effects import REMEMBERED_LAYERS, Edit, EditCalls, EditOutputs, EditProgram
from conformance.reference.arithmetic import EXACT, Arithmetic, Jitter
from conformance.reference.comparison import Limits
from conformance.reference.convention import AS_DECLARED, Conventions
from conformance.reference.devices.arithmetic import DeviceArithmetic
from conformance.reference.forward import run
from conformance.reference.layer import Array, Tensors
from conformance.reference.program import LayerCall, Program, drive, evaluate, single
from conformance.reference.tolerance import PRECISIONS, Precision, Tolerances, magnitude
from conformance.reference.variation import Parts, Variation, in_force
from conformance.reference.work import count, loop_work, member_work

_WORK_OF_A_CALL = 25  # for handing it from the program to the reference, and its reply back
_WORK_OF_A_VALUE = 0.03  # for comparing it
_COSTLY = 2e4  # the work of a pass, from which checks that only add detail are left out
_VERY_COSTLY = 1e5  # and from which the gain is measured once, not three times


@dataclass(frozen=True, eq=False)
class Problem:
    """A program, the outputs that were observed of it, and the precision that they claim."""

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
    made_from: "tuple[Problem, DeviceArithmetic] | None" = None  # for a problem on a device
    _parts: Parts = field(default_factory=Parts, init=False)
    ready_edits: dict[object, Change | None] = field(default_factory=dict, init=False)  # kept for `search.edits`
    glimpses: dict[object, Array] = field(default_factory=dict, init=False)  # and so are these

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
        """Return the problem of one layer's call."""
        return cls(lambda: single(call), observed, precision, resolution or {}, perturbed, call, layout=layout)

    def edited(self, changes: Sequence[Change]) -> "Problem":
        """Return the problem with the edits among `changes` made to its program."""
        problem = self
        for change in changes:
            if isinstance(change.effect, Edit):
                problem = problem.with_edit(change.effect)
        return problem

    def with_edit(self, edit: Edit) -> "Problem":
        """Return the problem with this edit made to its program."""
        if self.made_from is not None:  # an edit may need to see the program itself
            exact, device = self.made_from
            return self._like(exact.with_edit(edit).on(device), noise=self.noise)
        call = edit.edit(self.call) if self.call and isinstance(edit, EditCalls) else None
        perturbed = [edit.applied(program) for program in self.perturbed]
        edited = self._like(self, program=edit.applied(self.program), perturbed=perturbed, call=call)
        if isinstance(edit, EditOutputs):
            calls, replies, outputs = self._plain_pass
            vars(edited)["_plain_pass"] = calls, replies, edit.edit(outputs)
        return edited

    def on(self, device: DeviceArithmetic) -> "Problem":
        """Return this with a device's weights, inputs and activations. Its rounding of the hidden state is left out."""
        layer_of, feed_of = lru_cache(REMEMBERED_LAYERS)(device.layer), lru_cache(REMEMBERED_LAYERS)(device.feed)
        problem = self if device.other_layers == "exact" else self.with_edit(EditProgram(device.program))
        problem = problem.with_edit(
            EditCalls(lambda call: LayerCall(call.node, layer_of(call.layer), feed_of(call.feed)))
        )
        return self._like(problem, made_from=(self, device))

    @property
    def off_device(self) -> "Problem":
        """The problem that `on` was called on, or this one if it is on no device."""
        return self.made_from[0] if self.made_from else self

    def _like(self, problem: "Problem", **fields: Any) -> "Problem":
        """Return a changed copy of `problem` with this one's costs and labels, which take a pass to find."""
        copy = replace(problem, **fields)
        vars(copy).update(
            {name: getattr(self, name) for name in ("outside_cost", "batched_cost", "pass_cost", "labels", "parts")}
        )
        return copy

    @cached_property
    def free_running(self) -> "Problem":
        """The same problem, with no step started from an observed state."""
        if self.observed_states is None:
            return self
        problem = self._like(self, call=None, made_from=None)
        vars(problem)["_plain_pass"] = self._plain_pass
        return problem

    @property
    def calls(self) -> list[LayerCall]:
        """The program's calls, as declared."""
        return [self.call] if self.call is not None else self._plain_pass[0]

    @property
    def plain_outputs(self) -> Tensors:
        """The observed outputs as the program gives them by itself, without `observed_states`."""
        return {name: np.asarray(self._plain_pass[2][name], dtype=np.float64) for name in self.observed}

    @property
    def replies(self) -> list[Tensors]:
        """What each call gives, as declared."""
        return self._plain_pass[1]

    @cached_property
    def _plain_pass(self) -> tuple[list[LayerCall], list[Tensors], Tensors]:
        calls, replies = [], []

        def record(call: LayerCall) -> Tensors:
            calls.append(call)
            replies.append(run(call.layer, call.feed))
            return replies[-1]

        with in_force(Variation(parts=None if "parts" in vars(self) else self._parts)):
            return calls, replies, drive(self.program(), record)

    @cached_property
    def parts(self) -> Parts:
        """The program's stored tensors and other recurrent operators, as declared."""
        if self.call is None:
            _ = self._plain_pass
        return self._parts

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
        outputs = {} if self.call is not None else {name: self._plain_pass[2][name] for name in self.observed}
        integers = {name for name, tensor in outputs.items() if np.asarray(tensor).dtype.kind in "iub"}
        whole = [name for name in outputs.keys() - integers if _is_whole(outputs[name])]
        if whole and self.calls:  # saturated units give whole numbers too, but rounding moves those
            moved = evaluate(self.program, arithmetic=Jitter(PRECISIONS["float64"].limit(1.0), 0, steady=False))
            integers |= {name for name in whole if np.array_equal(moved[name], outputs[name])}
        return frozenset(integers)

    @cached_property
    def values(self) -> int:
        """The number of observed values."""
        return sum(tensor.size for tensor in self.observed.values())

    @cached_property
    def outside_cost(self) -> float:
        """The work of one run of the program, outside its recurrent layers."""
        if self.call is not None:
            return 0.0
        rounds = max(Counter(call.node for call in self.calls).values(), default=self.parts.runs or 1)  # of a loop
        return self.overhead * rounds + _WORK_OF_A_CALL * len(self.calls)

    @cached_property
    def batched_cost(self) -> float:
        """The work for one hypothesis among many."""
        layers = (layer.directions * member_work(layer, feed.steps * feed.batch) for _, layer, feed in self.calls)
        operators = (call.operator.work(call.rows) for call in self.parts.operators.values())
        return self.outside_cost + sum(layers) + max(self.parts.runs, 1) * sum(operators)

    @cached_property
    def pass_cost(self) -> float:
        """The work for one hypothesis by itself."""
        loops = (layer.directions * loop_work(feed.steps, layer.R[0].size) for _, layer, feed in self.calls)
        return self.batched_cost + sum(loops) + _WORK_OF_A_VALUE * self.values

    @property
    def is_costly(self) -> bool:
        return self.pass_cost > _COSTLY

    @cached_property
    def tolerances(self) -> Tolerances:
        """Those of the program as declared. They are kept, since measuring its gains takes passes."""
        return self.tolerances_for({}, self._as_declared)

    def tolerances_for(self, conventions: Mapping[str, Conventions], outputs: Tensors) -> Tolerances:
        draws = 1 if self.pass_cost > _VERY_COSTLY else 3
        return Tolerances(outputs, partial(self.evaluate, conventions), draws, labels=self.labels)

    def evaluate(
        self, conventions: Mapping[str, Conventions], arithmetic: Arithmetic = EXACT, program: Program | None = None
    ) -> Tensors:
        """Return the program's values of the observed outputs. Each step starts from `observed_states`, if any."""
        count(self.outside_cost + _WORK_OF_A_VALUE * self.values)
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
            outputs = drive((program or self.program)(), self._forced(conventions, arithmetic))
        return {name: np.asarray(outputs[name], dtype=np.float64) for name in self.observed}

    def _forced(self, conventions: Mapping[str, Conventions], arithmetic: Arithmetic) -> Callable[[LayerCall], Tensors]:
        states = self.observed_states
        assert states is not None
        return lambda call: run(
            call.layer,
            call.feed,
            conventions.get(call.node, AS_DECLARED),
            arithmetic=arithmetic,
            forced_states=states[: call.feed.steps],
        )


def _is_whole(tensor: Array) -> bool:
    return bool(np.any(tensor) and np.isfinite(tensor).all() and np.array_equal(tensor, np.round(tensor)))
