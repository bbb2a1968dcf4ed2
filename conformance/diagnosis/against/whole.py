"""A model against a source that can be run too, since equal weights can still be connected in other ways."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx

from conformance.attribution import doubts
from conformance.attribution.evidence import Evidence
from conformance.attribution.notes import Detail
from conformance.diagnosis.arrays.accepted_inputs import accepted_inputs
from conformance.diagnosis.arrays.matching import NamedArrays, arrangements, load_arrays
from conformance.diagnosis.arrays.model_inputs import Sizes, matched_inputs
from conformance.diagnosis.evaluation.probes import probe_of
from conformance.diagnosis.locating.observed_program import ObservedProgram
from conformance.diagnosis.with_outputs import diagnose_outputs, output_shapes
from conformance.errors import InputError
from conformance.reference.layer import Tensors
from conformance.reference.tolerance import PRECISIONS
from conformance.wording import listed

NOT_RUN = "Only weights are compared. To check how the layers are connected too, give --inputs and --outputs instead."


@dataclass(frozen=True)
class WholeSource:
    model: onnx.ModelProto
    given: NamedArrays  # the user's inputs; the rest are made up
    sizes: Sizes
    seed: int

    def run_beside(self, model: onnx.ModelProto, budget: float) -> tuple[NamedArrays, ObservedProgram, Evidence]:
        """Return the inputs that both were run on, and the model held against the source's outputs."""
        matched = matched_inputs(model, self.given, complete=False)
        graph, inputs = accepted_inputs(model, matched.arrays, self.sizes, self.seed)
        outputs, fed = outputs_of_source(self.model, model, inputs, graph.precision), NamedArrays(inputs, {})
        case, found = diagnose_outputs(model, fed, outputs, budget)
        if found.agrees:
            found = found.doubting(*only_for_the_source(matched.unused, self.model))
            found = found.doubting(*with_other_axes(model, inputs, outputs))
            found = replace(found, notes=(Detail("Both models were run."),))
        return fed, case, found.noting(*matched.notes(inputs, self.seed))

    def added_to(self, of_weights: Evidence, model: onnx.ModelProto, budget: float) -> Evidence:
        """Return the evidence on a model whose weights agree with the source's, once both have been run."""
        try:
            found = self.run_beside(model, budget)[2]
        except InputError as error:
            return of_weights.doubting(not_run(error))
        # Only outputs that could have shown a fault settle what the tensors left open.
        left_open = of_weights.doubts if found.doubts else ()
        found = found.without_doubts(doubts.UNTESTED)  # W and R were compared themselves
        if not found.agrees:
            return found.noting("The two models hold the same weights, but compute different outputs from them.")
        arithmetic, notes = of_weights.arithmetic or found.arithmetic, (*of_weights.notes, *found.notes)
        return replace(found.doubting(*left_open), arithmetic=arithmetic, notes=notes)


def only_for_the_source(unused: Sequence[str], source: onnx.ModelProto) -> list[doubts.Doubt]:
    """Return the doubt about given arrays that the source would take, but the model does not."""
    taken = {value.name for value in source.graph.input}
    if lost := [key for key in unused if key in taken]:
        return [doubts.not_checked(f"The source takes {listed(lost)}, but the model has no such input.")]
    return []


def not_run(error: InputError) -> doubts.Doubt:
    return doubts.not_checked(
        f"The two models' outputs were not compared: {error}. To compare weights alone, name the parts with --module."
    )


def outputs_of_source(
    source: onnx.ModelProto, model: onnx.ModelProto, inputs: Tensors, precision: str = "float32"
) -> NamedArrays:
    """Return the source's outputs for the model's inputs, under the model's names.

    Inputs and outputs are paired by name, or else by their order. The outputs of a source that is coarser than the
    model's `precision` are known to its own tolerance only.
    """
    ours, theirs = ([value.name for value in side.graph.output] for side in (model, source))
    if len(ours) != len(theirs):
        raise InputError(f"the model has the outputs {listed(ours)}, and its source {listed(theirs)}")
    try:
        fed = matched_inputs(source, NamedArrays(inputs, {})).arrays
    except InputError:
        fed = matched_inputs(source, load_arrays(list(inputs.values()), "input")).arrays
    graph = accepted_inputs(source, fed, {}, 0)[0]
    expected = probe_of(graph, fed).expected
    if len(expected.values) < len(theirs):
        raise InputError("the source has an output that is a sequence")
    resolution = {}
    if PRECISIONS[graph.precision].bits < PRECISIONS[precision].bits:
        resolution = {name: np.broadcast_to(expected.limits[name], y.shape) for name, y in expected.values.items()}
    names = zip(ours, ours if set(ours) == set(theirs) else theirs, strict=True)
    return NamedArrays(dict(expected.values), resolution).renamed(dict(names))


def with_other_axes(model: onnx.ModelProto, inputs: Tensors, outputs: NamedArrays) -> list[doubts.Doubt]:
    """Return the doubt about an output that has its units on another axis than the source has them."""
    shapes = output_shapes(model, inputs)
    for name, array in outputs.arrays.items():
        if any(reading.is_channels_first for reading in arrangements(array.shape, shapes[name])[:1]):
            words = f"The model gives {name} as {list(shapes[name])}, and its source as {list(array.shape)}."
            return [doubts.not_checked(f"{words} If that is meant, compare them with --inputs and --outputs.")]
    return []
