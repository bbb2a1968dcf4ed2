"""Getting checks done: exports beside the checks that need none, then checks of the exports, then the failures."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from conformance.attribution.known_causes import KnownCauses
from conformance.causes.exports import EXPORT_FAILED
from conformance.execution.pool import Crash, Job, Pool
from conformance.exporters.registry import maker_of
from conformance.runtimes.base import Target
from conformance.suite import export_cache
from conformance.suite.boundaries.asking import IsKnown, find_boundaries
from conformance.suite.check import Check
from conformance.suite.export_cache import Export, Exported
from conformance.suite.goldens.golden_store import file_name
from conformance.suite.jobs import AuditCrash, Examine, Examined
from conformance.suite.made_up import Rounds
from conformance.suite.results.check_result import WRONG, CheckResult, export_fault
from conformance.suite.triage import Failure, Triage

Done = tuple[int, Check, CheckResult]  # the check's position, the check with its exported models, and its result
_Seen = tuple[int, Check, Examined | Crash]
_UNDIAGNOSED = "The run was interrupted before it looked for the cause."


def run_checks(
    pool: Pool,
    checks: Sequence[Check],
    is_known: IsKnown | None = None,
    provisional: Callable[[Done], None] = lambda done: None,
) -> Iterator[Done]:
    """Yield each check's result once, failures last. `provisional` hears of those at once, in case of Ctrl-C.

    With `is_known`, the runtime is asked for the boundaries of the failures that it does not excuse.
    """
    triages = {target: Triage() for target in dict.fromkeys(check.target for check in checks)}
    for position, check, outcome in _first_look(pool, checks):
        triage, failure = triages[check.target], _failure(position, check, outcome)
        result = failure.result
        if result.status == "pass":
            triage.passing.append(check)
        if result.status not in WRONG or result.blame != "runtime":
            yield position, check, result
            continue
        triage.failures.append(failure)
        provisional((position, check, result.noting(_UNDIAGNOSED) if failure.is_open else result))
    _side_by_side(pool, [triage.diagnose() for triage in triages.values()])
    if is_known:
        for done in _failures_of(triages):
            provisional(done)
        planned = {target: [check for check in checks if check.target == target] for target in triages}
        _side_by_side(pool, [find_boundaries(triages[target], planned[target], is_known) for target in triages])
    yield from _failures_of(triages)


def _failures_of(triages: Mapping[Target, Triage]) -> Iterator[Done]:
    for triage in triages.values():
        yield from ((failure.position, failure.check, failure.result) for failure in triage.failures)


def _look_at(check: Check) -> Examine:
    return Examine(check, KnownCauses(search_share=0.0))


def _failure(position: int, check: Check, outcome: Examined | Crash) -> Failure:
    if isinstance(outcome, Crash):
        return Failure(position, check, check.crashed(outcome), may_recur=not outcome.is_hang)
    largest = max(outcome.largest_preactivations, default=0.0)
    return Failure(position, check, outcome.result, outcome.seen, outcome.is_open, largest)


def _side_by_side(pool: Pool, triages: Sequence[Rounds[None]]) -> None:
    """Run these to their ends. The jobs that all of them are waiting for go to the pool together."""
    answers: dict[Rounds[None], Any] = dict.fromkeys(triages)
    while answers:
        asked: dict[Rounds[None], list[Job[Any]]] = {}
        for triage, outcomes in answers.items():
            with suppress(StopIteration):
                asked[triage] = triage.send(outcomes)
        jobs = [job for waiting in asked.values() for job in waiting]
        in_order = (outcome for _, outcome in sorted(pool.run(jobs), key=lambda done: done[0]))
        answers = {triage: list(islice(in_order, len(waiting))) for triage, waiting in asked.items()}


def _first_look(pool: Pool, checks: Sequence[Check]) -> Iterator[_Seen]:
    """Run and compare every check, and search for no cause."""
    needs = {
        position: _export_for(check, check.export)
        for position, check in enumerate(checks)
        if check.export and maker_of(check.export)
    }
    exported: dict[Export, Exported | Crash | None] = {
        key: export_cache.cached(key) for key in dict.fromkeys(needs.values())
    }
    missing = [key for key, found in exported.items() if found is None]
    direct = [position for position in range(len(checks)) if position not in needs]
    jobs: list[Job[Any]] = [*(_look_at(checks[position]) for position in direct), *missing]
    for number, outcome in pool.run(jobs):
        if number < len(direct):
            yield direct[number], checks[direct[number]], outcome
        else:
            key = missing[number - len(direct)]
            exported[key] = outcome
            if isinstance(outcome, Exported):
                export_cache.store(key, outcome)

    ready = []
    for position, key in needs.items():
        made, check = exported[key], checks[position]
        if isinstance(made, Exported) and made.refusal is None:
            ready.append((position, replace(check, exported=made.models)))
        elif made:
            yield position, check, Examined(_not_exported(check, made))
    yield from _look_at_exported(pool, ready)


def _export_for(check: Check, exporter: str) -> Export:
    case, source = check.case.exported_as, check.golden_source
    if case is not check.case and isinstance(source, Path):
        source = source.with_name(file_name(case.id))
    return Export(case, source, exporter)


def _look_at_exported(pool: Pool, ready: Sequence[tuple[int, Check]]) -> Iterator[_Seen]:
    crashes = []
    for number, outcome in pool.run([_look_at(check) for _, check in ready]):
        if isinstance(outcome, Crash):
            crashes.append((*ready[number], outcome))
        else:
            yield *ready[number], outcome
    for number, blamed in pool.run([AuditCrash(check, check.crashed(crash)) for _, check, crash in crashes]):
        position, check, crash = crashes[number]
        yield position, check, crash if isinstance(blamed, Crash) else Examined(blamed)


def _not_exported(check: Check, made: Exported | Crash) -> CheckResult:
    if isinstance(made, Exported) and made.is_unusable:
        return check.unusable(str(made.refusal))
    failed = (
        check.crashed(made)
        if isinstance(made, Crash)
        else replace(check.blank, status="unsupported", message=made.refusal)
    )
    return replace(failed, diagnosis=export_fault(EXPORT_FAILED, check.export), blame="exporter")
