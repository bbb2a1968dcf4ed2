"""What `diagnose` found, and what it did about it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from conformance.attribution.verdicts import Diagnosis, Verdict
from conformance.causes.cause import Cause
from conformance.errors import InputError, NotExpressibleError

if TYPE_CHECKING:
    import onnx

NOTHING_TO_REPAIR = "Nothing was written: there is nothing to repair."


@dataclass(frozen=True)
class DiagnoseResult:
    diagnosis: Diagnosis
    fixed: Path | None = None  # the repaired model, if one was written
    repair: str | None = None  # how it was checked, or why there is none; None if none was asked for
    elsewhere: tuple[str, ...] = ()  # recurrent operations that ran off the provider that was asked for
    accepted: tuple[Verdict, ...] = ("match",)  # the verdicts that conform
    runtimes: tuple["RuntimeResult", ...] = ()  # if there are several; the diagnosis is then the worst one's
    compared: Literal["outputs", "weights"] = "outputs"
    runtime: str | None = None  # the one that gave the outputs, with its provider, if we ran the model
    is_against_source: bool = False  # whether the other side is what the model was made from
    accepted_error: float | None = None  # the user's own tolerance, for a difference that has no named cause
    versions: dict[str, str] = field(default_factory=dict)  # of Python, the packages and the runtimes

    @property
    def verdict(self) -> Verdict:
        return self.diagnosis.verdict

    @property
    def causes(self) -> tuple[Cause, ...]:
        return self.diagnosis.causes

    @property
    def conforms(self) -> bool:
        tried = [row.result.diagnosis for row in self.runtimes if row.obstacle != "unavailable"]
        return all(map(self.accepts, tried or [self.diagnosis]))

    def accepts(self, diagnosis: Diagnosis) -> bool:
        """Return whether the user takes this verdict, or this error, for a pass."""
        if diagnosis.verdict in self.accepted:
            return True
        if self.accepted_error is None or diagnosis.error is None:
            return False
        return diagnosis.turns_on_the_error and diagnosis.error <= self.accepted_error

    def with_repair(self, path: Path, repair: "Callable[[], tuple[onnx.ModelProto, str]]") -> "DiagnoseResult":
        """Write the model that `repair` gives, and return this with its words for how that was checked."""
        from conformance.files.models import write_model

        try:
            fixed, checked = repair()
        except NotExpressibleError as error:
            return replace(self, repair=f"Nothing was written: {error}.")
        write_model(fixed, path)
        return replace(self, fixed=path, repair=f"Wrote {path}. {checked}")

    def to_json(self) -> dict[str, Any]:
        outcome: dict[str, Any] = {
            "fixed": self.fixed and str(self.fixed),
            "repair": self.repair,
            "elsewhere": list(self.elsewhere),
            "versions": self.versions,
        }
        if self.accepted_error is not None:
            outcome |= {"accepted_error": self.accepted_error, "conforms": self.conforms}
        if self.runtimes:
            return {
                "schema": 1,
                **self.diagnosis.to_json(),
                **outcome,
                "runtimes": [row.to_json() for row in self.runtimes],
            }
        return {"schema": 1, **self.diagnosis.to_json(), **outcome}


@dataclass(frozen=True)
class RuntimeResult:
    """The model on one of several runtimes."""

    runtime: str
    provider: str
    result: DiagnoseResult
    obstacle: Literal["refused", "unavailable"] | None = None  # why it did not run
    message: str = ""

    @property
    def status(self) -> str:
        if self.obstacle:
            return self.obstacle
        if self.result.elsewhere and self.result.verdict == "inconclusive":
            return "fallback"
        return self.result.verdict

    def to_json(self) -> dict[str, Any]:
        where = {"runtime": self.runtime, "provider": self.provider, "status": self.status}
        return where | self.result.diagnosis.to_json() | {"elsewhere": list(self.result.elsewhere)}


def accepted_verdicts(accept: str | Sequence[str]) -> tuple[Verdict, ...]:
    if isinstance(accept, str):
        accept = [accept]
    for verdict in accept:
        if verdict != "precision":
            raise InputError(f"only the verdict precision can be accepted beside match; found {verdict!r}")
    if accept:
        return ("match", "precision")
    return ("match",)
