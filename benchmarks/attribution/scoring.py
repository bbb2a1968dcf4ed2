"""One model's outcome. Those in capitals must never happen."""

import re
from itertools import islice

import numpy as np
import onnx

import conformance
from benchmarks.attribution.cases import distance, faulty_case, sound_case, strange_case
from benchmarks.attribution.models import onnx_model
from benchmarks.attribution.port import run_model, run_onnx


def answers_of(diagnosis):
    return [{(cause.node, cause.change) for cause in each} for each in diagnosis.alternatives or [diagnosis.causes]]


def is_equivalent(case, model, answer, seed):
    """One function can have two names, as a square matrix reshaped is transposed. Then both fit any new inputs."""
    random = np.random.default_rng(seed)
    ports = (case.port.with_fresh_inputs(random) for _ in range(12))
    again = (conformance.diagnose(model, port.inputs, run_model(port)).diagnosis for port in ports)
    named = (each for each in again if each.is_named)  # the search itself may miss
    agree = [answer in answers_of(each) for each in islice(named, 3)]
    return len(answer) <= len(case.planted) and len(agree) > 1 and all(agree)


def is_within_its_stated_doubt(planted, causes):
    """The causes are the planted ones, but for a constant that is off by no more than its summary allows."""
    named, wanted = set(), dict(constants_in(planted))
    for cause in causes:
        doubt, name = re.search(r"to within (\S+)\.(?: |$)", cause.summary), cause.change
        for key, value in constants_in([(cause.node, name)] if doubt else []):
            if key in wanted and abs(value - wanted[key]) <= float(doubt[1]):
                name = f"bias.forget{wanted[key]:+.3g}{key[1]}"
        named.add((cause.node, name))
    return named == set(planted)


def constants_in(changes):
    for node, name in changes:
        if found := re.fullmatch(r"bias\.forget([+-][\d.]+)(@\w+|)", name):
            yield (node, found[2]), float(found[1])


def score(kind, seed, folder):
    """The outcomes, and for a bad one what happened."""
    case = {"faulty": faulty_case, "sound": sound_case, "strange": strange_case}[kind](seed)
    model, inputs = onnx_model(case.model), case.model.inputs
    fixed = folder / f"{seed}.onnx" if kind == "faulty" else None
    result = conformance.diagnose(model, inputs, case.observed, fix=fixed)
    diagnosis = result.diagnosis
    answers = answers_of(diagnosis)
    detail = f"{case.label} {sorted(case.planted)} -> {diagnosis.verdict} {[sorted(each) for each in answers[:2]]}"
    if kind == "sound":
        return (
            ([diagnosis.verdict], "")
            if diagnosis.verdict in ("match", "precision", "inconclusive")
            else (["FALSE ALARM"], detail)
        )
    if diagnosis.verdict in ("match", "precision"):
        return ["FALSE PASS"], detail
    if kind == "strange":
        located = diagnosis.verdict == "unexplained" and diagnosis.first_divergence is not None
        return (["unexplained and located"], "") if located else (["WRONG" if diagnosis.is_named else "missed"], detail)
    is_vague = any(name == "padding.steps-unwritten" for _, name in answers[0])  # it fits anything in the padding
    if not diagnosis.is_named or is_vague:
        return ["missed"], detail
    outcomes = ["named" if diagnosis.verdict == "explained" else "named among alternatives"]
    unsized = {(node, re.sub(r"(forget[+-])[\d.]+", r"\1unknown", name)) for node, name in case.planted}
    if case.planted not in answers and unsized in answers:
        outcomes = ["named, but not the size of its constant"]
    elif case.planted not in answers and any(
        is_within_its_stated_doubt(case.planted, each) for each in diagnosis.alternatives or [diagnosis.causes]
    ):
        outcomes = ["named, with its constant within the stated doubt"]
    elif case.planted not in answers:
        if not any(is_equivalent(case, model, answer, seed) for answer in answers[:3]):
            return ["WRONG"], detail
        outcomes = ["named as an equivalent"]
    if fixed.exists():
        outputs = run_onnx(onnx.load(fixed), inputs)
        most = max(1e-3, 2 * np.finfo(inputs["X"].dtype).eps)  # two float16 runs may differ by a last place each
        outcomes.append("repaired" if distance(case.observed, outputs) < most else "BADLY REPAIRED")
    elif case.is_repairable and diagnosis.verdict == "explained":
        outcomes.append("NOT REPAIRED")
    return outcomes, f"{detail} {result.repair}" * outcomes[-1].isupper()
