"""Shards, machines and runtimes as one report. What one column of the matrix holds has to be of one set-up."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from conformance.errors import InputError
from conformance.exporters.registry import maker_of
from conformance.reports.matrix.states import pair_of
from conformance.suite.results.baseline import KINDS, SinceBaseline
from conformance.suite.results.check_result import CheckResult
from conformance.suite.results.report import Report, StaleDeviation
from conformance.wording import listed

_USE_A_BASELINE = "To compare two runs, give the earlier one as --baseline."
_NO_SETTINGS = ("warning", "device_id", "device", "interface")  # facts of a target that may differ between its shards

Named = Mapping[str, Report]  # by the name of its file


def merge(reports: Named) -> Report:
    _refuse_other_definitions(reports)
    _refuse_other_set_ups(reports)
    parts = list(reports.values())
    if len(parts) == 1:
        return parts[0]
    if len({part.strict for part in parts}) > 1:
        strict = next(name for name, part in reports.items() if part.strict)
        raise InputError(f"cannot merge: {strict} was judged with --strict, and not all of the others were")
    shared = [option for option in parts[0].options if all(option in part.options for part in parts)]
    not_run = [part.not_run for part in parts if part.partial]
    return Report(
        _results(reports),
        _environment([part.environment for part in parts]) | {"missing_shards": _missing_shards(parts)},
        {case: features for part in parts for case, features in part.features.items()},
        asked=tuple(dict.fromkeys(pair for part in parts for pair in part.asked)),
        stale=_stale(parts),
        flags=tuple(word for option in shared for word in option),
        strict=parts[0].strict,
        partial=any(part.partial for part in parts),
        not_run=sum(filter(None, not_run)) if not_run and None not in not_run else None,
        seconds=sum(part.seconds for part in parts),
        changes=_changes([part.changes for part in parts if part.changes]),
        digests={case: digest for part in parts for case, digest in part.digests.items()},
        unusable={model: reason for part in parts for model, reason in part.unusable.items()},
    )


def _refuse_other_definitions(reports: Named) -> None:
    first: dict[str, tuple[str, str]] = {}
    for name, report in reports.items():
        for case, digest in report.digests.items():
            other, other_digest = first.setdefault(case, (name, digest))
            if digest != other_digest:
                raise InputError(
                    f"cannot merge {other} and {name}: their catalogues define the case {case} differently"
                )


def _refuse_other_set_ups(reports: Named) -> None:
    first: dict[tuple[str, str, Any], tuple[str, Any]] = {}
    for name, report in reports.items():
        for (runtime, provider, key), value in _set_up(report).items():
            other, other_value = first.setdefault((runtime, provider, key), (name, value))
            if value != other_value:
                raise InputError(
                    f"cannot merge {other} and {name}: they ran {runtime} on {provider} with "
                    f"{_differences(other_value, value)}. {_USE_A_BASELINE}"
                )


def _set_up(report: Report) -> dict[tuple[str, str, Any], dict[str, Any]]:
    """Return the facts of each variant of each target, and the version of each exporter whose graphs it ran."""
    facts: dict[tuple[str, str, Any], dict[str, Any]] = {}
    for target in report.environment["targets"]:
        variant = (target.get("tf32"), target.get("cudnn") == "off")
        facts[*pair_of(target), variant] = {key: value for key, value in target.items() if key not in _NO_SETTINGS}
    for result in report.results:
        if maker := maker_of(result.export):
            facts[result.runtime, result.provider, maker] = {maker: report.environment["versions"].get(maker)}
    return facts


def _differences(one: Mapping[str, Any], other: Mapping[str, Any]) -> str:
    keys = [key for key in {**one, **other} if one.get(key) != other.get(key)]
    return ", ".join(f"{key} {one.get(key, 'unset')} and {other.get(key, 'unset')}" for key in keys)


def _results(reports: Named) -> tuple[CheckResult, ...]:
    """Return all results. A check that several reports hold is kept once, if they agree on it."""
    first: dict[tuple[Any, ...], tuple[str, CheckResult]] = {}
    for name, report in reports.items():
        for result in report.results:
            other, kept = first.setdefault(result.identity, (name, result))
            if _outcome(kept) != _outcome(result):
                raise InputError(
                    f"cannot merge {other} and {name}: {result.case} ({result.setup}) on {result.runtime}, "
                    f"{result.provider}, is {_outcome(kept)} in one and {_outcome(result)} in the other. "
                    f"{_USE_A_BASELINE}"
                )
    return tuple(result for _, result in first.values())


def _outcome(result: CheckResult) -> str:
    words: list[str] = [result.status]
    if result.known:
        words.insert(0, "known")
    if result.diagnosis and result.diagnosis.causes:
        words.append(f"({', '.join(sorted({cause.change for cause in result.diagnosis.causes}))})")
    return " ".join(words)


def _joined(values: Iterable[Any]) -> str:
    """Join the distinct values with slashes, also when some are themselves joined."""
    return " / ".join(dict.fromkeys(part for value in values if value for part in str(value).split(" / ")))


def _environment(parts: Sequence[dict[str, Any]]) -> dict[str, Any]:
    merged: dict[str, Any] = {"date": max(part["date"] for part in parts)}
    for key in ("python", "platform", "driver", "catalogue", "goldens"):
        merged[key] = _joined(part.get(key) for part in parts) or None
    packages = dict.fromkeys(name for part in parts for name in part["versions"])
    merged["versions"] = {name: _joined(part["versions"].get(name) for part in parts) for name in packages}
    merged["gpus"] = list(dict.fromkeys(gpu for part in parts for gpu in part["gpus"]))
    merged["targets"] = []
    for part in parts:
        merged["targets"] += [target for target in part["targets"] if target not in merged["targets"]]
    return merged


def _missing_shards(parts: Sequence[Report]) -> list[str]:
    """Return the shards that no report holds, such as "2/4 of torch on cpu"."""
    present: dict[tuple[str, str, int], set[int]] = defaultdict(set)
    for part in parts:
        number, count = part.shard or (1, 1)
        for runtime, provider in part.asked:
            present[runtime, provider, count].add(number)
    missing = [shard for part in parts for shard in part.environment.get("missing_shards", ())]
    for (runtime, provider, count), numbers in present.items():
        absent = [f"{number}/{count}" for number in range(1, count + 1) if number not in numbers]
        if absent:
            missing.append(f"{listed(absent)} of {runtime} on {provider}")
    return missing


def _stale(parts: Sequence[Report]) -> tuple[StaleDeviation, ...]:
    """Return the deviations that no run met. One that a single run did not meet may still be needed."""
    reasons = {result.known for part in parts for result in part.results if result.known}
    entries = {entry.source: entry for part in parts for entry in part.stale}
    return tuple(entry for entry in entries.values() if not any(entry.reason in reason for reason in reasons))


def _changes(parts: Sequence[SinceBaseline]) -> SinceBaseline | None:
    if not parts:
        return None
    changed = dict.fromkeys(result for part in parts for result in part.results)
    return SinceBaseline(
        {name: version for part in parts for name, version in part.versions.items()},
        sorted(changed, key=lambda result: KINDS.index(result.kind)),
        added=sum(part.added for part in parts),
        dropped=min(part.dropped for part in parts),  # a shard counts what the other shards ran
    )
