"""What a diagnosis says, as plain data."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from math import isfinite
from typing import Any, Literal, get_args

from conformance.causes.cause import Cause
from conformance.wording import plural

Verdict = Literal["match", "precision", "inconclusive", "ambiguous", "explained", "unexplained"]
VERDICTS: tuple[Verdict, ...] = get_args(Verdict)  # from the best news to the worst
_MOST_SHOWN = 6


@dataclass(frozen=True)
class Divergence:
    """Where the outputs first go wrong."""

    output: str
    pattern: str
    node: str | None = None
    step: int | None = None
    direction: str | None = None
    rows: tuple[int, ...] = ()
    units: tuple[int, ...] = ()
    index: tuple[int, ...] = ()  # of the first wrong element

    def __str__(self) -> str:
        place = [f"{self.output} of {self.node}" if self.node else self.output]
        if self.step is not None:
            place.append(f"step {self.step}")
        if self.direction:
            place.append(f"{self.direction} direction")
        if self.rows:
            place.append(_numbered("row", self.rows))
        if self.units:
            place.append(_numbered("unit", self.units))
        elif self.index:
            place.append(f"element {list(self.index)}")
        return f"{', '.join(place)}: {self.pattern}"


def _numbered(noun: str, numbers: tuple[int, ...]) -> str:
    shown = [str(number) for number in numbers[:_MOST_SHOWN]]
    if len(numbers) > _MOST_SHOWN:
        shown.append("...")
    return f"{plural(noun, len(numbers))} {', '.join(shown)}"


@dataclass(frozen=True)
class Profile:
    """The error over time, for pictures. Long sequences and wide layers are pooled by their maximum."""

    output: str
    steps: tuple[int, ...]  # the first time step of each entry
    units: tuple[int, ...]
    before: tuple[float, ...]
    after: tuple[float, ...]  # empty when nothing explains the error
    heat: tuple[tuple[float, ...], ...]  # [step][unit], as declared


@dataclass(frozen=True)
class Diagnosis:
    """A verdict, with its causes, errors and notes. Only `decide` makes one, and the reader of stored reports."""

    verdict: Verdict
    causes: tuple[Cause, ...] = ()  # for `ambiguous`, the likeliest set
    alternatives: tuple[tuple[Cause, ...], ...] = ()  # for `ambiguous`, every set that fits, the likeliest first
    first_divergence: Divergence | None = None
    error: float | None = None  # largest, as declared
    error_after: float | None = None  # largest, with the causes applied
    tolerance: float | None = None
    precision: str | None = None  # the coarser arithmetic that accounts for the remaining error, if any does
    notes: tuple[str, ...] = ()
    profile: Profile | None = None
    doubts: tuple[str, ...] = ()  # the name of each reason why these data settle less; the notes have the words
    turns_on_the_error: bool = False  # only the size of `error` keeps it from passing, so a user's tolerance may

    @property
    def is_named(self) -> bool:
        return self.verdict in ("explained", "ambiguous")

    def with_remedies(self, remedy_of: Callable[[Cause], str]) -> "Diagnosis":
        """Return this with another remedy for each cause."""

        def advised(causes: tuple[Cause, ...]) -> tuple[Cause, ...]:
            return tuple(replace(cause, remedy=remedy_of(cause)) for cause in causes)

        return replace(self, causes=advised(self.causes), alternatives=tuple(map(advised, self.alternatives)))

    def noting(self, *notes: str) -> "Diagnosis":
        return replace(self, notes=tuple(dict.fromkeys((*self.notes, *notes))))

    def beside(self, seen: tuple[Cause, ...]) -> "Diagnosis":
        """Return this with causes that were seen directly. Wrong numbers with no name stay unexplained all the same."""
        if not self.is_named:
            return self.noting(*(cause.summary for cause in seen))
        alternatives = tuple(causes + seen for causes in self.alternatives)
        return replace(self, causes=self.causes + seen, alternatives=alternatives)

    def to_json(self) -> dict[str, Any]:
        return {
            "verdict": self.verdict,
            "causes": [cause.to_json() for cause in self.causes],
            "alternatives": [[cause.to_json() for cause in causes] for causes in self.alternatives],
            "first_divergence": self.first_divergence and asdict(self.first_divergence),
            "error": finite_or_none(self.error),
            "error_after": finite_or_none(self.error_after),
            "tolerance": finite_or_none(self.tolerance),
            "precision": self.precision,
            "notes": list(self.notes),
            **({"doubts": list(self.doubts)} if self.doubts else {}),
        }


def finite_or_none(value: float | None) -> float | None:
    """Return None in place of NaN or infinity, which JSON lacks."""
    return value if value is not None and isfinite(value) else None
