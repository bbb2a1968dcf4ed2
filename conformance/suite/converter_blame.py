"""Whether wrong outputs come from a runtime or from the converter that it needs."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from conformance.attribution.observation import Observation
from conformance.reference.comparison import Expected, compare

if TYPE_CHECKING:
    from conformance.suite.cases.base import Mismatch
    from conformance.suite.check import Check

OPENING = "The fault is in "


def whose_fault(check: "Check", mismatch: "Mismatch") -> str | None:
    """Return a sentence that says so, from the converted model computed without the runtime. None if it cannot tell."""
    alone = check.pipeline.runtime.converter_alone()
    # An earlier stage is code that the converter wrote from the model, and a project runs no code but its own.
    if alone is None or (check.case.traits.model and not alone.is_whole):
        return None
    seen = replace(check, stand_in=alone.runtime).observe()
    if not isinstance(seen, Observation):
        return None
    runtime, converter = check.target.runtime, alone.converter
    if check.compare(seen).comparison.passes:
        suspects = runtime if alone.is_whole else f"{runtime} or in the last stage of {converter}"
        return f"{OPENING}{suspects}: what {converter} made of the model is right when it is computed by other means."
    # A converter's fault may lie beside one of the runtime, so the wrong outputs have to be the same ones.
    if seen.outputs.keys() >= mismatch.observed.keys() and _agree(seen, mismatch):
        return f"{OPENING}the converter, {converter}: what it writes gives the same wrong outputs without {runtime}."
    return None


def _agree(seen: Observation, mismatch: "Mismatch") -> bool:
    observed = {name: np.asarray(tensor, float) for name, tensor in mismatch.observed.items()}
    limits = {name: np.max(mismatch.expected.limits[name]) for name in observed}  # a shape may be what is wrong
    return bool(observed) and compare(seen.outputs, Expected(observed, limits)).passes
