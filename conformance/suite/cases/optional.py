"""What a case may offer beyond `Case`. Each is independent of the others, and a run does without any."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from conformance.attribution.verdicts import Divergence
from conformance.reference.layer import Tensors
from conformance.suite.cases.base import Case, Golden, Mismatch
from conformance.suite.cases.seeded import SeededCase
from conformance.suite.conditions.condition import Keys

T = TypeVar("T")


class KeySpace(ABC):
    """All the cases of one operator, each a value for every key. Triage and the search for boundaries move about in it.

    The key `cell` chooses the operator's variant. A case with the usual value of every other key is a plain one.
    """

    usual: Keys
    cells: Sequence[str]
    sizes: Sequence[str]  # the keys along which a fault has a threshold and a period
    counts: Sequence[str]  # those where more only shows more
    magnitudes: Sequence[str]  # those that are searched by ratio
    plainer: Mapping[str, Sequence[Any]]  # what to try where a key cannot go back to its usual value

    def keys_of(self, case: Case) -> dict[str, Any]:
        """Return a case's keys. One that lies outside counts as the case that has the keys that they share."""
        return {key: getattr(case, key, usual) for key, usual in self.usual.items()}

    def unusual(self, keys: Keys) -> list[str]:
        return [key for key, usual in self.usual.items() if key != "cell" and keys[key] != usual]

    @abstractmethod
    def __contains__(self, case: Case) -> bool: ...

    @abstractmethod
    def case(self, keys: Keys, near: Case | None = None) -> Case | None:
        """Return the case with these keys. None if there is none, or it is far larger than `near`."""

    @abstractmethod
    def obscurity(self, case: Case) -> tuple[Any, ...]:
        """Return a key that sorts first the cases that show a fault most clearly."""

    @abstractmethod
    def telling(self, keys: Keys) -> list[Keys]:
        """Return changes to the plain case that tell apart faults which look alike at these keys."""

    @abstractmethod
    def untied(self, keys: Keys) -> Keys:
        """Return a stand-in for each value among these that fits only the case's own sizes."""

    @abstractmethod
    def largest_preactivations(self, case: Case, mismatch: Mismatch) -> tuple[float, ...]:
        """Return the largest input of each activation function. A plain case can reach a magnitude by chance."""

    @abstractmethod
    def wrong_part(self, place: Divergence, keys: Keys, bounded: Collection[str]) -> str:
        """Return words for the part of an output that is wrong, along the sizes that are `bounded`."""

    @abstractmethod
    def wrong_call(self, compared: Sequence[str], wrong: Sequence[str], keys: Keys, is_named: bool) -> str:
        """Return words for the first wrong call, if a fresh session is right. `is_named`: a cause says that it is."""


class Shrinkable(Case):
    """A case whose failure simpler cases can help to explain. If it lies in its space, it gets a boundary too."""

    @property
    @abstractmethod
    def space(self) -> KeySpace: ...


def space_of(case: Case) -> KeySpace | None:
    return case.space if isinstance(case, Shrinkable) else None


class PlainCall(NamedTuple):
    prefix: str  # of its outputs' names in the golden
    inputs: Tensors
    label: str
    times: int = 1
    refills: bool = False  # its inputs go into the arrays of the call before


class Exportable(Case):
    """A case of one model whose calls do not feed each other, so that they can be written down beforehand."""

    @abstractmethod
    def plain_calls(self, given: Tensors) -> list[PlainCall]:
        """Return its calls, in order."""

    @property
    @abstractmethod
    def fits_files(self) -> bool:
        """Whether the inputs say all. Files cannot say how a call is to be made, such as from several threads."""

    @abstractmethod
    def in_convention(self, given: Tensors, convention: str) -> tuple[Tensors, list[str]]:
        """Return its weights as a framework stores them, and the settings that go with them."""


class PartlyStored(SeededCase):
    """A case whose golden is completed as it is loaded: with later calls, and if it is large with all its numbers."""

    @property
    @abstractmethod
    def is_large(self) -> bool:
        """Whether only a sample of its golden is stored."""

    @abstractmethod
    def later_inputs(self, given: Tensors) -> Tensors:
        """Return the inputs of the calls after the stored ones. With these in `given`, the case makes those too."""

    @abstractmethod
    def stored_part(self, golden: Golden) -> Golden:
        """Return the golden without its later calls."""

    @abstractmethod
    def with_repeats(self, outputs: dict[str, T]) -> dict[str, T]:
        """Return these with the outputs of the calls that have the same inputs as an earlier one."""
