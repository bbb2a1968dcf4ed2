"""What changed since an earlier report."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple, get_args

from msgspec import Struct, field

from conformance.suite.results.check_result import WRONG, CheckResult

ChangeKind = Literal[
    "newly failing", "failing differently", "moved to a fallback", "newly refused", "fixed", "otherwise changed"
]
KINDS: tuple[ChangeKind, ...] = get_args(ChangeKind)  # in the order of a report


class ChangedResult(Struct, frozen=True):
    kind: ChangeKind
    case: str
    runtime: str
    provider: str
    setup: str
    before: str
    after: str


class ChangedVersion(Struct, frozen=True):
    before: str | None
    after: str | None


class SinceBaseline(Struct, frozen=True):
    versions: dict[str, ChangedVersion]
    results: list[ChangedResult] = field(name="changes")
    added: int  # results that the baseline lacks
    dropped: int  # results that only the baseline has


class _State(NamedTuple):
    status: str
    causes: str
    known: bool

    def __str__(self) -> str:
        words = f"known {self.status}" if self.known else self.status
        return f"{words} ({self.causes})" if self.causes else words


def _state(result: CheckResult) -> _State:
    causes, diagnosis = "", result.diagnosis
    if diagnosis:
        causes = ", ".join(sorted({cause.change or cause.kind for cause in diagnosis.causes})) or diagnosis.verdict
    return _State(result.status, causes, bool(result.known))


def _kind(before: _State | None, after: _State) -> ChangeKind | None:
    if before is None:
        return "newly failing" if after.status in WRONG and not after.known else None
    if after.status in WRONG and (before.status not in WRONG or before.known > after.known):
        return "newly failing"
    if before[:2] == after[:2]:
        return None
    if after.status in WRONG:
        return "failing differently"
    if before.status != after.status and after.status in ("fallback", "unsupported"):
        return "moved to a fallback" if after.status == "fallback" else "newly refused"
    return "fixed" if after.status == "pass" or before.status in WRONG else "otherwise changed"


def with_regressions(baseline: Sequence[CheckResult], results: Sequence[CheckResult]) -> tuple[CheckResult, ...]:
    """Return the results, with those marked that passed in the baseline and do not now."""
    passed = {result.identity for result in baseline if result.status == "pass"}
    return tuple(replace(result, regressed=result.status != "pass" and result.identity in passed) for result in results)


def changed_results(baseline: Sequence[CheckResult], results: Sequence[CheckResult]) -> list[ChangedResult]:
    states, changed = {result.identity: _state(result) for result in baseline}, []
    for result in results:
        before, after = states.get(result.identity), _state(result)
        if kind := _kind(before, after):
            where = (result.case, result.runtime, result.provider, result.setup)
            changed.append(ChangedResult(kind, *where, str(before or "not run"), str(after)))
    return sorted(changed, key=lambda result: KINDS.index(result.kind))


def changed_versions(baseline: Mapping[str, Any], environment: Mapping[str, Any]) -> dict[str, ChangedVersion]:
    """Return the versions that differ between two environments."""
    old, new = _versions(baseline), _versions(environment)
    return {name: ChangedVersion(old.get(name), new.get(name)) for name in old | new if old.get(name) != new.get(name)}


def _versions(environment: Mapping[str, Any]) -> dict[str, str]:
    facts = {"python": environment["python"], **environment["versions"], "driver": environment["driver"]}
    facts["gpus"] = ", ".join(environment["gpus"])
    for target in environment["targets"]:
        facts |= {key: target[key] for key in ("cuda", "cudnn") if target.get(key, "off") != "off"}
    return {name: str(value) for name, value in facts.items() if value}
