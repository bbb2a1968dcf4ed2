"""Getting checks done: exports beside the checks that need none, then checks of the exports, then inquests."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from conformance.runtimes.pool import Crash, Job, Pool
from conformance.suite import exporting
from conformance.suite.cases.base import TORCH_EXPORTS
from conformance.suite.check import Check, Inquest
from conformance.suite.exporting import Export, Exported
from conformance.suite.results import Result, export_fault


def run_checks(pool: Pool, checks: Sequence[Check]) -> Iterator[tuple[int, Check, Result]]:
    """As they finish: each check's position, the check with its exported models, and its result."""
    needs = {
        position: Export(check.case, check.golden, check.export)
        for position, check in enumerate(checks)
        if check.export in TORCH_EXPORTS
    }
    exported: dict[Export, Exported | Crash | None] = {
        key: exporting.cached(key) for key in dict.fromkeys(needs.values())
    }
    missing = [key for key, found in exported.items() if found is None]
    direct = [position for position in range(len(checks)) if position not in needs]
    first_round: list[Job[Any]] = [*(checks[position] for position in direct), *missing]
    for number, outcome in pool.run(first_round):
        if number < len(direct):
            yield direct[number], (check := checks[direct[number]]), _result(check, outcome)
        else:
            exported[key := missing[number - len(direct)]] = outcome
            if isinstance(outcome, Exported):
                exporting.store(key, outcome)

    ready, inquests = [], []
    for position, key in needs.items():
        if isinstance(made := exported[key], Exported) and not made.refusal:
            ready.append((position, replace(checks[position], exported=made.models)))
        elif made:
            yield position, checks[position], _not_exported(checks[position].blank, made)
    for number, outcome in pool.run([check for _, check in ready]):
        position, check = ready[number]
        if isinstance(outcome, Crash):
            inquests.append((position, Inquest(check, _result(check, outcome))))
        else:
            yield position, check, outcome
    for number, outcome in pool.run([inquest for _, inquest in inquests]):
        position, inquest = inquests[number]
        yield position, inquest.check, inquest.crash if isinstance(outcome, Crash) else outcome


def _result(check: Check, outcome: Result | Crash) -> Result:
    return replace(check.blank, status="crash", message=outcome.message) if isinstance(outcome, Crash) else outcome


def _not_exported(blank: Result, made: Exported | Crash) -> Result:
    failed = replace(
        blank, diagnosis=export_fault("failed", f"torch's {blank.export} exporter failed."), blame="exporter"
    )
    if isinstance(made, Crash):
        return replace(failed, status="crash", message=made.message)
    return replace(failed, status="unsupported", message=made.refusal)
