"""One named departure from the declared convention."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from conformance.causes.cause import OTHERWISE, Cause
from conformance.causes.effects import Edit, EditLayers, Observed
from conformance.reference.convention import AS_DECLARED, PARTS, Conventions, Settings
from conformance.reference.layer import Array

# Rarities. Each step makes a change e times less likely.
LIKELIEST = 0.4  # an edit that is offered only where it is the plainest way to say it
COMMON, OCCASIONAL, RARE = 1.0, 2.0, 3.0
RAREST = 6.0  # an edit that gives way to any setting that fits as well
# Of two sets of changes that fit, the one with the lower `resort` is named.
ANY_TENSOR = 1  # a change that is tried on every stored tensor
FREE_FIT = 2  # and one whose many numbers are all fitted
SIDES = ("forward", "backward")
# Which inputs an output may depend on, once the change is made: those of its row up to its step, all of its row's, or
# any. The less a change reaches, the less of the data it takes to rule it out.
Reach = Literal["earlier steps", "row", "batch"]


def _few_decimals(value: float) -> list[float]:
    return list(dict.fromkeys(round(value, decimals) for decimals in range(3)))


@dataclass(frozen=True)
class Constant:
    """A number in a change, which the search fits to the data."""

    name: str
    value: float
    change_at: Callable[[float], "Change"] = field(compare=False)
    plain_values: Callable[[float], list[float]] = field(default=_few_decimals, compare=False)  # the plainest first
    starts: tuple[float, ...] = ()  # further values, from the best of which a fit begins


@dataclass(frozen=True, eq=False)
class Unknowns:
    """The numbers of an edit, which the search fits to the data before it tries the edit."""

    start: Array  # with these, the edit does nothing
    change_at: Callable[[Array], "Change"]
    is_listed: Callable[[Array], bool] = lambda _: False  # whether they give an edit that has a name of its own


@dataclass(frozen=True)
class Change:
    """One cause, with all that the search, the repair and the reports need to know of it.

    It acts through `settings`, which are data so that thousands can be tried at once, or else through `effect`.
    """

    kind: str  # one of those that the manual lists, such as "bias". The changes of a kind share its prior
    label: str  # kind.label is its stable, public name. Labels that agree up to their first dot are variants
    settings: Settings  # from `sets`, or () for an edit. Changes that set one field exclude each other
    summary: str  # what the other side does, as a sentence
    remedy: str = ""
    rarity: float = OCCASIONAL  # orders the search and equal answers. An edit gives way to a less rare setting
    per_direction: bool = True  # whether it can befall one direction alone
    reach: Reach = "earlier steps"  # of its settings
    allowed: bool = False  # a reading that the ONNX specification leaves open
    fitted: bool = False  # its value came from the data, so it needs more evidence
    order: tuple[str, str] | None = None  # stored, read as
    direction: int | None = None  # None for both
    nodes: tuple[str, ...] = ()  # `@setting` fills them in, and an `@edit` has to itself
    beside: str = ""  # the kind of change without which this one is pointless
    effect: Edit | Observed | None = None
    unrepairable: str = ""  # why no ONNX model can do the same
    combines: bool = False  # whether further faults are looked for on top of the effect, even if it alone does not help
    mimics: str = ""  # the kind of setting that some data cannot tell the effect from
    decided_by: str = ""  # the data that can
    constant: Constant | None = None
    unknowns: Unknowns | None = None
    resort: int = 0  # ANY_TENSOR or FREE_FIT, for an edit that gives way to every plainer change
    topic: str = ""  # begins the name, in place of the kind

    @property
    def name(self) -> str:
        """The stable name, such as "bias.dropped@backward"."""
        side = "" if self.direction is None else f"@{SIDES[self.direction]}"
        return f"{self.topic or self.kind}.{self.label}{side}"

    @property
    def carries_over(self) -> bool:
        """Whether its fitted value can be tried as it is on other data, where no declaration would offer it."""
        return self.fitted and (self.effect is None or isinstance(self.effect, EditLayers))

    @property
    def family(self) -> tuple[str, str]:
        """The kind and the label's stem, which all the scopes of one mistake share."""
        return self.kind, self.label.partition(".")[0]

    def with_constant(self, value: float) -> "Change":
        """Return the same change, at the same place, with another value of its constant."""
        assert self.constant is not None
        placed = self.constant.change_at(value).but(nodes=self.nodes)
        return placed if self.direction is None else placed.only(self.direction)

    def only(self, direction: int) -> "Change":
        """Return the change for one direction alone, which is rarer."""
        return self.but(direction=direction, rarity=self.rarity + 1.5, allowed=False)

    def but(self, **fields: Any) -> "Change":
        """Return a copy with these fields. `dataclasses.replace` would take a quarter of a small diagnosis."""
        copy = object.__new__(Change)
        vars(copy).update(vars(self), **fields)
        return copy

    def for_one_state(self, part: str, name: str) -> list["Change"]:
        """Return the same change to an LSTM's h alone, and to its c alone."""
        return [
            self.but(
                label=f"{self.label}.{state}",
                settings=self.settings + sets(part, **{name: state}),
                summary=f"{self.summary} This affects {state} only.",
                rarity=self.rarity + 1.2,
                per_direction=False,
            )
            for state in "hc"
        ]

    def causes(self) -> list[Cause]:
        """Return the change as reports hold it, once for each of its nodes."""
        where = "" if self.direction is None else f" This affects the {SIDES[self.direction]} direction only."
        stored, read_as = self.order or (None, None)
        return [
            Cause(self.kind, self.summary + where, node, self.name, self.remedy, self.allowed, stored, read_as)
            for node in self.nodes or (None,)
        ]


Changes = tuple[Change, ...]


def edits_among(changes: Iterable[Change]) -> Changes:
    return tuple(change for change in changes if change.effect is not None)


def settings_among(changes: Iterable[Change]) -> Changes:
    return tuple(change for change in changes if change.effect is None)


def is_whole(changes: Changes) -> bool:
    """Return whether each change that makes sense only beside another has one."""
    return {change.beside for change in changes} <= {"", *(change.kind for change in changes)}


def conventions_for(changes: Iterable[Change]) -> dict[str, Conventions]:
    """Return the conventions that the settings of these changes give, by node."""
    result: dict[str, Conventions] = {}
    for change in changes:
        for node in change.nodes if change.settings else ():
            first, second = result.get(node, AS_DECLARED)
            result[node] = (
                first if change.direction == 1 else first.changed(change.settings),
                second if change.direction == 0 else second.changed(change.settings),
            )
    return result


def sets(part: str, **values: Any) -> Settings:
    """Return the settings that give these values to fields of one part of a `Convention`."""
    if unknown := values.keys() - PARTS[part].__dataclass_fields__.keys():  # type: ignore[attr-defined]
        raise TypeError(f"the {part} of a convention has no field {unknown.pop()}")
    return tuple((part, name, value) for name, value in values.items())


def either(in_the_code: str, in_the_model: str) -> str:
    """Return the remedy for a difference that either side can remove: only the user knows which side is right."""
    return f"{in_the_code}.{OTHERWISE}{in_the_model}."


def no_operator(lack: str) -> str:
    """Return the reason why a setting has no repair, from what ONNX's operator does instead."""
    return f"ONNX has no way to express this: its operator {lack}"


def such_as(frameworks: list[str]) -> str:
    """Return a few of these frameworks in brackets, to follow a phrase, or nothing."""
    return f" ({', '.join(frameworks[:3])})" if frameworks else ""
