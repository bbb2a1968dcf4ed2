"""The smallest rewrite of a model that the runtimes compute correctly. Nothing is offered that has not run on them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from hashlib import sha256
from itertools import product, takewhile

import onnx

from conformance.diagnosis.arrays.accepted_inputs import accepted_inputs
from conformance.diagnosis.arrays.matching import NamedArrays
from conformance.diagnosis.arrays.model_inputs import Sizes, matched_inputs
from conformance.diagnosis.evaluation.probes import ProbeCall, probes_of
from conformance.diagnosis.on_runtime import examine_on_runtime
from conformance.diagnosis.runtimes.running import ModelRunner, RepeatedCalls
from conformance.errors import NotExpressibleError
from conformance.graphs.interpreting.interpreter import Interpreter
from conformance.graphs.structure import labelled
from conformance.graphs.walking import opset_of
from conformance.reference.comparison import compare, largest_error
from conformance.repair.workarounds.operation import Operation
from conformance.repair.workarounds.plans import Plan, plans_for
from conformance.repair.workarounds.splicing import operations_of, rewritten, with_recent_opset
from conformance.runtimes.base import Target
from conformance.wording import listed

_MOST_TRIMMING = 40  # runs spent on finding the nodes that need less than the others


def workaround(
    model: onnx.ModelProto, given: NamedArrays, targets: Sequence[Target], sizes: Sizes, seed: int
) -> tuple[onnx.ModelProto, str]:
    """The model, and what was done and checked. Raises NotExpressibleError if no rewrite works."""
    known = matched_inputs(model, given, complete=False).arrays
    original, inputs = accepted_inputs(model, known, sizes, seed)
    probes = probes_of(original, inputs, seed)
    graph = accepted_inputs(with_recent_opset(model), inputs, {}, seed)[0]
    with ExitStack() as stack:
        runners = [stack.enter_context(ModelRunner(target)) for target in targets]
        tried = 0
        for base, operations in _starting_points(graph):
            trials = _Trials(base, operations, probes, runners)
            if plans := trials.smallest():
                break
            tried += trials.count
        else:
            raise NotExpressibleError(f"none of {tried} equivalent models is computed correctly there")
    fixed = rewritten(base, operations, plans)
    sentences = _changes(plans)
    if base is not graph.lifted.original:
        sentences.insert(0, "Its cells of primitive operators are taken as recurrent nodes.")
    if opset_of(fixed) != opset_of(model):
        sentences.append(f"Its opset is now {opset_of(fixed)}.")
    if idle := [f'"{label}"' for label in labelled(base) if label not in operations]:
        sentences.append(f"Left as they are, since these inputs do not reach them: {listed(idle)}.")
    where = listed([str(runner) for runner in runners], len(runners))
    sentences.append(f"On {where} it is within {trials.error(plans):.1e} of the original in float64.")
    return fixed, " ".join(sentences)


def _starting_points(graph: Interpreter) -> Iterator[tuple[onnx.ModelProto, dict[str, Operation]]]:
    """The model's own nodes first. Only then are its cells of primitive operators written in other forms too."""
    operations = operations_of(graph)
    if not operations:
        raise NotExpressibleError("the model has no recurrent layer to rewrite")
    if nodes := {label: operation for label, operation in operations.items() if label not in graph.lifted.cells}:
        yield graph.lifted.original, nodes
    if graph.lifted.cells:
        yield graph.model, operations


def _changes(plans: Mapping[str, Plan]) -> list[str]:
    labels: dict[Plan, list[str]] = {}
    for label, plan in plans.items():
        labels.setdefault(plan, []).append(f'"{label}"')
    return [f"At {listed(quoted)}, {plan}." for plan, quoted in labels.items()]


class _Trials:
    def __init__(
        self,
        model: onnx.ModelProto,
        operations: Mapping[str, Operation],
        probes: Sequence[ProbeCall],
        runners: Sequence[ModelRunner],
    ) -> None:
        self._model, self._operations, self._probes = model, operations, probes
        self._runners = runners
        self._errors: dict[bytes, float | None] = {}  # by the model's hash; None for one that does not work

    @property
    def count(self) -> int:
        return len(self._errors)

    def smallest(self) -> dict[str, Plan] | None:
        """The first plan that works for all nodes, and then for each node the least that it needs."""
        for plan in plans_for(list(self._operations.values())):
            plans = {label: plan.for_only(operation) for label, operation in self._operations.items()}
            if self.error(plans) is not None:
                return self._trimmed(plans)
        return None

    def _trimmed(self, plans: dict[str, Plan]) -> dict[str, Plan]:
        if len(plans) == 1:
            return plans
        most = len(self._errors) + _MOST_TRIMMING
        for label, plan in list(plans.items()):
            choices = [{name: kept for name, kept in plans.items() if name != label}]
            smaller = takewhile(plan.__ne__, plans_for([self._operations[label]]))
            choices += [plans | {label: lesser} for lesser in smaller]
            for choice in choices:
                if choice and len(self._errors) < most and self.error(choice) is not None:
                    plans = choice
                    break
        return plans

    def error(self, plans: Mapping[str, Plan]) -> float | None:
        model = rewritten(self._model, self._operations, plans)
        key = sha256(model.SerializeToString()).digest()
        if key not in self._errors:
            error = self._largest_error(model)
            self._errors[key] = error if error is not None and self._layers_are_right(model) else None
        return self._errors[key]

    def _largest_error(self, model: onnx.ModelProto) -> float | None:
        largest = 0.0
        for runner, (inputs, expected) in product(self._runners, self._probes):
            calls = runner.repeat(model, inputs)
            if not isinstance(calls, RepeatedCalls) or calls.seen.elsewhere or calls.seen.faults:
                return None
            for answer in calls.answers:
                if not compare(answer, expected).passes:
                    return None
                for name, values in expected.values.items():
                    largest = max(largest, largest_error(answer[name], values))
        return largest

    def _layers_are_right(self, model: onnx.ModelProto) -> bool:
        """Return whether each layer is right by itself, since a head can hide a fault from these few probes."""
        given = NamedArrays(self._probes[0].inputs, {})
        results = (examine_on_runtime(model, given, runner, {}, 0).found for runner in self._runners)
        return all(not found.seen and (found.is_exact or found.is_excused) for found in results)
