"""The evidence on a quantised model: whether the error is what its rounding gives, or else the cause."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from conformance.attribution import doubts
from conformance.attribution.evidence import Evidence
from conformance.attribution.problem import Problem
from conformance.attribution.rounding.noise import Noise, rms
from conformance.causes import Change
from conformance.diagnosis.quantised.rounding import SimulatedRounding
from conformance.diagnosis.quantised.signal_losses import signal_losses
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
    rounding: SimulatedRounding, problem: Problem, inputs: Tensors, explain: Callable[[Noise], Evidence]
) -> Evidence:
    """Return the evidence on a quantised model.

    `problem` holds the model dequantised. `explain` gives the evidence on it, allowing for this noise.
    """
    noise, observed = rounding.noise, problem.observed
    scores = {name: seen for name, seen in observed.items() if name not in problem.labels}
    if not rounding.is_damaged:
        return as_rounding(explain(noise), noise, rounding.dequantised, scores, str(rounding))
    faults = [loss.fault for loss in signal_losses(rounding.model, inputs) if loss.fault]
    damage = faults[0].summary if faults else "Some of its computed tensors saturate or are misread."
    written = {name: rounding.dequantised[name] + shift for name, shift in rounding.shift_as_written.items()}
    off = {name: errors(seen, written[name]) for name, seen in observed.items() if seen.shape == written[name].shape}
    error = max((float(difference.max(initial=0.0)) for difference in off.values()), default=np.inf)
    allowed = dict.fromkeys(off, 0.0)
    if (
        len(off) == len(observed)
        and noise.accounts_for(off, dict(allowed))
        and not any(off[name].any() for name in problem.labels)
    ):
        found = as_rounding(Evidence(agrees=True, error=error), noise, written, scores, str(rounding))
        return found.noting(
            f"The outputs are what the quantised model computes, but it loses far more than rounding should. {damage}"
        )
    found = replace(as_rounding(explain(noise), noise, rounding.dequantised, scores, str(rounding)), error=error)
    if not found.is_reproduced:
        return found.noting(damage)
    if faults:
        return with_faults(found, faults[:1])
    return Evidence(error=error, notes=(damage, *found.notes))


def noting_overflow(found: Evidence, model: QuantisedModel) -> Evidence:
    """Return the evidence with a note, if unexplained outputs may come from an integer kernel that overflows."""
    if found.is_reproduced or not any(weight.may_overflow for weight in model.weights):
        return found
    return found.noting(_OVERFLOW)


def with_faults(found: Evidence, faults: Sequence[Change]) -> Evidence:
    """Return the evidence with these faults in every explanation. `found` is what holds once they are mended."""
    return found.explained_by([(*faults, *changes) for changes in found.explanations or [()]], found.error_after)


def as_rounding(found: Evidence, noise: Noise, expected: Tensors, observed: Tensors, words: str) -> Evidence:
    """Return `found` with the arithmetic that it was allowed, so that it cannot be a `match`."""
    if not observed:  # labels alone, which get no allowance
        return replace(found, arithmetic=words)
    size = rms(draw[name] for draw in noise.draws for name in observed)
    note = f"Rounding to {words} should give an error of about {size:.1e} (rms)"
    if not found.is_reproduced:
        return found.noting(f"{note}, which does not account for this.")
    found = replace(found, arithmetic=words)
    if found.explanations:
        return found.noting(f"{note}, and accounts for what remains.")
    if all(_is_drowned(noise, name, observed) for name in observed):
        found = found.doubting(doubts.DROWNED)
    actual = rms(errors(seen, expected[name]) for name, seen in observed.items())
    return found.noting(f"{note}; it is {actual:.1e}.")


def _is_drowned(noise: Noise, name: str, observed: Tensors) -> bool:
    values = np.nan_to_num(observed[name], posinf=0, neginf=0)
    return rms(draw[name] for draw in noise.draws) > _DROWNED * rms([values])
