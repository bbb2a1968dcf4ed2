"""What one implementation has shown on other data, in a form that can be sent to another process."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from conformance.causes import Change


@dataclass(frozen=True)
class KnownCause:
    """A cause that other data have shown."""

    name: str  # of a change
    is_edit: bool = False
    fitted: Change | None = None  # the change, if it has a constant from the data, so that no declaration offers it
    twins: tuple[tuple[str, ...], ...] = ()  # sets of changes that those data could not tell from it


@dataclass
class KnownCauses:
    """What `explain` tries first, and whether it goes on to search."""

    causes: Sequence[KnownCause] = ()
    search_share: float = 1.0  # of a forward case's budget; with 0, only the known causes are tried
    has_shown_rounding: bool = False  # other data showed coarser arithmetic
    met: dict[str, KnownCause] = field(default_factory=dict)  # what searches have named since

    @property
    def may_search(self) -> bool:
        return self.search_share > 0

    def met_among(self, names: Collection[str]) -> list[KnownCause]:
        """Return the causes that were met, of those `names` that stood once other calls had ruled some out."""
        return [
            replace(cause, twins=tuple(twin for twin in cause.twins if set(twin) <= set(names)))
            for cause in self.met.values()
            if cause.name in names
        ]

    def remember(self, explanations: Sequence[Sequence[Change]]) -> None:
        """Add the changes of these explanations to `met`. Those of rival explanations become each other's twins."""
        sets = [[change.name for change in changes] for changes in explanations]
        for changes, names in zip(explanations, sets, strict=True):
            for change in changes:
                rivals = [other for other in sets if change.name not in other]
                twins = tuple(tuple(name for name in other if name not in names) for other in rivals)
                fitted = change.but(constant=None) if change.carries_over else None
                self.met[change.name] = KnownCause(change.name, change.effect is not None, fitted, twins)
