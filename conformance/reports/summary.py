"""The wording that the views of a run share: what is said of the run as a whole."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from conformance.reports.matrix.states import SupportMatrix, version_of
from conformance.runtimes.kernel import is_kernel
from conformance.suite.conditions.phrases import joined
from conformance.suite.results.check_result import STATUSES, WRONG
from conformance.suite.results.findings import Finding, findings, party_of
from conformance.suite.results.report import Report, StaleDeviation, checks
from conformance.wording import listed

_CASES_NAMED = 2  # of those that changed in one way
_GAPS_NAMED = 4  # of one kind, in brief
_OUTCOMES = {
    "pass": "passed",
    "mismatch": "wrong",
    "crash": "crashed",
    "known": "known bugs",
    "variant": "differ, as ONNX allows",
    "fallback": "ran on another provider",
    "unsupported": "not supported",
}
# For each reason of a gap, and whether a case isolates the feature.
_GAPS = {
    ("refused", True): "{runtime} does not support {subjects}{on}.",
    ("refused", False): "{runtime} refused {subjects}{on}, in every case of this run.",
    ("crashed", False): "{runtime} crashed on {subjects}{on}, in every case of this run.",
    ("refused or crashed", False): "{runtime} refused or crashed on {subjects}{on}, in every case of this run.",
}
_RAN_ELSEWHERE = "{runtime} never used {provider} for {subjects}."


def verdict(report: Report) -> str:
    if objections := report.objections():
        is_open = report.partial and not any(map(report.is_failure, report.results))
        return f"{'No verdict' if is_open else 'Does not conform'}: {'; '.join(objections)}."
    if any(counts["known"] for counts in report.counts().values()):
        return "Conforms, apart from known bugs."
    return "Conforms."


def extent(report: Report) -> str:
    took = f" in {max(report.seconds, 1):,.0f} s" if report.seconds else ""
    return f"{checks(len(report.results))}{took}."


def untested(report: Report, brief: bool = False) -> list[str]:
    """Return what the run left out, so that a verdict is not taken for more than it covers."""
    gaps: dict[tuple[str, str, str], list[str]] = defaultdict(list)
    for gap in report.untested():
        sentence = _GAPS.get((gap.reason, gap.is_isolated and gap.reason == "refused"), _RAN_ELSEWHERE)
        gaps[gap.runtime, gap.provider, sentence].append(gap.subject)
    sentences = []
    for (runtime, provider, sentence), subjects in gaps.items():
        if brief and len(subjects) > _GAPS_NAMED + 1:
            subjects[_GAPS_NAMED:] = [f"{len(subjects) - _GAPS_NAMED} more"]
        on = "" if provider == "cpu" else f" on {provider}"
        sentences.append(sentence.format(runtime=runtime, provider=provider, subjects=joined(subjects, "or"), on=on))
    if report.shard:
        sentences.append(f"This is only part {report.shard[0]} of {report.shard[1]} of the cases (--shard).")
    if missing := report.environment.get("missing_shards"):
        sentences.append(f"Parts of the run (--shard) are missing: {'; '.join(missing)}.")
    kernels = [is_kernel(runtime) for runtime, _ in report.asked]
    if any(kernels):
        sentences.append(
            "A kernel computes one step, in float32. The loops over time and rows, directions, lengths and stacked "
            "layers were not tested in it."
        )
    if not (kernels and all(kernels)) and not any(provider == "cuda" for _, provider in report.asked):
        sentences.append("CUDA was not tested.")
    return sentences


def not_judged(matrix: SupportMatrix) -> list[str]:
    """Return a sentence for the features whose every case fails as a simpler one does."""
    features: dict[tuple[str, tuple[str, ...]], list[str]] = defaultdict(list)
    for row, cells in matrix.rows.items():
        for column, cell in zip(matrix.columns, cells, strict=True):
            if cell.hidden and not cell.judged:
                features[column.title, cell.hidden_by].append(row.label)
    return [
        f"Not judged in {column}, as they need {joined([f'`{one}`' for one in needed], 'or')}, which does not work "
        f"there: {'; '.join(labels)}."
        for (column, needed), labels in features.items()
    ]


def tolerated(report: Report) -> dict[str, list[str]]:
    """Return a sentence for each known bug and each allowed difference, by title. A known check is counted once."""
    titled: dict[str, Counter[str]] = defaultdict(Counter)
    for result in sorted(report.results, key=lambda result: (result.status not in WRONG, result.blame != "runtime")):
        if result.known and not report.is_failure(result):
            title = "Known bugs in" if result.status in WRONG else "Known and accepted in"
            titled[f"{title} {party_of(result)}"][_first_sentence(result.known)] += 1
    for finding in findings(report):
        if finding.status == "variant" and not finding.known and not report.is_failure(finding.example):
            titled[f"Left open by ONNX, so allowed in {finding.party}"][finding.summary] += len(finding.results)
    return {
        title: [f"{what} ({checks(count)})" for what, count in lines.most_common()] for title, lines in titled.items()
    }


def _first_sentence(reason: str) -> str:
    """Return a reason's first sentence, and its links."""
    first, *rest = re.split(r"(?<=\.) (?=[A-Z]|https?://)", reason, maxsplit=1)
    return " ".join([first, *re.findall(r"https?://\S+", "".join(rest))])


def next_steps(faults: Sequence[Finding], report: Report) -> list[str]:
    """Return what can be done about faults that only the makers of a runtime or an exporter can mend."""
    theirs = (f for f in faults if f.example.blame == "runtime" or not f.example.model)
    theirs = (finding for finding in theirs if not is_kernel(finding.example.runtime))
    if report.partial or not any(finding.example.fails and finding.status in WRONG for finding in theirs):
        return []
    return [
        "To get a bug report for each fault, run with --reproducers bugs. To accept the faults for now, run once with "
        "--write-known known.toml, and from then on with --known known.toml."
    ]


def hardware(report: Report) -> str:
    """Return a sentence on the GPU, or nothing without CUDA."""
    environment = report.environment
    if not any(provider == "cuda" for _, provider in report.asked):
        return ""
    return f"GPU: {', '.join(environment['gpus']) or 'unknown'}, driver {environment['driver'] or 'unknown'}."


def outcome_table(report: Report) -> list[list[str]]:
    """Return how each runtime's checks ended, as rows under a header. Each check is counted once."""
    tallies: dict[tuple[str, str], Counter[str]] = {pair: Counter() for pair in report.counts()}
    for result in report.results:
        is_known = result.known and result.status in WRONG
        tallies[result.runtime, result.provider]["known" if is_known else result.status] += 1
    shown = [key for key in _OUTCOMES if key == "pass" or any(tally[key] for tally in tallies.values())]
    rows = [["", *(_OUTCOMES[key] for key in shown)]]
    for (runtime, provider), tally in tallies.items():
        version = "" if "==" in runtime else version_of(report, runtime, provider).partition("+")[0]
        name = runtime if is_kernel(runtime) else " ".join(filter(None, (runtime, version, f"({provider})")))
        rows.append([name, *(f"{tally[key]:,}" for key in shown)])
    return rows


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
    return f"A known bug of {entry.runtime} no longer occurs: {what} ({entry.source})."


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
    lines = [
        f"Since the baseline, {checks(len(since.results))} changed. Versions: {', '.join(versions) or 'the same'}."
    ]
    for (kind, runtime, provider, before, after), cases in groups.items():
        which = listed(sorted(set(cases), key=lambda case: (len(case), case)), _CASES_NAMED)
        count = checks(len(cases))
        lines.append(f"{kind.capitalize()}: {runtime} on {provider}, {before} -> {after}, {count}: {which}")
    if since.added or since.dropped:
        lines.append(f"Not compared: {checks(since.added)} only in this run, {since.dropped:,} only in the baseline.")
    return lines


def warnings(report: Report) -> list[str]:
    return list(dict.fromkeys(target["warning"] for target in report.environment["targets"] if "warning" in target))


def notes(report: Report) -> list[str]:
    """Return what targets and results have to say whatever their status, such as the devices they used."""
    return list(dict.fromkeys([*warnings(report), *(note for result in report.results for note in result.notes)]))


def lists(report: Report) -> dict[str, list[str]]:
    """Return the report's lists by title, without the empty ones."""
    titled = {
        "Not checked": [unusable_line(model, reason) for model, reason in report.unusable.items()],
        "Since the baseline": changes(report),
        **tolerated(report),
        "Known bugs that no longer occur": [stale_line(entry) for entry in report.stale],
        "Notes": notes(report),
    }
    return {title: items for title, items in titled.items() if items}
