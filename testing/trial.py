"""Diagnoses the random model of one seed, and scores the verdict and the repair."""

from functools import partial

import numpy as np
import onnx

import conformance
from testing import scoring
from testing.cases import distance, faulty_case, sound_case, strange_case
from testing.models import onnx_model
from testing.port import run_onnx


def score(kind, seed, folder):
    """The outcomes, and for a bad one what happened."""
    case = {"faulty": faulty_case, "sound": sound_case, "strange": strange_case}[kind](seed)
    fixed = folder / f"{seed}.onnx" if kind == "faulty" else None
    result = conformance.diagnose(onnx_model(case.model), case.model.inputs, case.observed, fix=fixed)
    diagnosis = result.diagnosis
    if kind == "sound":
        outcomes = [scoring.of_a_sound_port(diagnosis.verdict)]
    elif kind == "strange":
        outcomes = [_of_locating(diagnosis)]
    else:
        outcomes = [scoring.of_a_known_fault(diagnosis, partial(scoring.by_name, case, seed))]
        if outcomes[0].startswith("named"):
            outcomes += _of_the_repair(case, diagnosis, fixed)
    if outcomes[-1].isupper() or outcomes == ["missed"]:
        return outcomes, f"{scoring.described(case, diagnosis)} {result.repair or ''}"
    return outcomes, ""


def _of_locating(diagnosis):
    word = scoring.of_an_unknown_fault(diagnosis.verdict)
    if word == "unexplained" and diagnosis.first_divergence is not None:
        return "unexplained and located"
    return word if word.isupper() else "missed"


def _of_the_repair(case, diagnosis, fixed):
    inputs = case.model.inputs
    if fixed.exists():
        outputs = run_onnx(onnx.load(fixed), inputs)
        most = max(1e-3, 2 * np.finfo(inputs["X"].dtype).eps)  # two float16 runs may differ by a last place each
        return ["repaired" if distance(case.observed, outputs) < most else "BADLY REPAIRED"]
    if case.is_repairable and diagnosis.verdict == "explained":
        return ["NOT REPAIRED"]
    return []
