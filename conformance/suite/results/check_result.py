"""The result of one check. Its fields are the keys of the JSON."""

import re
from dataclasses import dataclass, replace
from typing import Any, Literal

from msgspec import to_builtins

from conformance.attribution.decide import decide
from conformance.attribution.evidence import Evidence
from conformance.attribution.verdicts import Diagnosis, finite_or_none
from conformance.causes.change import Change
from conformance.exporters.registry import title_of
from conformance.suite.boundaries.boundary import Boundary

Status = Literal["pass", "mismatch", "variant", "fallback", "unsupported", "crash"]
STATUSES: tuple[Status, ...] = ("pass", "variant", "fallback", "unsupported", "mismatch", "crash")

Blame = Literal["runtime", "exporter", "module", "project"]  # the last two only for a model of a project
WRONG: tuple[Status, ...] = ("mismatch", "crash")
_OF_PROJECTS = ("model", "unchecked", "workaround")  # fields that only their results have in the JSON
_GIST_WORDS = 8  # the last of a message, where runtimes put the reason


@dataclass(frozen=True)
class CheckResult:
    case: str
    runtime: str
    provider: str
    export: str | None  # None for native torch
    dtype: str  # "tf32" for a float32 case with TF32 on
    mode: str | None = None  # for torch on CUDA: "cudnn" or "no-cudnn"
    status: Status = "pass"
    error: float | None = None
    tolerance: float | None = None
    known: str | None = None  # the reason, if known deviations excuse it
    diagnosis: Diagnosis | None = None
    message: str | None = None  # the runtime's own, or what ran on another provider
    blame: Blame = "runtime"
    notes: tuple[str, ...] = ()
    regressed: bool = False  # it passed in the baseline, and does not now
    boundaries: tuple[Boundary, ...] = ()  # that it lies within, one for each of its subjects at most
    model: str | None = None  # of a project
    unchecked: bool = False  # it is a refusal that leaves a model of a project with no result on this runtime
    workaround: str | None = None  # a command that writes a model which is right here

    @property
    def identity(self) -> tuple[str | None, ...]:
        """Which check it is the result of, in any run."""
        return self.case, self.runtime, self.provider, self.export, self.dtype, self.mode

    @property
    def fails(self) -> bool:
        return (self.status in WRONG or self.regressed or self.unchecked) and self.known is None

    @property
    def is_named(self) -> bool:
        return self.diagnosis is not None and self.diagnosis.is_named

    @property
    def setup(self) -> str:
        """How the case was run, beyond the runtime and provider."""
        words = [self.export or "native"]
        if self.mode:
            words.append(self.mode)
        if self.dtype == "tf32":
            words.append("tf32")
        return " ".join(words)

    @property
    def subjects(self) -> tuple[str, ...]:
        """What it is filed under: each cause's name, else the verdict, else the gist of the message."""
        diagnosis = self.diagnosis
        if self.status in ("pass", "fallback"):
            return ("",)
        if diagnosis is None:
            return (gist(self.message),)
        if not diagnosis.is_named:
            return (diagnosis.verdict,)
        shown = [cause for cause in diagnosis.causes if self.status == "variant" or not cause.allowed]
        return tuple(dict.fromkeys(cause.change for cause in shown or diagnosis.causes))

    def noting(self, note: str) -> "CheckResult":
        return replace(self, diagnosis=self.diagnosis and self.diagnosis.noting(note))

    def to_json(self) -> dict[str, Any]:
        fields = {key: value for key, value in vars(self).items() if self.model or key not in _OF_PROJECTS}
        return fields | {
            "error": finite_or_none(self.error),
            "diagnosis": self.diagnosis and self.diagnosis.to_json(),
            "blame": None if self.status == "pass" else self.blame,
            "notes": list(self.notes),
            "boundaries": [to_builtins(boundary) | {"summary": str(boundary)} for boundary in self.boundaries],
        }


def with_unchecked(results: list[CheckResult]) -> list[CheckResult]:
    """Return the results, with the refusals marked that a team cannot ship with. One exporter of two may well fail."""
    computed = {(r.case, r.runtime, r.provider) for r in results if r.model and r.status != "unsupported"}
    return [
        replace(result, unchecked=True) if result.model and result.identity[:3] not in computed else result
        for result in results
    ]


def gist(message: str | None) -> str:
    """Return what stays the same when only a node's name, a size, the cell or a place in the source differs."""
    general = re.sub(r"\S*/\S*|'[^']*'|\"[^\"]*\"|\d+|RNN|GRU|LSTM", "", message or "", flags=re.IGNORECASE)
    return " ".join(re.findall(r"[A-Za-z]{2,}", general)[-_GIST_WORDS:])


def export_fault(change: Change, export: str | None) -> Diagnosis:
    summary = re.sub("^the ", "The ", f"{title_of(export)} {change.summary}")
    return decide(Evidence(explanations=((change.but(summary=summary),),)))
