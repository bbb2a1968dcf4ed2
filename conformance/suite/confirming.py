"""The short way to a verdict, for the hundreds of forward cases that fail as a simpler one did.

It costs one pass of the reference for each distinct call. Whatever it cannot confirm goes the long way.
"""

from collections.abc import Sequence

import numpy as np

from conformance.attribution import tuning
from conformance.attribution.decide import decide
from conformance.attribution.describing.locate import first_divergence
from conformance.attribution.evidence import Evidence
from conformance.attribution.experience import Suspect
from conformance.attribution.search.hypotheses import conventions_for
from conformance.attribution.verdicts import Diagnosis, Divergence
from conformance.attribution.weighing import support
from conformance.causes import Change
from conformance.causes.registry import Axis, registry
from conformance.networks.network import Network
from conformance.reference.arithmetic import EXACT, Arithmetic
from conformance.reference.comparison import Expected, compare, errors
from conformance.reference.layer import Tensors
from conformance.reference.program import LayerCall, evaluate
from conformance.reference.tolerance import PRECISIONS, Tolerances, magnitude
from conformance.suite.cases.base import Mismatch
from conformance.suite.cases.forward.calls import FIRST, SAME_INPUTS, CallsCase, call_of
from conformance.suite.cases.prefixes import unprefixed

_AXIS_OF: dict[str, Axis] = {}  # by a change's name; asking every axis would take longer than the check


def confirmed(case: CallsCase, mismatch: Mismatch, suspects: Sequence[Suspect]) -> Diagnosis | None:
    """If the suspects that could affect this case reproduce every element of every call."""
    observed, expected = mismatch.observed, mismatch.expected.values
    if any(observed[name].shape != expected[name].shape for name in observed):
        return None
    if not any(name in mismatch.wrong and observed[name].any() for name in case.output_names):
        return None  # a right first call, or zeros, bear nothing out
    network = case.network(case.alone(mismatch.golden.given, FIRST))
    changes = _offered(network, [suspect for suspect in suspects if not suspect.is_edit])
    if not changes or any(suspect.twins for suspect in suspects if suspect.name in {each.name for each in changes}):
        return None
    left = _error_left(case, mismatch, FIRST, changes)
    if left is None:
        return None
    for change in list(changes):
        fewer = [other for other in changes if other is not change]
        if fewer and _error_left(case, mismatch, FIRST, fewer) is not None:
            changes = fewer
    later = {SAME_INPUTS.get(call, call) for call in map(call_of, observed)} - {FIRST}
    if not _is_supported(mismatch, left) or any(_error_left(case, mismatch, call, changes) is None for call in later):
        return None
    found = Evidence(
        place=_place(network, mismatch), error=mismatch.comparison.error, tolerance=mismatch.comparison.tolerance
    )
    return decide(found.explained_by([tuple(changes)], left))


def _offered(network: Network, suspects: Sequence[Suspect]) -> list[Change]:
    """At every layer."""
    if not suspects:
        return []
    layer, feed = network.layers[0], network.example
    names = [suspect.name for suspect in suspects if not suspect.fitted]
    axes = {_AXIS_OF[name] for name in names} if set(names) <= _AXIS_OF.keys() else registry().axes
    found = {suspect.name: suspect.fitted for suspect in suspects if suspect.fitted}
    for axis in axes:
        for change in axis(layer, feed):
            scopes = [change]
            if layer.directions == 2 and change.per_direction:
                scopes += [change.only(0), change.only(1)]
            for each in scopes:
                if each.name in names:
                    found[each.name], _AXIS_OF[each.name] = each, axis
    nodes = tuple(f"layer {depth}" for depth in range(len(network.layers)))
    return [found[suspect.name].but(nodes=nodes) for suspect in suspects if suspect.name in found]


def _error_left(case: CallsCase, mismatch: Mismatch, source: str, changes: Sequence[Change]) -> float | None:
    """In the calls that have the inputs of `source`. None if they do not fit."""
    network, conventions = case.network(case.alone(mismatch.golden.given, source)), conventions_for(changes)

    def compute(arithmetic: Arithmetic) -> Tensors:
        outputs = evaluate(lambda: network.run(network.example), conventions, arithmetic)
        return network.in_layout({name: outputs[name] for name in network.outputs})

    try:
        values = compute(EXACT)
    except ValueError:  # a change that was made for the first layer's shapes
        return None
    tolerances, largest = Tolerances(values, compute), 0.0
    for call in dict.fromkeys(map(call_of, mismatch.observed)):
        if SAME_INPUTS.get(call, call) == source:
            seen = unprefixed(call, mismatch.observed)
            comparison = compare(seen, Expected(values, tolerances.deciding(seen, mismatch.precision)))
            if not comparison.passes:
                return None
            largest = max(largest, comparison.error)
    return largest


def _is_supported(mismatch: Mismatch, left: float) -> bool:
    seen = unprefixed(FIRST, mismatch.observed)
    values = np.concatenate([np.asarray(tensor, np.float64).ravel() for tensor in seen.values()])
    without = np.concatenate([errors(tensor, mismatch.expected.values[name]).ravel() for name, tensor in seen.items()])
    floor = max(left, mismatch.precision.unit * magnitude(values))
    is_coarse = mismatch.precision.bits <= PRECISIONS["float16"].bits
    if not without.max(initial=0.0) >= (tuning.DECISIVE_IF_COARSE if is_coarse else tuning.DECISIVE) * left:
        return False
    return support.surprise(without, floor, values) >= support.needed(1)


def _place(network: Network, mismatch: Mismatch) -> Divergence | None:
    if network.layout or len(network.layers) > 1:
        return mismatch.locate()
    call, expected = LayerCall("layer 0", network.layers[0], network.example), mismatch.expected
    return first_divergence(unprefixed(FIRST, mismatch.observed), expected.values, expected.limits, call)
