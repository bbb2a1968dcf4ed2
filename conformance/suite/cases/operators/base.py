"""What the two families share: one node with a state, called on a whole sequence and maybe on its pieces."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import prod
from typing import Any, ClassVar, Literal

import numpy as np

from conformance.attribution.verdicts import Diagnosis
from conformance.errors import InputError
from conformance.execution.script import ModelCall, Script, taken
from conformance.execution.sessions import Sessions
from conformance.exporters.base import ModelSource
from conformance.exporters.case_models import OperatorSource
from conformance.networks.network import numpy_dtype
from conformance.networks.operator_node import PAST, PRESENT, OperatorNode
from conformance.reference.layer import Array, Tensors
from conformance.reference.program import Run
from conformance.reference.tolerance import PRECISIONS
from conformance.reference.variation import call_operator
from conformance.suite.cases.base import Feature, Golden, Mismatch, SecondOpinion, Traits, outputs_on
from conformance.suite.cases.optional import PartlyStored, T
from conformance.suite.cases.prefixes import prefixed

Shapes = dict[str, tuple[int, ...]]
OPSETS = {"opset27": 27, "opset29": 29}  # the other nodes are onnxruntime's own
_MOST_STORED, _MOST_VALUES = 8000, 50_000_000
_MOST_EXPORTED_STEPS = 8  # torch's exporters unroll the loop
_SECONDS_FOR_A_VALUE = 3e-8


@dataclass(frozen=True, kw_only=True)
class OperatorCase(PartlyStored):
    sizes: ClassVar[tuple[str, ...]]  # the keys that count something

    node: str = "opset27"
    steps: int = 6
    batch: int = 2
    initial: Literal["all", "none"] = "all"
    prefill: int = 0  # so many tokens go in one call, and each of the rest in its own

    def __post_init__(self) -> None:
        for key in ("steps", "batch", *self.sizes):
            if getattr(self, key) < 1:
                raise InputError(f"{key} has to be at least 1")
        if conflict := self.conflict(vars(self)):
            raise InputError(conflict)
        if self.values > _MOST_VALUES:
            raise InputError(f"{self.id} holds more than {_MOST_VALUES:,} values, which is the limit")

    @classmethod
    def conflict(cls, keys: Mapping[str, Any]) -> str | None:
        if not 0 <= keys.get("prefill", 0) < keys.get("steps", np.inf):
            return "prefill has to be less than steps, or 0 for none"
        return None

    @property
    @abstractmethod
    def operator(self) -> str: ...

    @property
    @abstractmethod
    def attributes(self) -> dict[str, Any]: ...

    @abstractmethod
    def token_shapes(self, steps: int) -> tuple[Shapes, Shapes]:
        """Return the shapes of the inputs and of the outputs that have an entry for each token."""

    @property
    @abstractmethod
    def state_shape(self) -> tuple[int, ...]: ...

    @property
    def weight_shapes(self) -> Shapes:
        return {}

    @property
    def time_axis(self) -> int:
        return 1

    @property
    def state_dtype(self) -> str:
        return self.dtype

    def closing_words(self) -> Iterator[str]:
        """Yield the parts of the id that both families have."""
        yield "nostate" * (self.initial == "none")
        yield f"prefill{self.prefill}" * bool(self.prefill)
        yield "".join(f"{c}{getattr(self, k)}" for k, c in (("steps", "t"), ("batch", "n")) if k in self.definition)
        yield self.node.replace("opset", "op")

    def draw(self, random: np.random.RandomState) -> Tensors:
        shapes = self.token_shapes(self.steps)[0] | self.weight_shapes
        if self.initial == "all":
            shapes[PAST] = self.state_shape
        return {name: random.uniform(-1, 1, shape) for name, shape in shapes.items()}

    @cached_property
    def values(self) -> int:
        inputs, outputs = self.token_shapes(self.steps)
        results = (1 + bool(self.prefill)) * sum(map(prod, [*outputs.values(), self.state_shape]))
        return results + sum(map(prod, [*inputs.values(), *self.weight_shapes.values(), self.state_shape]))

    @property
    def is_large(self) -> bool:
        return self.values > _MOST_STORED

    def later_inputs(self, given: Tensors) -> Tensors:
        return {}

    def stored_part(self, golden: Golden) -> Golden:
        return golden

    def with_repeats(self, outputs: dict[str, T]) -> dict[str, T]:
        return outputs

    @property
    def features(self) -> dict[str, Feature]:
        return super().features | {"operator": self.operator}

    @cached_property
    def traits(self) -> Traits:
        is_standard = self.node in OPSETS  # for torch, onnxruntime's nodes would only repeat these cases
        is_short = self.steps <= _MOST_EXPORTED_STEPS and not self.is_large
        is_exported = is_standard and self.dtype != "bfloat16"  # their opset has no Conv of that type
        exports = {
            "node": True,
            None: is_standard or bool(getattr(self, "samples", "")),
            "torchscript": is_exported and is_short and bool(self.isolates or self.dynamo),
            "dynamo": is_exported and self.dynamo,
        }
        return self.traits_with(exports, model_count=3 if self.prefill else 1)

    def cost(self, export: str | None) -> float:
        return super().cost(export) + _SECONDS_FOR_A_VALUE * self.values

    def _inputs(self, given: Tensors, start: int, stop: int) -> Tensors:
        """Return the inputs for these tokens, with the initial state."""
        inputs = {name: tensor for name, tensor in given.items() if name not in self.weight_shapes}
        if stop - start < self.steps:
            for name in self.token_shapes(1)[0]:
                inputs[name] = inputs[name].take(range(start, stop), self.time_axis)
        return inputs

    def _output_shapes(self, steps: int) -> Shapes:
        tokens = self.token_shapes(steps)[1]
        return {"output": tokens["output"], PRESENT: self.state_shape} | tokens

    def _script(self, given: Tensors) -> Script:
        whole = yield ModelCall(self._inputs(given, 0, self.steps))
        if not self.prefill:
            return whole
        answers: list[Tensors] = []
        for start, stop in [(0, self.prefill), *((at, at + 1) for at in range(self.prefill, self.steps))]:
            state = {PAST: answers[-1][PRESENT]} if start else {}
            answer = yield ModelCall(self._inputs(given, start, stop) | state, "decode" if start else "prefill")
            answers.append({name: taken(answer, name, s) for name, s in self._output_shapes(stop - start).items()})
        joined = {n: np.concatenate([answer[n] for answer in answers], self.time_axis) for n in self.token_shapes(1)[1]}
        return prefixed("whole/", whole) | prefixed("decoded/", answers[-1] | joined)

    def program(self, given: Tensors) -> Run:
        from conformance.graphs.state_operators import FORMS

        yield from ()  # it calls no RNN, GRU or LSTM
        form, script, names = FORMS[self.operator], self._script(given), list(self._output_shapes(1))
        call = next(script)
        while True:
            tensors = {name: given[name] for name in self.weight_shapes} | call.inputs
            by_role = {form.past if name == PAST else name: _as(tensor, "float64") for name, tensor in tensors.items()}
            label = f"{self.operator} {call.part}".strip()
            results = form.compute(by_role, self.attributes, len(names), partial(call_operator, label))
            try:
                call = script.send(dict(zip(names, results, strict=True)))
            except StopIteration as finished:
                outputs: Tensors = finished.value
                return outputs

    def _typed(self, inputs: Tensors) -> Tensors:
        return {name: _as(tensor, self.dtype) for name, tensor in inputs.items()}

    def models(self, golden: Golden) -> Mapping[str, ModelSource]:
        weights = {name: golden.given[name] for name in self.weight_shapes}

        def source(steps: int, state: Tensors) -> OperatorSource:
            tensors = weights, self._typed(self._inputs(golden.given, 0, steps) | state), self._output_shapes(steps)
            types = self.dtype, self.state_dtype
            return OperatorSource(OperatorNode(self.operator, OPSETS.get(self.node), self.attributes, *tensors, *types))

        models = {"": source(self.steps, {})}
        if self.prefill:
            models |= {"prefill": source(self.prefill, {}), "decode": source(1, {PAST: np.zeros(self.state_shape)})}
        return models

    def calls(self, golden: Golden, sessions: Sessions) -> Tensors:
        return sessions.play(self._script(golden.given), prepare=self._typed)

    def second_opinions(self, golden: Golden) -> Iterator[SecondOpinion]:
        exact = outputs_on(replace(self, dtype="float64"), "torch", None, golden)
        yield "torch float64", exact, PRECISIONS["float64"]

    def diagnose(self, mismatch: Mismatch) -> Diagnosis:
        """Name the operator in every cause, since a report chooses the rule that was broken by that."""
        found = super().diagnose(mismatch)
        causes, *alternatives = (
            tuple(dict.fromkeys(replace(cause, node=self.operator) for cause in causes))
            for causes in (found.causes, *found.alternatives)
        )
        return replace(found, causes=causes, alternatives=tuple(alternatives))


def _as(tensor: Array, dtype: str) -> Array:
    """Return a copy in this floating-point type. Integers keep theirs."""
    return np.array(tensor, tensor.dtype if tensor.dtype.kind == "i" else numpy_dtype(dtype), order="C")
