"""Results grouped by cause: one finding for each, however many cases show it."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from conformance.causes.cause import Cause
from conformance.exporters.registry import SHIPPED_FILE, title_of
from conformance.runtimes.kernel import VARIABLES, is_kernel
from conformance.runtimes.registry import ADAPTERS, name_and_release
from conformance.suite.boundaries.boundary import Boundary
from conformance.suite.conditions.condition import Keys
from conformance.suite.results.check_result import CheckResult
from conformance.suite.results.loop_tails import Tail, in_words, tails_among
from conformance.suite.results.report import Report
from conformance.suite.results.triggers import Rule, triggers

_ORDER = ("mismatch", "crash", "variant", "fallback", "unsupported")
_UNNAMED = {
    "unexplained": "The outputs are wrong, and no known cause was found.",
    "inconclusive": "The outputs differ, but these data cannot show why.",
    "precision": "The outputs are less precise than their type allows: the error is that of {}.",
}


class _Key(NamedTuple):
    party: str
    status: str
    subject: str
    boundary: Boundary | None
    model: str | None
    tail: Tail = ()
    operator: str | None = None  # a cause of one name breaks another rule in each


@dataclass(frozen=True)
class Finding:
    party: str  # "onnxruntime on cuda", or "torch's dynamo exporter"
    status: str
    subject: str  # the change's name, else the verdict, else the gist of the message
    results: tuple[CheckResult, ...]  # the simplest first
    known: str | None  # the reason, if every result is excused
    triggers: tuple[Rule, ...]  # exactly the results with one of these show it; empty if no short list does
    rerun: str
    boundaries: tuple[Boundary, ...] = ()  # what the runtime showed when asked; they take the place of `triggers`
    tail: Tail = ()  # the sizes that it comes with, if it looks like the lost tail of a loop

    @property
    def example(self) -> CheckResult:
        return self.results[0]

    @property
    def cause(self) -> Cause | None:
        diagnosis = self.example.diagnosis
        return next((cause for cause in diagnosis.causes if cause.change == self.subject), None) if diagnosis else None

    @property
    def is_ambiguous(self) -> bool:
        return self.example.diagnosis is not None and self.example.diagnosis.verdict == "ambiguous"

    @property
    def summary(self) -> str:
        """What happens."""
        example, diagnosis = self.example, self.example.diagnosis
        said = f'It says: "{example.message}"' if example.message else ""
        if self.tail:
            return f"The outputs are wrong when {in_words(self.tail)}."
        if self.cause:
            is_failed = self.status in ("unsupported", "crash")
            return f"{self.cause.summary} {said}".strip() if is_failed else self.cause.summary
        if self.status == "mismatch" and diagnosis:
            what = _UNNAMED.get(diagnosis.verdict, _UNNAMED["unexplained"]).format(diagnosis.precision)
            return f"{what} First wrong: {diagnosis.first_divergence}." if diagnosis.first_divergence else what
        if self.status == "fallback":
            where = ", ".join(sorted({str(result.message) for result in self.results}))
            return f"The results are right, but it ran as {where}."
        if self.status == "crash":
            return f"It fails: {example.message}{'.' if str(example.message)[-1:].isalnum() else ''}"
        return said


def party_of(result: CheckResult) -> str:
    if result.blame == "module":
        return f"{result.model}, the module"
    party = result.runtime if is_kernel(result.runtime) else f"{result.runtime} on {result.provider}"
    if result.blame == "exporter":
        party = "the ONNX file" if result.export == SHIPPED_FILE else title_of(result.export)
    return f"{result.model}, {party}" if result.model else party


def rerun_command(result: CheckResult, report: Report) -> str:
    """Return the command that shows this result again, and fails only if the result does."""
    shown = [result]
    if result.status != "pass" and not report.is_failure(result) and not result.model:
        shown += _passing_beside(result, report)  # a run without a pass does not conform
    return _command(shown, report, "-k", " or ".join(dict.fromkeys(other.case for other in shown)))


def _command(shown: list[CheckResult], report: Report, *selection: str) -> str:
    result, words = shown[0], ["conformance", "run"]
    if "--outputs" not in report.flags and "--kernel" not in report.flags:
        words += ["--runtime", result.runtime]
        if result.provider != "cpu":
            words += ["--provider", result.provider]
        for export in dict.fromkeys(other.export for other in shown if other.export):
            words += ["--export", export]
    foreign = _options_for_others(result, report)
    words += [word for option in report.options if option[0] not in foreign for word in option]
    targets = report.environment["targets"] if "--kernel" in report.flags else []
    variables = [f"{name}={shlex.quote(target[name])}" for target in targets for name in VARIABLES if name in target]
    return " ".join([*variables, shlex.join([*words, *["--strict"] * report.strict, *selection])])


def _options_for_others(result: CheckResult, report: Report) -> tuple[str, ...]:
    """Return the options that went to another runtime or provider of the run, and that this one would refuse."""
    runtimes = {result.runtime, *(runtime for runtime, _ in report.asked)}
    built_in = {runtime: ADAPTERS.get(name_and_release(runtime)[0]) for runtime in runtimes}
    takers = [runtime for runtime, adapter in built_in.items() if adapter and adapter.takes_options]
    if result.runtime in takers:
        return ("--provider-option",) if result.provider == "cpu" else ()
    return ("--provider-option", "--optimization") if takers or built_in[result.runtime] else ()


def _passing_beside(result: CheckResult, report: Report) -> list[CheckResult]:
    """Return one pass on the same runtime and provider, if there is any: through the same export if possible."""
    target = result.runtime, result.provider
    passes = [other for other in report.results if other.status == "pass" and (other.runtime, other.provider) == target]
    return sorted(passes, key=lambda other: (other.export != result.export, len(other.case)))[:1]


def _keys(result: CheckResult, features: Keys) -> Iterator[_Key]:
    """Yield the key of each finding that it is part of. Failures that have no name are told apart by boundary."""
    if result.status == "pass":
        return
    is_unnamed = result.diagnosis is not None and not result.is_named
    for subject in result.subjects:
        boundary = result.boundaries[0] if is_unnamed and result.boundaries else None
        operator = features.get("operator") if result.is_named else None
        yield _Key(party_of(result), result.status, subject, boundary, result.model, operator=operator)


def _simplicity(result: CheckResult) -> tuple[int, ...]:
    diagnosis = result.diagnosis
    is_unsure = diagnosis is not None and diagnosis.verdict != "explained"
    causes = len(diagnosis.causes) if diagnosis else 0
    was_asked = any(boundary.start == result.case for boundary in result.boundaries)
    urgency = not result.fails, result.known is not None
    return *urgency, not was_asked, is_unsure, causes, result.dtype != "float32", len(result.case)


def findings(report: Report) -> list[Finding]:
    """Return the findings: those that fail the run first, then by status and by how many results show them."""
    groups: dict[_Key, list[CheckResult]] = {}
    tails = tails_among(report.results, report.features)
    for result in report.results:
        tail = tails.get(id(result))
        keys = _keys(result, report.features.get(result.case, {}))
        for key in [_Key(party_of(result), "mismatch", "unexplained", None, None, tail)] if tail else keys:
            groups.setdefault(key, []).append(result)
    found = []
    for key, results in groups.items():
        results.sort(key=_simplicity)
        if key.tail:  # no single case shows it, so all of a cell's are rerun
            results.sort(key=lambda result: (result.is_named, len(result.case)))
            rerun = _command(results[:1], report, "--where", f"cell={report.features[results[0].case]['cell']}")
            found.append(Finding(key.party, key.status, key.subject, tuple(results), None, (), rerun, tail=key.tail))
            continue
        bounding = (boundary for result in results for boundary in result.boundaries if boundary.subject == key.subject)
        boundaries = tuple(dict.fromkeys(bounding))
        with_it = () if boundaries or key.model else _triggers(key, results, report)
        for own, rules in _told_apart(results, with_it, report):
            rerun = rerun_command(own[0], report)
            found.append(
                Finding(key.party, key.status, key.subject, tuple(own), own[0].known, rules, rerun, boundaries)
            )
    return sorted(
        found, key=lambda finding: (not finding.example.fails, _ORDER.index(finding.status), -len(finding.results))
    )


def _told_apart(
    results: list[CheckResult], rules: tuple[Rule, ...], report: Report
) -> Iterator[tuple[list[CheckResult], tuple[Rule, ...]]]:
    """Yield the faults among these results, with their rules.

    Wrong outputs that have no cause may have nothing in common. A rule that a case of one feature meets is a fault of
    its own, as that feature alone sets it off.
    """
    shared = []
    is_unnamed = results[0].status == "mismatch" and not results[0].is_named
    for rule in rules:
        own = [result for result in results if all(condition.holds(_facts(result, report)) for condition in rule)]
        if is_unnamed and any(report.features[result.case].get("isolates") for result in own):
            yield own, (rule,)
            results = [result for result in results if result not in own]
        elif own:
            shared.append(rule)
    if results:
        yield results, tuple(shared)


def _facts(result: CheckResult, report: Report) -> Keys:
    mode = {"mode": result.mode} if result.mode else {}
    return {"export": result.export, **mode, **report.features[result.case], "dtype": result.dtype}


def _triggers(key: _Key, results: list[CheckResult], report: Report) -> tuple[Rule, ...]:
    example, showing = results[0], set(map(id, results))

    def is_comparable(other: CheckResult) -> bool:
        if other.status in ("unsupported", "crash") or (other.diagnosis and not other.diagnosis.is_named):
            return False
        if example.blame == "exporter":
            return other.export == example.export
        hidden = other.status == "mismatch" if key.status in ("fallback", "variant") else other.status == "fallback"
        return party_of(other) == key.party and not hidden

    others = [_facts(other, report) for other in report.results if id(other) not in showing and is_comparable(other)]
    return triggers([_facts(result, report) for result in results], others)
