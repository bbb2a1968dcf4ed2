"""A `Report` from what `--json` wrote, in this release or an earlier one."""

from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import msgspec

from conformance.files.records import read_json
from conformance.reports.matrix.states import pair_of
from conformance.suite.cases.base import Feature
from conformance.suite.catalogue.loading import load_catalogue
from conformance.suite.catalogue.locations import locate
from conformance.suite.results.baseline import SinceBaseline
from conformance.suite.results.check_result import CheckResult
from conformance.suite.results.report import SCHEMA, Report, StaleDeviation


class _Target(TypedDict):
    runtime: str
    provider: str


class _Environment(TypedDict):
    """What the views of a report rely on. The other keys are kept as they are."""

    date: str
    python: str
    platform: str
    versions: dict[str, str]
    gpus: list[str]
    targets: list[_Target]
    missing_shards: NotRequired[list[str]]


class _Report(msgspec.Struct):
    """A JSON report. The keys that have defaults are those that an earlier release did not write."""

    schema: int
    conforms: bool
    partial: bool
    environment: dict[str, Any]
    results: list[Any]  # each becomes a `CheckResult`
    stale_known_deviations: tuple[StaleDeviation, ...] = ()
    baseline: SinceBaseline | None = None
    asked: list[tuple[str, str]] | None = None
    flags: tuple[str, ...] = ()
    strict: bool | None = None
    shard: tuple[int, int] | None = None
    seconds: float = 0.0
    cases: dict[str, dict[str, Feature]] = {}
    digests: dict[str, str] = {}
    unusable: dict[str, str] = {}
    not_run: int | None = None

    def __post_init__(self) -> None:
        msgspec.convert(self.environment, _Environment)
        # A pass is stored with no blame. A result with no status is damaged, and must not get the default.
        results = [{**r, "status": r.get("status"), "blame": r.get("blame") or "runtime"} for r in self.results]
        self.results = msgspec.convert(results, list[CheckResult])


def read_report(path: Path, name: str = "") -> Report:
    """Return the report in a file. `name` is what errors call it, if not by its path."""
    stored = read_json(path, _Report, ("schema", SCHEMA), "is not a report from `conformance run --json`", name)
    targets = [{"version": "unknown", **target} for target in stored.environment["targets"]]
    results = tuple(stored.results)
    report = Report(
        results,
        stored.environment | {"driver": stored.environment.get("driver"), "targets": targets},
        {result.case: stored.cases.get(result.case) or _shipped_features().get(result.case, {}) for result in results},
        asked=tuple(dict.fromkeys(map(pair_of, targets) if stored.asked is None else stored.asked)),
        stale=stored.stale_known_deviations,
        flags=stored.flags,
        strict=bool(stored.strict),
        partial=stored.partial,
        seconds=stored.seconds,
        changes=stored.baseline,
        shard=stored.shard,
        digests=stored.digests,
        unusable=stored.unusable,
        not_run=stored.not_run,
    )
    if stored.strict is None and report.conforms and not stored.conforms:
        return replace(report, strict=True)  # earlier releases did not record it, and nothing else explains the verdict
    return report


@cache
def _shipped_features() -> dict[str, dict[str, Feature]]:
    """Return each shipped case's features, for a report that has none. Case ids have not changed since those."""
    return {case.id: case.features for case in load_catalogue(locate().models)}
