"""The verdict on a quantised model: `precision` if the error is what its rounding gives, or else the cause."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from conformance.attribution.attribute import Attribution, named_as
from conformance.attribution.problem import Problem
from conformance.attribution.rounding.noise import Noise, rms
from conformance.attribution.verdicts import Diagnosis
from conformance.causes import Change
from conformance.diagnosis.locating.judging import noting
from conformance.diagnosis.quantised.rounding import Rounding
from conformance.diagnosis.quantised.signals import signal_losses
from conformance.graphs.quantised.model import QuantisedModel
from conformance.reference.comparison import errors
from conformance.reference.layer import Tensors

QUANTISE_AGAIN = "its scales were chosen for the weights as they are; repair the float model, and quantise that again"
_OVERFLOW = (
    "Not tested: on x86 without VNNI, kernels such as onnxruntime's cut sums of two products off at 16 bits, and these "
    "int8 weights are large enough for that. To rule it out, quantise with reduce_range."
)
_DROWNED = 0.3  # of the outputs' spread: under more noise, a swapped gate would not show


def judged(
    rounding: Rounding, problem: Problem, inputs: Tensors, explain: Callable[[Noise], Attribution]
) -> Attribution:
    """`problem` holds the model as it is meant. `explain` gives its verdict, allowing for this noise."""
    noise, observed = rounding.noise, problem.observed
    if not rounding.is_damaged:
        return as_rounding(explain(noise), noise, rounding.meant, observed, str(rounding))
    faults = [loss.fault for loss in signal_losses(rounding.model, inputs) if loss.fault]
    damage = faults[0].summary if faults else "Some of its computed tensors saturate or are misread."
    written = {name: rounding.meant[name] + shift for name, shift in rounding.shift_as_written.items()}
    off = {name: errors(seen, written[name]) for name, seen in observed.items() if seen.shape == written[name].shape}
    error = max((float(each.max(initial=0.0)) for each in off.values()), default=np.inf)
    if len(off) == len(observed) and noise.accounts_for(off, dict.fromkeys(off, 0.0)):
        found = as_rounding(Attribution(Diagnosis("match", error=error)), noise, written, observed, str(rounding))
        return noting(found, f"The outputs are the model's own, but it loses far more than rounding here. {damage}")
    found = as_rounding(explain(noise), noise, rounding.meant, observed, str(rounding))
    found = replace(found, diagnosis=replace(found.diagnosis, error=error))
    if found.diagnosis.verdict == "precision" or found.diagnosis.is_named:
        if faults:
            return with_faults(found, faults[:1])
        return Attribution(Diagnosis("unexplained", error=error, notes=(damage, *found.diagnosis.notes)))
    return noting(found, damage)


def noting_overflow(found: Attribution, model: QuantisedModel) -> Attribution:
    """For outputs that an integer kernel may have computed."""
    if found.diagnosis.verdict != "unexplained" or not any(weight.may_overflow for weight in model.weights):
        return found
    return noting(found, _OVERFLOW)


def with_faults(found: Attribution, faults: Sequence[Change]) -> Attribution:
    """`found` holds once these tensors are mended."""
    sets = [(*faults, *each) for each in found.alternatives or [found.changes]]
    return named_as(found, sets, found.diagnosis.error_after)


def as_rounding(found: Attribution, noise: Noise, expected: Tensors, observed: Tensors, words: str) -> Attribution:
    """Nothing that was allowed this noise is a `match`."""
    diagnosis = found.diagnosis
    size = rms(each for draw in noise.draws for each in draw.values())
    note = f"Rounding to {words} should give an error of about {size:.1e} (rms)"
    if diagnosis.verdict in ("match", "precision"):
        actual = rms(errors(seen, expected[name]) for name, seen in observed.items())
        diagnosis = replace(diagnosis, verdict="precision", precision=words).noting(f"{note}; it is {actual:.1e}.")
        if all(_is_drowned(noise, name, observed) for name in observed):
            drowned = "That is so much of the outputs that a fault could hide in it. Use inputs that move them more."
            diagnosis = replace(diagnosis, verdict="inconclusive", precision=None).noting(drowned)
    elif diagnosis.is_named:
        diagnosis = replace(diagnosis, precision=words).noting(f"{note}, and accounts for what remains.")
    else:
        diagnosis = diagnosis.noting(f"{note}, which does not account for this.")
    return replace(found, diagnosis=diagnosis)


def _is_drowned(noise: Noise, name: str, observed: Tensors) -> bool:
    values = np.nan_to_num(observed[name], posinf=0, neginf=0)
    return rms(draw[name] for draw in noise.draws) > _DROWNED * rms([values])
