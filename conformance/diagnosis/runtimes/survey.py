"""One model on each of several runtimes and providers."""

from collections.abc import Callable, Collection, Sequence
from importlib.metadata import entry_points

from conformance.attribution import doubts
from conformance.attribution.decide import decide, worst_of
from conformance.attribution.evidence import Evidence
from conformance.diagnosis.result import DiagnoseResult, RuntimeResult
from conformance.errors import InputError, RefusedError, UnavailableError
from conformance.execution.targets import has_provider, targets_for
from conformance.runtimes.base import Target
from conformance.runtimes.gpu import missing_gpu
from conformance.runtimes.registry import ADAPTERS, ENTRY_POINT_GROUP, adapter_of

ALL = "all"


def chosen_targets(runtimes: Sequence[str], providers: Sequence[str]) -> list[Target]:
    """Return each runtime and provider that the options name.

    `all` is every runtime that takes ONNX, on the providers that are named or else on all that work here.
    """
    named = [name for name in runtimes if name != ALL]
    for name in named:
        if not adapter_of(name).runs_onnx:
            raise InputError(f"{name} does not run ONNX models; for a torch module, see conformance.assert_conforms")
    if ALL in runtimes:
        if not providers:
            providers = ["cpu"] if missing_gpu() else ["cpu", "cuda"]
        every = [name for name, adapter in ADAPTERS.items() if adapter.runs_onnx]
        every += [entry.name for entry in entry_points(group=ENTRY_POINT_GROUP)]
        named += [name for name in every if any(has_provider(name, provider.lower()) for provider in providers)]
    targets = targets_for(list(dict.fromkeys(named)), providers, {}, None)
    return list(
        dict.fromkeys(Target(target.runtime, target.provider) for target in targets)
    )  # without TF32 and the like


def survey(
    targets: Sequence[Target], diagnose: Callable[[Target], DiagnoseResult], required: Collection[str]
) -> DiagnoseResult:
    """Diagnose on each target, and return all the results.

    The verdict is the worst one. A runtime or provider that is missing is an error only if `required`.
    """
    rows = []
    for target in targets:
        try:
            rows.append(RuntimeResult(target.runtime, target.provider, diagnose(target)))
        except RefusedError as refusal:
            rows.append(RuntimeResult(target.runtime, target.provider, _not_run(refusal), "refused", str(refusal)))
        except UnavailableError as error:
            if target.runtime in required:
                raise
            absent = _not_run(error)
            rows.append(RuntimeResult(target.runtime, target.provider, absent, "unavailable", str(error)))
    tried = [row.result for row in rows if row.obstacle != "unavailable"]
    served = {row.provider for row in rows if row.obstacle != "unavailable"}
    for row in rows:
        if not served or (row.provider in required and row.provider not in served):
            raise UnavailableError(row.message)
    verdict = worst_of(result.verdict for result in tried)
    worst = next(result for result in tried if result.verdict == verdict)
    return DiagnoseResult(worst.diagnosis, elsewhere=worst.elsewhere, runtimes=tuple(rows))


def _not_run(reason: RefusedError | UnavailableError) -> DiagnoseResult:
    return DiagnoseResult(decide(Evidence().doubting(doubts.cannot_tell(str(reason)))))
