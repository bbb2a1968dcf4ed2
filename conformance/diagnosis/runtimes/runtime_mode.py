"""`diagnose` without outputs: on one runtime or several, and with a workaround if one is asked for."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import onnx

from conformance.attribution.decide import decide
from conformance.diagnosis.arrays.matching import NamedArrays
from conformance.diagnosis.arrays.model_inputs import Sizes
from conformance.diagnosis.on_runtime import RuntimeEvidence, examine_on_runtime
from conformance.diagnosis.quantised import quantised_mode as quantised
from conformance.diagnosis.result import NOTHING_TO_REPAIR, DiagnoseResult
from conformance.diagnosis.runtimes.running import ModelRunner
from conformance.diagnosis.runtimes.survey import ALL, chosen_targets, survey
from conformance.graphs.quantised.model import QuantisedModel, has_float_layers, is_quantised
from conformance.runtimes.base import Target

Workaround = Callable[[Sequence[Target]], tuple[onnx.ModelProto, str]]


def on_target(
    model: onnx.ModelProto, given: NamedArrays, sizes: Sizes, seed: int, runner: ModelRunner
) -> RuntimeEvidence:
    if not is_quantised(model):
        return examine_on_runtime(model, given, runner, sizes, seed)
    if has_float_layers(model):
        result = examine_on_runtime(model, given, runner, sizes, seed)
        if result.found.is_exact or result.found.explanations:
            return result
    return quantised.on_runtime(QuantisedModel(model), given, runner, sizes, seed)


def on_targets(
    runtimes: Sequence[str],
    providers: Sequence[str],
    examine: Callable[[ModelRunner], RuntimeEvidence],
    fix: Path | None = None,
    workaround: Workaround | None = None,
) -> DiagnoseResult:
    def diagnose(target: Target) -> DiagnoseResult:
        with ModelRunner(target) as runner:
            found, elsewhere = examine(runner)
        return DiagnoseResult(decide(found), elsewhere=elsewhere, runtime=f"{target.runtime} ({target.provider})")

    targets = chosen_targets(runtimes, providers)
    result = survey(targets, diagnose, required=[*runtimes, *(name.lower() for name in providers)])
    targets = [Target(row.runtime, row.provider) for row in result.runtimes if row.obstacle != "unavailable"]
    if len(result.runtimes) == 1 and ALL not in runtimes and not result.runtimes[0].obstacle:
        result = result.runtimes[0].result
    if fix is None or workaround is None:
        return result
    if result.verdict in ("match", "precision"):
        return replace(result, repair=NOTHING_TO_REPAIR)
    return result.with_repair(fix, lambda: workaround(targets))
