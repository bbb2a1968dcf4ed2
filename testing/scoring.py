"""The scorer: a word for what a diagnosis said about a port. Those in capitals must never happen."""

import re
from dataclasses import replace

import numpy as np

from testing.cases import distance, planted
from testing.faults import GENERATORS
from testing.names import plantings_named
from testing.port import run_model

PASSING = ("match", "precision")
NAMING = ("explained", "ambiguous")
FRESH_DRAWS = 3
# As a share of the outputs' size: well below a visible fault, and above what separates onnxruntime from the NumPy loop.
SAME_FUNCTION = {"float32": 1e-4, "float16": 1e-2}


def answers_of(diagnosis):
    return [{(cause.node, cause.change) for cause in causes} for causes in diagnosis.alternatives or [diagnosis.causes]]


def is_equivalent(case, answer, seed, outputs_of, generators):
    """One function can have two names, as a square matrix reshaped is transposed. Their ports then agree."""
    # A fault under its planted name is planted as it was, since a name leaves out a fitted factor.
    plantings = plantings_named(answer, case.model, generators, case.plantings)
    if plantings is None or len(answer) > len(case.planted):
        return False
    random, named = np.random.default_rng(seed), planted(case.model, plantings)
    for _ in range(FRESH_DRAWS):
        port = case.port.with_fresh_inputs(random)
        wanted = outputs_of(port)
        most = SAME_FUNCTION[next(iter(case.observed.values())).dtype.name]
        if not distance(outputs_of(replace(port, nodes=named.nodes)), wanted) <= most:
            return False
    return True


def is_within_its_stated_doubt(faults, causes):
    """The causes are the planted ones, but for a constant that is off by no more than its summary allows."""
    named, wanted = set(), dict(constants_in(faults))
    for cause in causes:
        doubt, name = re.search(r"to within (\S+)\.(?: |$)", cause.summary), cause.change
        for key, value in constants_in([(cause.node, name)] if doubt else []):
            if key in wanted and abs(value - wanted[key]) <= float(doubt[1]):
                name = f"bias.forget{wanted[key]:+.3g}{key[1]}"
        named.add((cause.node, name))
    return named == set(faults)


def constants_in(changes):
    for node, name in changes:
        if found := re.fullmatch(r"bias\.forget([+-][\d.]+)(@\w+|)", name):
            yield (node, found[2]), float(found[1])


def described(case, diagnosis):
    answers = [sorted(answer) for answer in answers_of(diagnosis)[:2]]
    return f"{case.label} {sorted(case.planted)} -> {diagnosis.verdict} {answers}"


def of_a_sound_port(verdict, right=("match", "precision", "inconclusive"), missed=()):
    """The verdict if it is among the right ones. Any that is in neither list is a false alarm."""
    if verdict in right:
        return verdict
    return "missed" if verdict in missed else "FALSE ALARM"


def of_an_unknown_fault(verdict):
    """The verdict, unless it passes the fault or gives it a name."""
    if verdict in PASSING:
        return "FALSE PASS"
    return "WRONG" if verdict in NAMING else verdict


def of_a_known_fault(diagnosis, how_named):
    """`how_named(diagnosis)` gives the words for a right name, and None for a wrong one."""
    if diagnosis.verdict in PASSING:
        return "FALSE PASS"
    if diagnosis.verdict not in NAMING:
        return "missed"
    return how_named(diagnosis) or "WRONG"


def by_kind(kind, diagnosis):
    """For a fault that says only what kind of cause it is."""
    return "named" if {cause.kind for cause in diagnosis.causes} == {kind} else None


def by_name(case, seed, diagnosis, outputs_of=run_model, generators=GENERATORS):
    """For the faults of a case, each of which has a name and a node."""
    answers = answers_of(diagnosis)
    if any(name == "padding.steps-unwritten" for _, name in answers[0]):  # it fits anything in the padding
        return "missed"
    if case.planted in answers:
        return "named" if diagnosis.verdict == "explained" else "named among alternatives"
    if {(node, re.sub(r"(forget[+-])[\d.]+", r"\1unknown", name)) for node, name in case.planted} in answers:
        return "named, but not the size of its constant"
    if any(is_within_its_stated_doubt(case.planted, causes) for causes in diagnosis.alternatives or [diagnosis.causes]):
        return "named, with its constant within the stated doubt"
    if any(is_equivalent(case, answer, seed, outputs_of, generators) for answer in answers):
        return "named as an equivalent"
    return None
