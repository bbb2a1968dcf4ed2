"""A model on a runtime: each recurrent node on its real activations, and then the whole, against the reference."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper

from conformance.attribution import doubts
from conformance.attribution.evidence import Evidence, causes_of, combined
from conformance.attribution.examining import examine
from conformance.attribution.notes import Detail
from conformance.attribution.observation import Observation, with_memory_faults
from conformance.attribution.problem import Problem
from conformance.attribution.verdicts import Divergence
from conformance.diagnosis.arrays.accepted_inputs import accepted_inputs
from conformance.diagnosis.arrays.matching import NamedArrays
from conformance.diagnosis.arrays.model_inputs import Sizes, matched_inputs
from conformance.diagnosis.evaluation.evaluators import Evaluators
from conformance.diagnosis.locating.cut_node import CutNode, cut_out
from conformance.diagnosis.runtimes.running import ModelRunner, RepeatedCalls
from conformance.diagnosis.with_outputs import diagnose_outputs, not_analysed, not_reached, without_idle_R
from conformance.errors import RefusedError
from conformance.execution.observing import Refusal
from conformance.execution.pool import Crash
from conformance.graphs.interpreting.interpreter import Interpreter
from conformance.graphs.state_operators import state_operators
from conformance.graphs.structure import quantized_recurrence
from conformance.reference.comparison import Expected, Malformed, compare
from conformance.reference.layer import Tensors, time_first
from conformance.reference.program import evaluate
from conformance.reference.tolerance import PRECISIONS, Precision
from conformance.runtimes.base import Target
from conformance.wording import counted

_WHOLE_BUDGET = 0.05  # its nodes are right by themselves, so a long search of conventions is in vain


class RuntimeEvidence(NamedTuple):
    found: Evidence
    elsewhere: tuple[str, ...] = ()  # recurrent operations that ran off the provider that was asked for


def examine_on_runtime(
    model: onnx.ModelProto, given: NamedArrays, runner: ModelRunner, sizes: Sizes, seed: int
) -> RuntimeEvidence:
    """Return the evidence on a runtime, from each recurrent node by itself and from the whole model."""
    matched, evaluators = matched_inputs(model, given, complete=False), Evaluators(runner.target.runtime)
    graph, inputs = accepted_inputs(model, matched.arrays, sizes, seed, evaluators)
    reached = [step for step in graph.steps.values() if step.given]
    # A runtime never sees the node that stands for a cell of primitive operators.
    cuts = [cut_out(step, graph) for step in reached if step.label not in graph.lifted.cells]
    notes = [*matched.notes(inputs, seed), *not_analysed(graph), *not_reached(graph)]

    whole = runner.repeat(model, inputs)
    if not isinstance(whole, RepeatedCalls):
        return RuntimeEvidence(failed(whole, runner.target, "the model").noting(*notes))
    parts = []
    for cut in cuts:
        outcome = runner.repeat(cut.model, cut.inputs)
        if isinstance(outcome, RepeatedCalls):
            parts.append(over_all_calls(outcome, partial(_of_node, cut, PRECISIONS[graph.precision])))
        else:
            notes.append(f'"{cut.call.node}" does not run by itself, so it is checked only within the model.')
    if not any(part.explanations for part in parts):
        budget = 1.0 if graph.lifted.cells or not graph.nodes else _WHOLE_BUDGET
        overall = over_all_calls(
            whole, partial(of_outputs, graph, inputs, partial(_of_model, graph, inputs, budget, evaluators))
        )
        parts = _with_the_whole(parts, overall, every_node_ran=len(parts) >= max(1, len(reached)))
    found = without_idle_R(combined(parts), graph).noting(*notes, *evaluators.notes)
    if not reached and found.agrees and (graph.nodes or quantized_recurrence(graph.model)):
        found = found.doubting(doubts.not_checked("The outputs agree with float64 all the same."))
    cells, count = len(reached) - len(cuts), len(reached) + len(state_operators(graph.model))
    ran = counted(count, "recurrent layer" if cells else "recurrent node") if count else "The model"
    note = f"{ran} ran on {runner}, {cells} as primitive operators." if cells else Detail(f"{ran} ran on {runner}.")
    return placed(found, whole.seen, runner, note)


def failed(outcome: Refusal | Crash, target: Target, what: str) -> Evidence:
    """Return the evidence of a crash. A refusal is raised."""
    if isinstance(outcome, Refusal):
        raise RefusedError(f"{target.runtime} refuses {what}: {outcome.message}")
    return Evidence(place=Divergence(what, f"{target.runtime} crashed: {outcome.message}"))


def over_all_calls(calls: RepeatedCalls, judge: Callable[[Tensors], Evidence]) -> Evidence:
    """Return the evidence on the first call, or on a later one that is worse."""
    first, *later = calls.answers
    found = judge(first)
    for number, answer in enumerate(later, 2):
        if found.explanations or _is_identical(answer, first):
            continue
        again = judge(answer)
        if found.agrees and not again.agrees:
            found = again.noting(f"This is call {number} of one session, with equal inputs; the first was right.")
        elif not again.explanations:
            found = combined([found, again])
        else:  # the first call's difference has no name, so there is no need for more
            return replace(found, seen=(*found.seen, *causes_of(again.changes)))
    return found


def _with_the_whole(nodes: list[Evidence], whole: Evidence, every_node_ran: bool) -> list[Evidence]:
    """Return the parts that count, of the nodes by themselves and the model as a whole."""
    if not all(node.agrees for node in nodes):
        return [*nodes, whole]
    if not every_node_ran or whole.explanations:
        return [whole]
    # What the final outputs amplify, or hide, is no doubt where each node was checked step by step.
    remaining = whole.without_doubts([doubts.AMPLIFIED, *doubts.UNTESTED])
    if whole.is_excused and not remaining.doubts:
        return nodes
    return [*nodes, remaining]


def _holds_numbers(output: object) -> bool:
    return isinstance(output, np.ndarray) and output.dtype.kind not in "OSU"


def _is_identical(answer: Tensors, first: Tensors) -> bool:
    arrays = {name: output for name, output in first.items() if _holds_numbers(output)}
    exactly = Expected(arrays, dict.fromkeys(arrays, 0.0), {name: array.dtype.name for name, array in arrays.items()})
    return compare(answer, exactly).passes


def _malformed(model: onnx.ModelProto, names: Iterable[str], outputs: Tensors) -> Malformed | None:
    """The first of these tensors that is missing, or of another type than the model declares."""
    kinds = {value.name: value.type.tensor_type.elem_type for value in model.graph.output}
    dtypes = {name: helper.tensor_dtype_to_np_dtype(kind).name for name, kind in kinds.items() if kind}
    no_values = dict.fromkeys(names, np.zeros((0, 0)))  # those are judged later
    return compare(outputs, Expected(no_values, dict.fromkeys(no_values, 0.0), dtypes)).malformed


def _of_node(cut: CutNode, precision: Precision, outputs: Tensors) -> Evidence:
    names = [value.name for value in cut.model.graph.output]
    if flaw := _malformed(cut.model, names, outputs):
        return Evidence(place=Divergence(flaw.output, flaw.what, cut.call.node))
    outputs = {name: outputs[name] for name in names}
    if cut.layout and all(tensor.ndim > 2 for tensor in outputs.values()):
        outputs = {name: time_first(name, tensor) for name, tensor in outputs.items()}
    return examine(Problem.of_call(cut.call, outputs, precision, layout=cut.layout)).allowing()


def of_outputs(
    graph: Interpreter, inputs: Tensors, judge: Callable[[NamedArrays], Evidence], outputs: Tensors
) -> Evidence:
    """Hold a runtime's outputs to the types and shapes of the graph's, and then have their values judged."""
    expected = {name: tensor for name, tensor in evaluate(graph.program(inputs)).items() if _holds_numbers(tensor)}
    if not expected:
        return Evidence().doubting(doubts.cannot_tell("The model has no output of numbers to compare."))
    if flaw := _malformed(graph.model, expected, outputs):
        return Evidence(place=Divergence(flaw.output, flaw.what))
    numbers = {name: np.asarray(outputs[name]) for name in expected}
    for name, seen in numbers.items():
        # A file may hold an output in another framework's shape, but a runtime may not.
        if seen.shape != expected[name].shape:
            shapes = f"the shape is {list(seen.shape)}, not {list(expected[name].shape)}"
            return Evidence(place=Divergence(name, shapes))
    return judge(NamedArrays(numbers, {}))


def _of_model(
    graph: Interpreter, inputs: Tensors, budget: float, evaluators: Evaluators, outputs: NamedArrays
) -> Evidence:
    return diagnose_outputs(graph.lifted.original, NamedArrays(inputs, {}), outputs, budget, evaluators)[1].allowing()


def placed(found: Evidence, seen: Observation, runner: ModelRunner, *if_there: str) -> RuntimeEvidence:
    """Return `found` with what was watched during the calls, and with where they were computed."""
    found = with_memory_faults(found, seen)
    if seen.elsewhere:
        return RuntimeEvidence(found.doubting(doubts.fallback(seen.elsewhere, str(runner))), seen.elsewhere)
    if seen.elsewhere is None:
        if_there = (f"The runtime does not report where it computed, so {runner.target.provider} is assumed.",)
    return RuntimeEvidence(found.noting(*if_there))
