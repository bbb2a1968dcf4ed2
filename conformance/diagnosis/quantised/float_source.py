"""A quantised model against its floating-point source: tensor by tensor, layer by layer, and as a whole."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import onnx
from onnx import numpy_helper

from conformance.attribution import doubts
from conformance.attribution.evidence import Evidence, causes_of
from conformance.diagnosis.against.accounting import TensorAccount, account_for
from conformance.diagnosis.against.graph import QuantisedConstant, tensors_in_graph
from conformance.diagnosis.against.named_tensors import NamedTensor
from conformance.diagnosis.against.whole import not_run, only_for_the_source, outputs_of_source, with_other_axes
from conformance.diagnosis.arrays.matching import NamedArrays
from conformance.diagnosis.arrays.model_inputs import Sizes, matched_inputs
from conformance.diagnosis.quantised.quantised_mode import against_outputs, calibrated_inputs
from conformance.diagnosis.quantised.rounding import dithered, words_for
from conformance.diagnosis.quantised.signal_losses import SignalLoss, signal_losses
from conformance.diagnosis.quantised.weight_losses import WeightLoss, weight_loss
from conformance.diagnosis.quantised.within_rounding import with_faults
from conformance.diagnosis.source_weights import SourceWeights
from conformance.errors import InputError
from conformance.files.sources import is_floating
from conformance.graphs.constants import all_stored_tensors
from conformance.graphs.quantised.model import QuantisedModel, has_float_layers, is_quantised
from conformance.graphs.recognition.lifting import lift
from conformance.reference.layer import Array, Tensors

_STEPS_OFF = 1.01  # half a step, or a whole one where a tool rounds down
_QUIET = 0.4  # of the calibrated range, which real data reach only at their peaks
_SURELY_CLIPPED = 0.25  # of a tensor's values, on quiet made-up inputs: calibration data cannot have been that unlike


def against_float(
    original: onnx.ModelProto,
    read: Callable[[], SourceWeights],
    whole: onnx.ModelProto | None,
    given: NamedArrays,
    sizes: Sizes,
    seed: int,
) -> Evidence:
    """Return the evidence on a quantised model, against the floating-point weights or model that it was made from.

    `read` gives the source's recurrent layers. `whole` is the source as a model, if it is one.
    """
    if whole is not None and is_quantised(whole):
        whole = QuantisedModel(whole).dequantised
        read = partial(SourceWeights, whole, None, None, {})
    model, source = QuantisedModel(original).unfused(), None
    try:
        source = read()
    except InputError:
        if whole is None:
            raise
    if source and whole is None and has_float_layers(original):
        exact = source.compare(original, budget=0)
        if exact.is_exact and not exact.doubts:
            return exact
    others = source.others if source else tensors_in_graph(lift(whole).model) if whole else []
    tensors = [*(source.tensors if source else ()), *(_constants(whole.graph) if whole else ())]
    tensors += [] if whole else [tensor.values for tensor in others]
    losses = {weight.name: weight_loss(weight, tensors) for weight in model.weights}
    matched = matched_inputs(model.original, given, complete=False)
    known = matched.arrays
    inputs = calibrated_inputs(model, known, sizes, seed, _QUIET)
    signals = signal_losses(model, inputs)
    notes = _losing_most([loss for loss in losses.values() if loss], signals)

    faults = [loss.fault for loss in losses.values() if loss and loss.fault]
    # The rest is judged with these tensors mended, so that a second fault shows too.
    mended = model.mended({name: loss.source for name, loss in losses.items() if loss and loss.fault})
    found = _of_layers(mended, source)
    account = _of_other_tensors(mended, losses, others, source.modules if source else ())
    is_narrowed = source is not None and source.is_narrowed
    if whole is not None and not is_narrowed and (found is None or found.agrees):
        layers, found = found, _of_whole(mended, whole, inputs, found)
        if not found.doubts:  # the outputs have settled what the tensors left open
            account = replace(account, doubts=())
        elif layers:  # W and R were compared themselves
            found = found.without_doubts(doubts.UNTESTED).doubting(*layers.doubts)
        found = found.doubting(*only_for_the_source(matched.unused, whole))
        notes += matched.notes(inputs, seed)
        if not known and _rests_on_the_inputs(found, signals):
            doubt = "On made-up inputs, a sound model may saturate too. Give real ones with --inputs."
            summaries = [cause.summary for cause in causes_of(found.changes)]
            found = Evidence().doubting(doubts.cannot_tell(" ".join([*summaries, doubt])))
    elif found is not None and found.agrees:
        faults += [loss.fault for loss in signals if loss.fault and (known or _is_sure(loss))][:1]
    if found is None:
        raise InputError("no recurrent layer was found to compare with those weights")
    found = account.added_to(found)
    if faults and found.is_reproduced:
        found = with_faults(replace(found, error=None), faults)
        notes.insert(0, "That error is from a simulation of the model's rounding.")
    else:
        found = replace(found, seen=(*found.seen, *causes_of(faults)))
    return found.noting(*notes)


def _of_other_tensors(
    model: QuantisedModel,
    losses: Mapping[str, WeightLoss | None],
    source: Sequence[NamedTensor],
    modules: Sequence[str],
) -> TensorAccount:
    """Account for the tensors that are not recurrent weights. Each may be off by a step of its codes."""
    stored = {}
    for weight in model.weights:
        loss = losses[weight.name]
        cut = np.abs(weight.values - loss.source) if loss else 0.0  # outliers that a tool has cut on purpose
        slack = np.broadcast_to(np.maximum(_STEPS_OFF * weight.steps, cut), weight.codes.shape)
        stored[weight.name] = QuantisedConstant(weight.label, slack.swapaxes(-1, -2) if weight.transposed else slack)
    lifted = lift(model.dequantised)
    if lifted.others:
        return TensorAccount(
            doubts=[doubts.not_checked(f"{other} Its weights cannot be compared.") for other in lifted.others]
        )
    return account_for(tensors_in_graph(lifted.model, modules, stored), source)


def _of_layers(model: QuantisedModel, source: SourceWeights | None) -> Evidence | None:
    if source is None:
        return None
    try:
        found = source.compare_layers(
            model.dequantised, dithered=[model.form("dequantised", values) for values in dithered(model)]
        )
    except InputError:  # it has no layer that can be read; the whole may still be compared
        return None
    if not found.is_reproduced:
        return found
    found = replace(found, arithmetic=words_for(model))
    if found.agrees:
        return found.noting("The recurrent layers differ from the source's by the rounding of their weights alone.")
    return found.noting("What remains is the rounding of the weights.")


def _of_whole(model: QuantisedModel, whole: onnx.ModelProto, inputs: Tensors, layers: Evidence | None) -> Evidence:
    try:
        outputs = outputs_of_source(whole, model.original, inputs)
    except InputError as error:
        if layers is None:
            raise InputError("the two models share neither a recurrent layer, nor their inputs and outputs") from error
        return layers.doubting(not_run(error))
    return against_outputs(model, NamedArrays(inputs, {}), outputs).doubting(
        *with_other_axes(model.dequantised, inputs, outputs)
    )


def _is_sure(loss: SignalLoss) -> bool:
    return loss.signal.read_as is not None or loss.clipped > _SURELY_CLIPPED


def _rests_on_the_inputs(found: Evidence, signals: Sequence[SignalLoss]) -> bool:
    """Return whether the difference may come from inputs that lie outside the model's calibration."""
    if not found.is_reproduced:
        return any(loss.clipped for loss in signals)
    return any(loss.fault in found.changes and not _is_sure(loss) for loss in signals)


def _losing_most(weights: Sequence[WeightLoss], signals: Sequence[SignalLoss]) -> list[str]:
    parts = []
    if weights:
        worst = max(weights, key=lambda loss: loss.share)
        parts.append(f'of the weights, "{worst.weight.label}" ({worst.share:.2%} of its rms)')
    if signals:
        parts.append(f'of the activations, "{signals[0].signal.source}" ({signals[0].share:.2%} of its rms)')
    return [f"Quantisation loses most: {'; '.join(parts)}."] if parts else []


def _constants(graph: onnx.GraphProto) -> list[Array]:
    tensors = all_stored_tensors(graph)
    return [array for array in map(numpy_helper.to_array, tensors) if is_floating(array.dtype)]
