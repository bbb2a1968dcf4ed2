"""Making up inputs on which a model really runs."""

from collections.abc import Iterator

import numpy as np
import onnx

from conformance.diagnosis.arrays.model_inputs import Sizes, made_up_inputs, ports_of, with_lengths
from conformance.diagnosis.evaluation.evaluators import Evaluators
from conformance.errors import InputError, RefusedError
from conformance.graphs.constants import stored_tensors
from conformance.graphs.interpreting.interpreter import Interpreter
from conformance.reference.layer import Tensors
from conformance.reference.program import evaluate
from conformance.wording import listed


def accepted_inputs(
    model: onnx.ModelProto, known: Tensors, sizes: Sizes, seed: int, evaluators: Evaluators | None = None
) -> tuple[Interpreter, Tensors]:
    """The first inputs on which the graph runs, and the interpreter that has run them."""

    def ran(inputs: Tensors) -> Interpreter:
        graph = Interpreter(
            model, [value.name for value in model.graph.output], inputs, evaluators=evaluators or Evaluators()
        )
        evaluate(graph.program(inputs))
        return graph

    refusals = []
    for inputs in _guesses(model, known, sizes, seed):
        try:
            graph = ran(inputs)
        except (InputError, RefusedError) as error:
            refusals.append(error)
            continue
        steps = min((step.given[0].shape[step.layout] for step in graph.steps.values() if step.given), default=1)
        padded = with_lengths(model, inputs, [name for name in inputs if name not in known], steps)
        if any(padded[name] is not inputs[name] for name in inputs):
            return ran(padded), padded
        return graph, inputs
    if all(port.name in known or port.optional for port in ports_of(model)):
        raise refusals[0]
    raise InputError(
        f"the model runs on none of the inputs that were made up ({refusals[0]}); set their sizes with --size, or give "
        f"them with --inputs. They are {listed([str(port) for port in ports_of(model)])}"
    )


def _guesses(model: onnx.ModelProto, known: Tensors, sizes: Sizes, seed: int) -> Iterator[Tensors]:
    for guess in made_up_inputs(model, known, sizes, seed):
        for constant in _compared_constants(model, known):
            yield guess | constant
        yield guess


def _compared_constants(model: onnx.ModelProto, known: Tensors) -> Iterator[Tensors]:
    """An integer input that the graph compares with a constant, such as a sample rate, is best given that value."""
    tensors = stored_tensors(model.graph)
    scalars = {port.name: port for port in ports_of(model) if port.axes == () and port.dtype.kind == "i"}
    for node in model.graph.node:
        if node.op_type != "Equal":
            continue
        name, other = node.input
        if name in scalars and name not in known and other in tensors:
            yield {name: np.asarray(onnx.numpy_helper.to_array(tensors[other]).flat[0], scalars[name].dtype)}
