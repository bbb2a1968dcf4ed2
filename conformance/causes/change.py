"""One named departure from the declared convention."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from conformance.causes.cause import Cause
from conformance.causes.effects import Edit, EditLayers, Inspected
from conformance.reference.convention import Settings

# Rarities. Each step makes a change e times less likely.
LIKELIEST = 0.4  # an edit that is offered only where it is the plainest way to say it
COMMON, OCCASIONAL, RARE = 1.0, 2.0, 3.0
RAREST = 6.0  # an edit that gives way to any setting that fits as well
SIDES = ("forward", "backward")


def _few_decimals(value: float) -> list[float]:
    return list(dict.fromkeys(round(value, decimals) for decimals in range(3)))


@dataclass(frozen=True)
class Constant:
    """A number in a change, which the search fits to the data."""

    name: str
    value: float
    change_at: Callable[[float], "Change"] = field(compare=False)
    plain_values: Callable[[float], list[float]] = field(default=_few_decimals, compare=False)  # the plainest first
    further_starts: tuple[float, ...] = ()  # for a fit, beside the values that the cause lists


@dataclass(frozen=True)
class Change:
    """It acts through `settings`, which are data so that thousands can be tried at once, or else through `effect`."""

    kind: str
    label: str
    settings: Settings
    summary: str
    remedy: str = ""
    rarity: float = OCCASIONAL  # orders the search, and equally good answers
    per_direction: bool = True  # whether it can befall one direction alone
    allowed: bool = False  # a reading that the ONNX specification leaves open
    fitted: bool = False  # its value came from the data, so it needs more evidence
    order: tuple[str, str] | None = None  # stored, read as
    direction: int | None = None  # None for both
    nodes: tuple[str, ...] = ()
    beside: str = ""  # the kind of change without which this one is pointless
    effect: Edit | Inspected | None = None
    unrepairable: str = ""  # why no model can reproduce the effect
    combines: bool = False  # whether further faults are looked for on top of the effect
    mimics: str = ""  # the kind of setting that some data cannot tell the effect from
    decided_by: str = ""  # the data that can
    constant: Constant | None = None
    topic: str = ""  # begins the name, in place of the kind

    @property
    def name(self) -> str:
        return f"{self.topic or self.kind}.{self.label}" + (
            "" if self.direction is None else f"@{SIDES[self.direction]}"
        )

    @property
    def carries_over(self) -> bool:
        """Whether its fitted value can be tried as it is on other data, where no declaration would offer it."""
        return self.fitted and (self.effect is None or isinstance(self.effect, EditLayers))

    @property
    def family(self) -> tuple[str, str]:
        """The same for all the scopes of one mistake."""
        return self.kind, self.label.partition(".")[0]

    def with_plain_constants(self) -> list["Change"]:
        """A constant that was fitted through noise has absorbed some of it, and people write round ones."""
        if self.constant is None or not self.fitted:
            return [self]
        return [self.with_constant(value) for value in self.constant.plain_values(self.constant.value) if value]

    def with_constant(self, value: float) -> "Change":
        assert self.constant is not None
        placed = self.constant.change_at(value).but(nodes=self.nodes)
        return placed if self.direction is None else placed.only(self.direction)

    def only(self, direction: int) -> "Change":
        return self.but(direction=direction, rarity=self.rarity + 1.5, allowed=False)

    def but(self, **fields: Any) -> "Change":
        """As `dataclasses.replace`, which would take a quarter of a small diagnosis."""
        copy = object.__new__(Change)
        vars(copy).update(vars(self), **fields)
        return copy

    def for_one_state(self, part: str, name: str) -> list["Change"]:
        """The same change to an LSTM's h alone, and to its c alone."""
        return [
            self.but(
                label=f"{self.label}.{state}",
                settings=self.settings + setting(part, **{name: state}),
                summary=f"{self.summary} This affects {state} only.",
                rarity=self.rarity + 1.2,
                per_direction=False,
            )
            for state in "hc"
        ]

    def causes(self) -> list[Cause]:
        where = "" if self.direction is None else f" This affects the {SIDES[self.direction]} direction only."
        stored, read_as = self.order or (None, None)
        return [
            Cause(self.kind, self.summary + where, node, self.name, self.remedy, self.allowed, stored, read_as)
            for node in self.nodes or (None,)
        ]


def setting(part: str, **values: Any) -> Settings:
    return tuple((part, name, value) for name, value in values.items())


def such_as(frameworks: list[str]) -> str:
    return f" ({', '.join(frameworks[:3])})" if frameworks else ""
