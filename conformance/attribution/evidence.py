"""What a comparison and a search have established. It holds no verdict: `decide` makes that."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from itertools import islice, product

from conformance.attribution.doubts import Doubt
from conformance.attribution.verdicts import Divergence, Profile
from conformance.causes.cause import Cause
from conformance.causes.change import Change

Explanation = tuple[Change, ...]
_MOST_EXPLANATIONS = 16  # of several parts together, whose alternatives multiply


@dataclass(frozen=True)
class Evidence:
    """All that is known of one comparison. By default the outputs differ, and nothing is known of why."""

    agrees: bool = False  # the model gives the outputs with no change, within the tolerance
    explanations: tuple[Explanation, ...] = ()  # the sets of changes with which it does, the likeliest first
    arithmetic: str | None = None  # the coarser one that either of those needs
    seen: tuple[Cause, ...] = ()  # faults that were watched as they happened, whatever the numbers are
    doubts: tuple[Doubt, ...] = ()
    place: Divergence | None = None
    error: float | None = None  # the largest, of the model as it is
    error_after: float | None = None  # the largest, with the likeliest explanation
    tolerance: float | None = None
    profile: Profile | None = None
    notes: tuple[str, ...] = ()  # facts for the reader. None of them may bear on the verdict: that is a doubt
    advice: str = ""  # what would tell several explanations apart
    is_understood: bool = False  # no cause is named, but there is none left to look for
    is_outside: bool = False  # the difference is known to arise outside the recurrent nodes

    @property
    def changes(self) -> Explanation:
        """The likeliest explanation, if there is one."""
        return self.explanations[0] if self.explanations else ()

    @property
    def is_reproduced(self) -> bool:
        """Whether the reference gives the outputs, with changes or without."""
        return self.agrees or bool(self.explanations)

    @property
    def is_exact(self) -> bool:
        """Whether the reference gives the outputs with no change, and in the declared precision."""
        return self.agrees and self.arithmetic is None

    @property
    def is_excused(self) -> bool:
        """Whether some doubt says that a difference need not be a fault."""
        return any(doubt.excuses for doubt in self.doubts)

    def explained_by(self, explanations: Sequence[Explanation], error_after: float | None) -> "Evidence":
        """Return this with these explanations, in place of any agreement."""
        return replace(self, agrees=False, explanations=tuple(explanations), error_after=error_after)

    def noting(self, *notes: str) -> "Evidence":
        return replace(self, notes=tuple(dict.fromkeys((*self.notes, *notes))))

    def doubting(self, *doubts: Doubt) -> "Evidence":
        return replace(self, doubts=tuple(dict.fromkeys((*self.doubts, *doubts))))

    def without_doubts(self, names: Collection[str]) -> "Evidence":
        """Return this without the doubts that another check has settled."""
        return replace(self, doubts=tuple(doubt for doubt in self.doubts if doubt.name not in names))

    def allowing(self, is_allowed: Callable[[Change], bool] = lambda change: change.allowed) -> "Evidence":
        """Return this as agreement, if its explanation holds only readings that the specification allows."""
        if not self.changes or not all(map(is_allowed, self.changes)):
            return self
        notes = [f"ONNX's specification allows this difference: {cause.summary}" for cause in causes_of(self.changes)]
        return replace(self, explanations=((),)).as_agreement_if_empty().noting(*notes)

    def as_agreement_if_empty(self) -> "Evidence":
        """Return this as agreement, if no change is left in its likeliest explanation."""
        if self.changes or not self.explanations:
            return self
        agreement = replace(self, agrees=True, explanations=(), error=self.error_after, error_after=None)
        return replace(agreement, place=None, profile=None)


def causes_of(changes: Sequence[Change]) -> tuple[Cause, ...]:
    return tuple(cause for change in changes for cause in change.causes())


def combined(parts: Sequence[Evidence]) -> Evidence:
    """Return the evidence on a whole, from that on each of its parts, such as its nodes.

    The whole is reproduced only if every part is, and excused only if every part that is not reproduced is.
    """
    if len(parts) == 1:
        return parts[0]
    named = [part for part in parts if part.explanations]
    unsolved = [part for part in parts if not part.is_reproduced]
    unexcused = [part for part in unsolved if not part.is_excused]
    worst = unexcused or unsolved or named or [part for part in parts if part.arithmetic] or list(parts)
    # A part without an error, such as a missing layer, must not leave the whole with a small one.
    largest = max(worst, key=lambda part: float("inf") if part.error is None else part.error)
    whole = replace(
        worst[0],
        error=largest.error,
        tolerance=largest.tolerance,
        seen=tuple(cause for part in parts for cause in part.seen),
        doubts=(),
    ).noting(*(note for part in worst for note in part.notes))
    doubts = [doubt for part in parts for doubt in part.doubts]
    if unexcused:
        doubts = [replace(doubt, excuses=False) for doubt in doubts]
    whole = whole.doubting(*doubts)

    if unsolved:
        causes = [cause for part in named for cause in causes_of(part.changes)]
        return replace(whole, seen=(*whole.seen, *causes))
    whole = replace(whole, arithmetic=next((part.arithmetic for part in parts if part.arithmetic), None))
    if not named:
        return whole
    choices = islice(product(*(part.explanations for part in named)), _MOST_EXPLANATIONS)
    explanations = [tuple(change for changes in choice for change in changes) for choice in choices]
    advice = " ".join(dict.fromkeys(part.advice for part in named if len(part.explanations) > 1)).strip()
    return replace(whole, advice=advice).explained_by(explanations, max(part.error_after or 0.0 for part in named))
