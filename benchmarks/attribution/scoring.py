"""One model's outcome. Those in capitals must never happen."""

import onnx

import conformance
from benchmarks.attribution.cases import distance, faulty_case, sound_case, strange_case
from benchmarks.attribution.models import onnx_model
from benchmarks.attribution.port import run_onnx


def score(kind, seed, folder):
    """The outcomes, and for a bad one what happened."""
    case = {"faulty": faulty_case, "sound": sound_case, "strange": strange_case}[kind](seed)
    model, inputs = onnx_model(case.model), case.model.inputs
    fixed = folder / f"{seed}.onnx" if kind == "faulty" else None
    result = conformance.diagnose(model, inputs, case.observed, fix=fixed)
    diagnosis = result.diagnosis
    answers = [{(cause.node, cause.change) for cause in each} for each in diagnosis.alternatives or [diagnosis.causes]]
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
    if not diagnosis.is_named:
        return ["missed"], detail
    if case.planted not in answers:
        return ["WRONG"], detail
    outcomes = ["named" if diagnosis.verdict == "explained" else "named among alternatives"]
    if fixed.exists():
        outputs = run_onnx(onnx.load(fixed), inputs)
        outcomes.append("repaired" if distance(case.observed, outputs) < 1e-3 else "BADLY REPAIRED")
    elif case.is_repairable and diagnosis.verdict == "explained":
        outcomes.append("NOT REPAIRED")
    return outcomes, f"{detail} {result.repair}" * outcomes[-1].isupper()
