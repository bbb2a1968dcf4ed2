"""The evidence on a user's data. A catalogue case may test one thing only, but these have to be able to fail."""

from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from conformance.attribution import doubts
from conformance.attribution.doubts import Doubt
from conformance.attribution.evidence import Evidence
from conformance.attribution.explain import explain
from conformance.attribution.problem import Problem
from conformance.attribution.trial import Trial
from conformance.attribution.weighing.support import switches_the_layers_off
from conformance.causes.effects import REMEMBERED_LAYERS, EditCalls, EditParts
from conformance.errors import ConformanceError, InputError
from conformance.reference.arithmetic import Jitter
from conformance.reference.comparison import Expected, Limits, compare, errors
from conformance.reference.layer import WEIGHT_NAMES, Layer
from conformance.reference.program import LayerCall
from conformance.reference.tolerance import magnitude
from conformance.reference.variation import Variation

_FIRST_STEPS = 3  # of a lone layer: nearly always enough to show that W and R matter
_FIRST_MATRICES, _VALUES_OF_A_MASK = 12, 2
_TOO_FEW_DIGITS = 0.05  # of an output's size: a last digit that is larger hides real faults
_TIPPED_MARGIN = 2  # times as many labels as simulated rounding tips
_TIPPING_DRAWS = 3
_STRAYING = 16  # times the uncapped tolerance: a few draws can fall so far short of a sensitive model's gain
_SWITCHED_OFF = (
    "The outputs are constants, as if the recurrent layers gave nothing. Check that the code that gave them loads "
    "its weights and writes its outputs."
)


def examine(problem: Problem, budget: float = 1.0) -> Evidence:
    """Explain the problem, and add every doubt that its data leave.

    Printed inputs are often exact, so their last digits are doubted only when nothing fits otherwise.
    """
    _refuse_non_finite_weights(problem)
    if not problem.perturbed:
        return _with_doubts(problem, budget)
    exact = _with_doubts(replace(problem, perturbed=()), budget)
    if exact.is_reproduced:
        return exact
    found = _with_doubts(problem, budget)
    if found.agrees:
        return replace(found, place=exact.place, tolerance=exact.tolerance).doubting(doubts.PRINTED_INPUTS)
    return found.noting("The printed inputs are known to their last digit only, and that is allowed for.")


def _with_doubts(problem: Problem, budget: float) -> Evidence:
    found = explain(problem, budget)
    if found.explanations:
        return _unless_many_causes_fit(problem, found)
    if not problem.values:
        return found
    declared = Trial(problem)
    if not declared.has_shapes:
        return found
    if _amplifies_rounding(declared, found):
        found = found.doubting(doubts.amplified_rounding(problem.observed_states is not None))
    if not found.agrees and _only_close_labels_differ(declared):
        found = found.doubting(doubts.CLOSE_LABELS)
    if found.agrees and not declared.lies_among_the_draws():
        found = found.doubting(doubts.ABOVE_THE_DRAWS)
    return found.doubting(*_could_not_fail(declared, found))


def _unless_many_causes_fit(problem: Problem, found: Evidence) -> Evidence:
    """Return the evidence without its explanations, if the outputs are such as other faults or none would give too."""
    unnamed = Evidence(place=found.place, error=found.error, tolerance=found.tolerance)
    if switches_the_layers_off(Trial(problem, found.changes)):
        return unnamed.noting(_SWITCHED_OFF)
    if problem.observed_states is None and problem.noise is None:
        # Rounding may have sent a sound model to another resting state, where some fault would take it too.
        declared = Trial(problem)
        if np.isfinite(declared.error) and not declared.fits() and declared.could_be_rounding():
            return unnamed.doubting(doubts.amplified_rounding(is_step_by_step=False))
    return found


def _refuse_non_finite_weights(problem: Problem) -> None:
    for layer, node in {call.layer: call.node for call in problem.calls}.items():
        for name in WEIGHT_NAMES:
            tensor = getattr(layer, name)
            if tensor is not None and not np.isfinite(tensor).all():
                what = "NaN" if np.isnan(tensor).any() else "an infinity"
                raise InputError(
                    f'{name} of "{node}" holds {what}, so nothing can be checked with this model. Export it again, '
                    "from weights that are finite"
                )


def _amplifies_rounding(declared: Trial, found: Evidence) -> bool:
    """Return whether the error, small or large, is where the model amplifies rounding past the cap.

    Outputs that need no allowance for amplification are right whatever the model does.
    """
    problem = declared.problem
    if found.is_understood or (found.agrees and found.arithmetic) or not np.isfinite(declared.error):
        return False
    if declared.fits_plainly() or (found.agrees and not declared.fits()):
        return False
    past_the_cap = declared.tolerances.past_the_cap(problem.precision)
    if not found.agrees:
        return any(elements.any() for elements in past_the_cap.values()) and _could_have_strayed(declared)
    least = declared.tolerances.least(problem.precision, declared.slack)
    return any((past_the_cap[name] & (error > least[name])).any() for name, error in declared.errors.items())


def _could_have_strayed(declared: Trial) -> bool:
    """Return whether amplified rounding can reach as far as the errors.

    Once it reaches the size of one output, the state has left its course, and no other output's gain holds either.
    """
    uncapped = declared.tolerances.uncapped(declared.problem.precision, declared.slack)
    reach = {name: _STRAYING * float(np.max(limit)) for name, limit in uncapped.items()}
    if any(reach[name] > magnitude(tensor) > 0 for name, tensor in declared.outputs.items()):
        return True
    return all(magnitude(error) <= reach[name] for name, error in declared.errors.items())


def _only_close_labels_differ(declared: Trial) -> bool:
    """Return whether only labels are wrong, and no more of them than rounding tips."""
    problem = declared.problem
    wrong = compare(problem.observed, Expected(declared.outputs, declared.limits())).wrong
    if not wrong or not problem.labels.issuperset(wrong):
        return False
    if problem.noise is not None:
        draws = problem.noise.draws
    else:
        jitters = (Jitter(problem.precision.rounding(1.0), seed, steady=False) for seed in range(_TIPPING_DRAWS))
        moved = (problem.evaluate({}, jitter) for jitter in jitters)
        draws = [{name: outputs[name] - declared.outputs[name] for name in wrong} for outputs in moved]
    return all(
        np.count_nonzero(declared.errors[name]) <= _TIPPED_MARGIN * max(np.count_nonzero(draw[name]) for draw in draws)
        for name in wrong
    )


def _could_not_fail(declared: Trial, found: Evidence) -> list[Doubt]:
    """Return the reasons why a faulty port would have given the same outputs."""
    problem = declared.problem
    if not np.isfinite(declared.error):
        return []
    if not any(np.isfinite(tensor).any() for tensor in problem.observed.values()):
        return [doubts.NOT_FINITE]
    if found.agrees and problem.noise is None and _has_too_few_digits(declared):
        return [doubts.TOO_FEW_DIGITS]

    limits = declared.limits() if declared.fits() else declared.tolerances.least(problem.precision, declared.slack)
    if found.arithmetic:
        limits = {name: np.maximum(limit, declared.errors[name]) for name, limit in limits.items()}
    layers = {call.node: call.layer for call in problem.calls}
    reasons = []
    for tensor in ("W", "R"):
        nodes = [node for node, layer in layers.items() if getattr(layer, tensor).any()]
        if untested := [node for node in nodes if not _matters(declared, limits, node, tensor)]:
            reasons.append(doubts.same_with_other_weights(tensor, untested))
    return reasons + _untested_states(declared, limits) + _untested_tensors(declared)


def _untested_states(declared: Trial, limits: Limits) -> list[Doubt]:
    """Return a doubt for each kind of operator whose nodes would give the same outputs with no memory at all."""
    by_kind: dict[type, list[str]] = {}
    for node, (_, operator, rows, _) in declared.problem.parts.operators.items():
        if all(operator.shapes(rows)[0]):
            by_kind.setdefault(type(operator), []).append(node)
    reasons = []
    for nodes in by_kind.values():
        forgetful = partial(Variation, conventions={node: {"chunk": 1, "ignores_past": True} for node in nodes})
        if compare(
            declared.problem.with_edit(EditParts(forgetful)).evaluate({}), Expected(declared.outputs, limits)
        ).passes:
            reasons.append(doubts.same_without_a_state(nodes))
    return reasons


def _untested_tensors(declared: Trial) -> list[Doubt]:
    """Return a doubt about the matrices that have no effect at all, in a program with no RNN, GRU or LSTM.

    Zeros in an input or a state do that, and they show in the first layers as well as in any.
    """
    problem, idle = declared.problem, []
    tensors = () if problem.calls else problem.parts.tensors.values()
    matrices = [tensor for tensor in tensors if np.squeeze(tensor.values).ndim > 1 and not tensor.is_conditional]
    for tensor in matrices[:_FIRST_MATRICES]:
        other = np.random.default_rng(0).uniform(0.5, 1.5, tensor.values.shape) * tensor.values
        spoiled = partial(Variation, dict.fromkeys((tensor.name, *tensor.copies), other))
        with suppress(ConformanceError, ValueError):  # the rest of the program cannot take what it then gives
            outputs = problem.with_edit(EditParts(spoiled)).evaluate({})
            is_same = all(np.array_equal(outputs[name], right) for name, right in declared.outputs.items())
            idle += [tensor.name] * (is_same and len(np.unique(tensor.values)) > _VALUES_OF_A_MASK)
    return [doubts.same_with_other_tensors(idle)] if idle else []


def _has_too_few_digits(declared: Trial) -> bool:
    scales = declared.scales
    return all(np.median(slack) > _TOO_FEW_DIGITS * scales[name] > 0 for name, slack in declared.slack.items())


def _matters(declared: Trial, limits: Limits, node: str, tensor: str) -> bool:
    """Return whether the outputs would leave their limits with another W, or with R zeroed, at this node."""
    problem, spoiled = declared.problem, lru_cache(REMEMBERED_LAYERS)(_spoiled)

    def edit(call: LayerCall) -> LayerCall:
        return call._replace(layer=spoiled(call.layer, tensor)) if call.node == node else call

    if _shows_at_once(problem, limits, EditCalls(edit)):
        return True
    try:
        outputs = problem.with_edit(EditCalls(edit)).evaluate({})
    except (ConformanceError, ValueError):  # the rest of the program cannot even take what the node then gives
        return True
    if not compare(outputs, Expected(declared.outputs, limits)).passes:
        return True
    return not declared.is_like_noise({name: errors(outputs[name], right) for name, right in declared.outputs.items()})


def _shows_at_once(problem: Problem, limits: Limits, edit: EditCalls) -> bool:
    """Return whether the edit moves the first steps of an observed Y, which spares a long sequence a whole pass."""
    call, Y = problem.call, problem.observed_states
    if call is None or Y is None or call.layer.direction != "forward" or call.feed.lengths is not None:
        return False
    first = call._replace(feed=replace(call.feed, X=call.feed.X[:_FIRST_STEPS]))
    first_steps = Problem.of_call(first, {"Y": Y[:_FIRST_STEPS]})
    widest = {"Y": float(np.max(limits["Y"]))}
    return not compare(first_steps.with_edit(edit).evaluate({}), Expected(first_steps.evaluate({}), widest)).passes


def _spoiled(layer: Layer, tensor: str) -> Layer:
    if tensor == "R":
        return replace(layer, R=np.zeros(layer.R.shape))
    size = np.sqrt(np.mean(layer.W**2))
    return replace(layer, W=np.random.default_rng(0).normal(0, size, layer.W.shape))
