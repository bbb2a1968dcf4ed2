"""A whole model against the outputs that another implementation gave."""

from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import product

import numpy as np
import onnx

from conformance.attribution import doubts
from conformance.attribution.describing.locate import first_divergence
from conformance.attribution.evidence import Evidence, combined
from conformance.attribution.notes import Advice, Detail
from conformance.attribution.trial import Trial
from conformance.causes import Change
from conformance.diagnosis.arrays.matching import (
    Arrangement,
    NamedArrays,
    Shape,
    all_renamed,
    arrangements,
    assigned,
    is_unnamed,
)
from conformance.diagnosis.arrays.model_inputs import ports_of
from conformance.diagnosis.evaluation.evaluators import Evaluators
from conformance.diagnosis.locating.observed_program import ObservedProgram, cases_for, judge_best
from conformance.diagnosis.locating.output_views import Views
from conformance.diagnosis.locating.wrong_shape import as_another_tensor
from conformance.errors import ConformanceError, InputError
from conformance.graphs.interpreting.interpreter import Interpreter
from conformance.graphs.nodes import is_recurrent
from conformance.graphs.state_operators import state_operators
from conformance.graphs.structure import quantized_recurrence
from conformance.graphs.walking import needed_nodes
from conformance.reference.convention import Call, Convention
from conformance.reference.layer import Array, Tensors
from conformance.reference.program import Program, evaluate
from conformance.reference.tolerance import PRECISIONS
from conformance.wording import listed

# Operators that move or measure values, and so are not where a difference comes from.
_PLUMBING = frozenset(
    "Cast Concat ConstantOfShape Equal Expand Flatten Gather Identity If Not Reshape Shape Size Slice Split Squeeze "  # noqa: SIM905
    "Transpose Unsqueeze".split()
)


def matched_outputs(model: onnx.ModelProto, inputs: NamedArrays, given: NamedArrays) -> NamedArrays:
    """Return every array under the graph's name for it. Values inside the top graph may be named as well."""
    names = [value.name for value in model.graph.output]
    inner = [name for node in model.graph.node for name in node.output if name]
    keys = assigned(given, names, _fits_by_shape(model, inputs), inner)
    sequences = [node.output[0] for node in model.graph.node if is_recurrent(node) and any(node.output[:1])]
    if sequences and "Y" in given.arrays and "Y" not in keys.values():  # as the advice to save it calls it
        keys.setdefault(sequences[-1], "Y")
    return all_renamed(given, keys, "output", names)


def output_shapes(model: onnx.ModelProto, inputs: Tensors) -> dict[str, Shape]:
    """Return the shapes of the model's outputs for these inputs."""
    graph = Interpreter(model, [value.name for value in model.graph.output], inputs, evaluators=Evaluators())
    program = graph.program(inputs)
    return Views.of(program).shapes or _shapes(program)


def _fits_by_shape(model: onnx.ModelProto, inputs: NamedArrays) -> Callable[[str, Array], bool]:
    shapes = cache(lambda: output_shapes(model, inputs.arrays))
    return lambda name, array: bool(arrangements(array.shape, shapes()[name]))


def doubting_the_names(
    result: Evidence, model: onnx.ModelProto, inputs: NamedArrays, given: NamedArrays, taken: NamedArrays
) -> Evidence:
    """Return the evidence with a note or a doubt, if an unnamed array could be another output of its shape.

    It may be c in place of h, say. A fault is then no more than a guess.
    """
    names = [value.name for value in model.graph.output]
    if result.is_exact or not is_unnamed(given) or len(taken.arrays) >= len(names):
        return result
    fits = _fits_by_shape(model, inputs)
    for name, other in product(taken.arrays, names):
        if other not in taken.arrays and fits(other, taken.arrays[name]):
            renamed = taken.renamed({other if key == name else key: key for key in taken.arrays})
            if diagnose_outputs(model, inputs, renamed, budget=0)[1].is_exact:
                return Evidence(error=result.error).doubting(doubts.unnamed_output(name, other))
            result = result.noting(f"An unnamed array is taken as {name}. If it is {other}, save it under that name.")
    return result


def diagnose_outputs(
    model: onnx.ModelProto,
    inputs: NamedArrays,
    outputs: NamedArrays,
    budget: float = 1.0,
    evaluators: Evaluators | None = None,
) -> tuple[ObservedProgram, Evidence]:
    """Return the case, with the outputs in the graph's shapes, and the evidence on it.

    `inputs` and `outputs` are already keyed by the graph's names.
    """
    evaluators = evaluators or Evaluators()
    graph = Interpreter(model, list(outputs.arrays), inputs.arrays, evaluators=evaluators)
    case, result = _judged(graph, inputs, outputs, budget)
    if budget and not result.is_reproduced:
        evaluators.doubt_all()
        graph = Interpreter(model, list(outputs.arrays), inputs.arrays, evaluators=evaluators)
        evaluate(graph.program(inputs.arrays))
        if evaluators.has_overruled:
            case, result = _judged(graph, inputs, outputs, budget)
        if evaluators.is_disputed and not result.is_reproduced:
            dispute = doubts.cannot_tell(
                "One of the model's operators cannot be computed reliably here, so the difference may be no fault."
            )
            result = replace(result, notes=()).doubting(dispute)
    return case, result.noting(*evaluators.notes)


def _judged(
    graph: Interpreter, inputs: NamedArrays, outputs: NamedArrays, budget: float
) -> tuple[ObservedProgram, Evidence]:
    program, precision = graph.program(inputs.arrays), PRECISIONS[graph.precision]
    views = Views.of(program)
    perturbed = [graph.program(moved) for moved in inputs.perturbed(precision.unit)]
    choices, shapes = _readings(graph, program, views, outputs)
    case = ObservedProgram(program, views, outputs, precision, perturbed, graph.overhead, budget)
    if misfits := [name for name, ways in choices.items() if not ways]:
        parts = [_of_another_shape(case, name, shapes[name]) for name in misfits]
        if others := {name: name for name in choices if name not in misfits}:
            rest = Interpreter(graph.lifted.original, list(others), inputs.arrays, evaluators=graph.evaluators)
            parts.append(_judged(rest, inputs, outputs.renamed(others), budget)[1])
        return case, combined(parts)
    case, result = judge_best(cases_for(case, choices))
    result = result.allowing(is_empty_row_at_zero)
    if not result.is_reproduced:
        result = _at_the_first_wrong_value(result, graph, case)
    return case, _placed(without_idle_R(result, graph), graph, case)


def _at_the_first_wrong_value(found: Evidence, graph: Interpreter, case: ObservedProgram) -> Evidence:
    """Place the difference at the first wrong value in the graph's order, if values inside it were saved too."""
    model, problem = graph.lifted.original, case.problem
    makers = {name: node for node in needed_nodes(model.graph, problem.observed) for name in node.output}
    saved = [name for name in makers if name in problem.observed]
    is_at_a_layer = found.place is not None and found.place.node is not None
    if is_at_a_layer or {value.name for value in model.graph.output}.issuperset(saved):
        return found
    declared = Trial(problem)
    place = first_divergence({name: problem.observed[name] for name in saved}, declared.outputs, declared.limits())
    if place is None:
        return found
    before = {name for node in needed_nodes(model.graph, [place.output]) for name in node.output}
    right, maker = [name for name in saved if name in before and name != place.output], makers[place.output]
    note = f'The first wrong value is "{place.output}", from the {maker.op_type} node "{maker.name or place.output}".'
    if right:
        note += f' The fault lies between it and "{right[-1]}", which is right.'
    return replace(found, place=place, notes=(note, *found.notes))


def without_idle_R(found: Evidence, graph: Interpreter) -> Evidence:
    """Drop the doubt that R is untested if no input could test it: the model takes one step, from a constant state."""
    is_fixed = all(
        port.axes is not None and all(isinstance(size, int) for size in port.axes) for port in ports_of(graph.model)
    )
    is_one_step = all(
        step.given and step.given[0].shape[step.layout] == 1 and graph.varying.isdisjoint(step.node.input[5:])
        for step in graph.steps.values()
    )
    return found.without_doubts(["untested-R"]) if is_fixed and is_one_step else found


def is_empty_row_at_zero(change: Change) -> bool:
    """Return whether the change ends an empty row with zeros, as runtimes do.

    Under any other allowed reading, two sides would still differ.
    """
    return change.name == "padding.empty-rows-zero"


def _shapes(
    program: Program, conventions: Mapping[str, tuple[Convention, Convention]] | None = None
) -> dict[str, Shape]:
    outputs = evaluate(program, conventions)
    if sequences := [name for name, output in outputs.items() if isinstance(output, list)]:
        raise InputError(f"the output {sequences[0]} is a sequence, and only tensors can be compared")
    return {name: np.shape(output) for name, output in outputs.items()}


def _readings(
    graph: Interpreter, program: Program, views: Views, outputs: NamedArrays
) -> tuple[dict[str, list[Arrangement]], dict[str, Shape]]:
    """Return the ways to read each array, which may be none, and the shapes of the model's outputs."""
    layout = max((step.layout for step in graph.steps.values()), default=0)

    def fitting(shapes: Mapping[str, Shape]) -> dict[str, list[Arrangement]]:
        return {name: arrangements(array.shape, shapes[name], layout=layout) for name, array in outputs.arrays.items()}

    if views.shapes and all(fitting(views.shapes).values()):
        return fitting(views.shapes), views.shapes
    shapes = _shapes(program)
    if not all(fitting(shapes).values()):
        with suppress(ConformanceError):  # a side that takes batch for time gives states of another shape
            swapped = Convention(call=Call(batch_is_time=True))
            others = fitting(_shapes(program, dict.fromkeys(graph.steps, (swapped, swapped))))
            if all(others.values()):
                return others, shapes
    return fitting(shapes), shapes


def _of_another_shape(case: ObservedProgram, name: str, shape: Shape) -> Evidence:
    if found := as_another_tensor(name, str(list(shape)), case.observed, case.program, case.precision):
        return found
    raise InputError(
        f"expected the output {name} with shape {list(shape)}, or as torch or Keras would have it; found "
        f"{list(case.observed.arrays[name].shape)}, which is no part or rearrangement of a recurrent node's outputs"
    )


def not_analysed(graph: Interpreter) -> list[str]:
    """Return notes on the recurrence in the model in which no cause can be named."""
    notes = [
        f'The {node.op_type} node "{node.name or max(node.output, default=0)}" is '
        f"{'quantized' if 'Quant' in node.op_type else 'not an ONNX operator'}, "
        "and cannot be analysed; diagnose the floating-point model that it came from."
        for node in quantized_recurrence(graph.model)
    ]
    notes += [f"{other} Only faults in its stored tensors can be named." for other in graph.lifted.others]
    if not graph.nodes and not state_operators(graph.model) and not notes:
        notes.append("The model has no RNN, GRU or LSTM, so only faults in its stored tensors can be named.")
    return notes


def not_reached(graph: Interpreter) -> list[str]:
    """Return a note on the recurrent nodes that these inputs and outputs do not use."""
    idle = [f'"{label}"' for label in graph.nodes if label not in graph.steps or not graph.steps[label].given]
    return [f"Not checked, as these inputs and outputs do not use them: {listed(idle)}."] if idle else []


def _placed(result: Evidence, graph: Interpreter, case: ObservedProgram) -> Evidence:
    """Say where else a difference could lie, and what was not looked at."""
    notes, where = not_analysed(graph), result.place
    reached = [step for step in graph.steps.values() if step.given]
    if not result.is_reproduced and where is not None:
        if not graph.nodes:
            notes += _values_to_save(graph, case)
        elif not reached or (where.node is None and where.output not in graph.downstream):
            if not notes:
                notes.append(f"The difference arises outside the recurrent nodes: {where.output} depends on none.")
            result = replace(result, notes=(), doubts=tuple(doubt for doubt in result.doubts if not doubt.excuses))
        elif not result.is_outside and not result.is_understood:
            notes += _other_places(graph, case, shown=where.node is not None)
    if result.is_reproduced and not quantized_recurrence(graph.model):
        notes = [Detail(note) for note in notes]
    return result.noting(*notes, *not_reached(graph))


def _values_to_save(graph: Interpreter, case: ObservedProgram) -> list[str]:
    """Return the advice to save values from inside a model that has no RNN, GRU or LSTM."""
    nodes = [
        node
        for node in graph.operators
        if node.op_type in ("Conv", "Gemm", "MatMul") and graph.tensors.keys() & node.input
    ]
    top = {name for node in graph.lifted.original.graph.node for name in node.output}
    names = [node.output[0] for node in (*state_operators(graph.model).values(), *nodes)]
    wanted = [f'"{name}"' for name in names if name in top and name not in case.observed.arrays]
    advice = (
        f"To find where it starts, save values from inside your code too, such as {listed(wanted, 3)}, and add them to "
        "--outputs under the graph's names."
    )
    return [Advice(advice)] if wanted else []


def _other_places(graph: Interpreter, case: ObservedProgram, shown: bool) -> list[str]:
    """Return a note on the other operators in which the difference may arise.

    `shown` says that the difference is already there in a recurrent node's own outputs.
    """
    varying = [node for node in graph.operators if not (shown and graph.downstream.intersection(node.output))]
    computing = Counter(
        node.op_type
        for node in varying
        if graph.types.get(node.output[0]) and (node.op_type not in _PLUMBING or _is_lookup(node, graph))
    )
    if not computing:
        return []
    top = {name for node in graph.lifted.original.graph.node for name in node.output}
    ends = [name for step in graph.steps.values() if step.given for name in (step.node.input[0], *step.node.output[:1])]
    wanted = [f'"{name}"' for name in ends if name in top and name not in case.observed.arrays]
    where = "before" if shown else "outside"
    note = f"The difference may arise in the recurrent nodes, or {where} them in {listed(list(computing))}."
    advice = (
        "To tell which, save what goes into each recurrent layer of your code and what comes out of it. Add those to "
        f"--outputs under the graph's names, in turn: {listed(wanted)}."
    )
    return [note, Advice(advice)] if wanted else [note]


def _is_lookup(node: onnx.NodeProto, graph: Interpreter) -> bool:
    return node.op_type == "Gather" and node.input[0] not in graph.varying
