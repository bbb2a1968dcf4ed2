"""Known deviations. An entry excuses one diagnosed fault under stated conditions, and nothing else."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Literal

import msgspec

from conformance.errors import InputError
from conformance.exporters.registry import EXPORTERS, maker_of
from conformance.files.records import read_table
from conformance.files.toml_files import read_tables
from conformance.runtimes.registry import name_and_release
from conformance.suite.cases import FAMILIES
from conformance.suite.conditions.condition import Condition, Keys, as_list
from conformance.suite.conditions.ranges import Range, read_range
from conformance.suite.results.check_result import CheckResult

SHIPPED = Path(__file__).with_name("known_deviations.toml")
_VERDICTS = ("unexplained", "inconclusive", "precision")  # stand in for a change where none was named


class _Table(msgspec.Struct):
    """A `[[deviation]]` as it is written."""

    runtime: str  # `torch` with one of its exporters means the exporter, whichever runtime ran the graph
    status: Literal["variant", "fallback", "unsupported", "mismatch", "crash"]
    reason: str
    versions: str = ""
    model: str | list[str] = []  # of a project
    provider: str | list[str] = []  # empty for any, as is `export`
    export: str | list[str] = []
    when: dict[str, Any] = {}
    change: str | list[str] = []  # all of them together
    message: str = ""  # a part of the runtime's message
    url: str = ""  # of the fault in the runtime's tracker
    intermittent: bool = False  # as a race is, so a run without it does not show that it is mended


@dataclass(frozen=True, eq=False)
class Deviation:
    source: str  # the file, and the entry's number in it
    runtime: str
    status: str
    reason: str
    versions: str
    model: list[str]
    provider: list[str]
    export: list[str]
    when: list[list[Condition]]  # for each key, those of which one has to hold
    change: list[str]
    message: str
    url: str
    intermittent: bool
    is_shipped: bool = False
    is_inherited: bool = False  # by a runtime built on the entry's own, which may well avoid the fault

    @cached_property
    def is_exporters(self) -> bool:
        return {maker_of(export) for export in self.export} == {self.runtime}

    def includes_version(self, version: str | None) -> bool:
        if not self.versions or version is None:
            return not self.versions
        from packaging.specifiers import SpecifierSet
        from packaging.version import InvalidVersion, Version

        try:
            return SpecifierSet(self.versions).contains(Version(version).base_version, prereleases=True)
        except InvalidVersion:
            return False

    def covers(self, result: CheckResult, features: Keys) -> bool:
        """Return whether the result was a test for this deviation."""
        if self.runtime not in (result.runtime, name_and_release(result.runtime)[0]) and not self.is_exporters:
            return False
        if self.model and result.model not in self.model:
            return False
        if result.model and self.is_shipped and not self.is_exporters:  # a runtime's known fault is news to this team
            return False
        if self.provider and result.provider not in self.provider:
            return False
        if self.export and (result.export or "native") not in self.export:
            return False
        keys = {**features, "case": result.case, "dtype": result.dtype, "mode": result.mode or ""}
        return all(any(condition.holds(keys) for condition in choices) for choices in self.when)

    def could_excuse(self, result: CheckResult) -> bool:
        same_party = self.is_exporters == (result.blame == "exporter" and bool(maker_of(result.export)))
        return same_party and result.status == self.status and self.message in (result.message or "")


def load_deviations(paths: Sequence[Path]) -> list[Deviation]:
    return [deviation for path in paths for deviation in deviations_from(read_tables(path, "deviation"), path)]


def deviations_from(
    tables: Sequence[Mapping[str, Any]], path: Path, models: Collection[str] | None = None
) -> list[Deviation]:
    """Return the `[[deviation]]` tables of a file. `models` are its own, if it is a project's."""
    deviations = []
    for number, table in enumerate(tables, 1):
        source = f"{path.name if path == SHIPPED else path}, entry {number}"
        try:
            deviation = _deviation(source, read_table(_Table, table))
            if models is not None and (unknown := set(deviation.model) - set(models)):
                raise InputError(f"there is no model {unknown.pop()}")
        except InputError as error:
            raise InputError(f"{source}: {error}") from error
        deviations.append(replace(deviation, is_shipped=path == SHIPPED))
    return deviations


def _deviation(source: str, table: _Table) -> Deviation:
    fields = msgspec.structs.asdict(table)
    fields |= {key: as_list(fields[key]) for key in ("model", "provider", "export", "change")}
    if table.status == "mismatch" and not fields["change"]:
        raise InputError(
            f"a mismatch needs the `change` that the report names for it, or one of {', '.join(_VERDICTS)}"
        )
    if not set(fields["export"]) <= {*EXPORTERS, "native"}:
        raise InputError(f"export has to be among {', '.join(EXPORTERS)} and native; found {fields['export']}")
    if table.when.keys() - _example_features().keys():
        raise InputError(
            f"`when` is a table of these features: {', '.join(sorted(_example_features()))}; found {table.when!r}"
        )
    if table.url and not re.fullmatch(r"https?://\S+", table.url):
        raise InputError(f"url has to be an address that starts with https://; found {table.url!r}")
    if table.versions:
        from packaging.specifiers import InvalidSpecifier, SpecifierSet

        try:
            SpecifierSet(table.versions)
        except InvalidSpecifier as error:
            raise InputError(f'versions has to be a range such as ">=1.22,<1.33"; found {table.versions!r}') from error
    when = [[_condition(key, value) for value in as_list(values)] for key, values in table.when.items()]
    fields.update(when=when, reason=" ".join(table.reason.split()))
    return Deviation(source, **fields)


@cache
def _example_features() -> Keys:
    """Return every key that `when` can have, with a value of its type."""
    features = {key: value for family in FAMILIES.values() for key, value in family().features.items()}
    return {"case": "", "mode": "", **features}


def _condition(key: str, written: Any) -> Condition:
    """Return the condition for one value of `when`. A table is a range of numbers."""
    if not isinstance(written, dict):
        return Condition(key, (written,))
    if _example_features()[key] not in Range():
        raise InputError(f"{key} is not a number, so it cannot have a range")
    return Condition(key, range=read_range(written))


def _excuses(result: CheckResult, candidates: Sequence[Deviation]) -> list[Deviation]:
    """Return the entries that between them account for every diagnosed change. Allowed readings need none."""
    diagnosis = result.diagnosis
    if diagnosis is None:
        return [deviation for deviation in candidates if not deviation.change]
    if not diagnosis.is_named:
        return [deviation for deviation in candidates if deviation.change == [diagnosis.verdict]]
    for causes in diagnosis.alternatives or [diagnosis.causes]:
        found = [deviation for deviation in candidates if set(deviation.change) <= {cause.change for cause in causes}]
        excused = {name for deviation in found for name in deviation.change}
        if found and (result.status != "mismatch" or all(c.allowed or c.change in excused for c in causes)):
            return found
    return []


def with_inherited(deviations: Sequence[Deviation], targets: Sequence[Mapping[str, Any]]) -> list[Deviation]:
    """Return the deviations, and a copy of each for the runtimes that describe themselves as `built_on` its own."""
    hosts = {
        target["runtime"]: (target["built_on"], target["built_on_version"])
        for target in targets
        if "built_on" in target
    }
    inherited = [
        replace(deviation, runtime=runtime, versions="", is_inherited=True)
        for runtime, (host, version) in hosts.items()
        for deviation in deviations
        if deviation.runtime == host and not deviation.is_exporters and deviation.includes_version(version)
    ]
    return [*deviations, *inherited]


def apply_deviations(
    deviations: Sequence[Deviation],
    results: Sequence[CheckResult],
    features: Mapping[str, Keys],
    versions: Mapping[str, str],
) -> tuple[list[CheckResult], list[Deviation]]:
    """Return the results with their reasons, and the entries that were tested for but never occurred."""

    @cache
    def applies_to(deviation: Deviation, runtime: str) -> bool:
        """Return whether it includes the version that ran. One run may have several releases of a runtime."""
        return deviation.includes_version(versions.get(deviation.runtime if deviation.is_exporters else runtime))

    def covers(deviation: Deviation, result: CheckResult) -> bool:
        return deviation.covers(result, features[result.case]) and applies_to(deviation, result.runtime)

    marked, occurred = [], set()
    for result in results:
        candidates = [d for d in deviations if d.could_excuse(result) and covers(d, result)]
        named = {cause.change for cause in result.diagnosis.causes} if result.diagnosis else set()
        excuses = _excuses(result, candidates)
        occurred |= {*excuses, *(d for d in candidates if d.change and set(d.change) <= named)}
        reasons = dict.fromkeys(f"{deviation.reason} {deviation.url}".strip() for deviation in excuses)
        marked.append(replace(result, known=" ".join(reasons) or None))

    def was_tested(deviation: Deviation, result: CheckResult) -> bool:
        if result.diagnosis and not result.diagnosis.is_named:  # a fault that has no name may well hide the known one
            return False
        was_refused = result.status == "unsupported" and deviation.status == "mismatch"
        return not was_refused and covers(deviation, result)

    absent = [d for d in deviations if d not in occurred and not d.is_inherited and not d.intermittent]
    return marked, [deviation for deviation in absent if any(was_tested(deviation, result) for result in results)]
