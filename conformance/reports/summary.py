"""The wording that the views of a run share: what is said of the run as a whole."""

from collections import Counter, defaultdict

from conformance.reports.matrix.states import version_of
from conformance.suite.results.check_result import STATUSES
from conformance.suite.results.report import Report, StaleDeviation
from conformance.wording import counted, listed

_CASES_NAMED = 2  # of those that changed in one way


def verdict(report: Report) -> str:
    if objections := report.objections():
        return f"Does not conform: {'; '.join(objections)}."
    known = sum(counts["known"] for counts in report.counts().values())
    if known:
        return f"Conforms, apart from {counted(known, 'result')} with known deviations."
    return "Conforms."


def untested(report: Report) -> list[str]:
    """Return sentences for the headline, so that a verdict is not taken for more than it covers."""
    gaps: dict[tuple[str, str], list[str]] = defaultdict(list)
    for gap in report.untested():
        gaps[gap.runtime, gap.provider].append(str(gap))
    sentences = [
        f"Not tested in {runtime} on {provider}: {'; '.join(subjects)}."
        for (runtime, provider), subjects in gaps.items()
    ]
    if report.shard:
        sentences.append(f"This is shard {report.shard[0]} of {report.shard[1]}.")
    if missing := report.environment.get("missing_shards"):
        sentences.append(f"Shards are missing: {'; '.join(missing)}.")
    if not any(provider == "cuda" for _, provider in report.asked):
        sentences.append("CUDA was not tested.")
    return sentences


def hardware(report: Report) -> str:
    """Return a sentence on the GPU, or nothing without CUDA."""
    environment = report.environment
    if not any(provider == "cuda" for _, provider in report.asked):
        return ""
    return f"GPU: {', '.join(environment['gpus']) or 'unknown'}, driver {environment['driver'] or 'unknown'}."


def count_table(report: Report) -> list[list[str]]:
    """Return the number of results of each status, as rows under a header."""
    known = Counter((result.runtime, result.provider, result.status) for result in report.results if result.known)
    rows = [["runtime", "provider", *STATUSES]]
    for (runtime, provider), counts in report.counts().items():
        row = [runtime if "==" in runtime else f"{runtime} {version_of(report, runtime, provider)}".strip(), provider]
        for status in STATUSES:
            text = str(counts[status])
            if status in ("mismatch", "crash") and known[runtime, provider, status]:
                text += f" ({known[runtime, provider, status]} known)"
            row.append(text)
        rows.append(row)
    return rows


def settings(report: Report) -> dict[str, str]:
    """Return the environment, flattened."""
    environment = report.environment
    flat = {key: str(environment[key]) for key in ("date", "python", "platform")} | environment["versions"]
    flat |= {"gpus": ", ".join(environment["gpus"]) or "none", "driver": environment["driver"] or "none"}
    for number, target in enumerate(environment["targets"], 1):
        flags = ", ".join(f"{key}={value}" for key, value in target.items() if key not in ("runtime", "provider"))
        flat[f"target {number}"] = f"{target['runtime']} on {target['provider']}: {flags}"
    return {key: str(value) for key, value in flat.items()}


def unusable_line(model: str, reason: str) -> str:
    return f"{model}: {reason}"


def stale_line(entry: StaleDeviation) -> str:
    what = ", ".join(entry.change) or entry.status
    return f"No longer occurs: the known deviation {what} of {entry.runtime} ({entry.source})."


def changes(report: Report) -> list[str]:
    """Return what changed since the baseline, if there is one. Results that changed alike share a line."""
    since = report.changes
    if since is None:
        return []
    groups: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for result in since.results:
        groups[result.kind, result.runtime, result.provider, result.before, result.after].append(result.case)
    versions = [
        f"{name} {pair.before or 'absent'} -> {pair.after or 'absent'}" for name, pair in since.versions.items()
    ]
    changed = counted(len(since.results), "result")
    lines = [f"Since the baseline, {changed} changed. Versions: {', '.join(versions) or 'the same'}."]
    for (kind, runtime, provider, before, after), cases in groups.items():
        which = listed(sorted(set(cases), key=lambda case: (len(case), case)), _CASES_NAMED)
        count = counted(len(cases), "result")
        lines.append(f"{kind.capitalize()}: {runtime} on {provider}, {before} -> {after}, {count}: {which}")
    if since.added or since.dropped:
        lines.append(f"Not compared: {since.added} only in this run, {since.dropped} only in the baseline.")
    return lines


def notes(report: Report) -> list[str]:
    """Return what targets and results have to say whatever their status, such as the devices they used."""
    warnings = [target["warning"] for target in report.environment["targets"] if "warning" in target]
    return list(dict.fromkeys([*warnings, *(note for result in report.results for note in result.notes)]))


def lists(report: Report) -> dict[str, list[str]]:
    """Return the report's lists by title, without the empty ones."""
    titled = {
        "Not checked": [unusable_line(model, reason) for model, reason in report.unusable.items()],
        "Since the baseline": changes(report),
        "Known deviations to remove": [stale_line(entry) for entry in report.stale],
        "Notes": notes(report),
    }
    return {title: items for title, items in titled.items() if items}
