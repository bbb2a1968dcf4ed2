"""How long the user will wait for one diagnosis, however many searches it takes, and what they hear meanwhile."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from time import monotonic

from conformance.attribution.known_causes import KnownCauses
from conformance.attribution.verdicts import Divergence
from conformance.errors import InputError
from conformance.reference.work import counted

Listener = Callable[[Divergence], None]

THOROUGH = 10  # times the work, for `--thorough`
_WORK = 19e6  # for all the searches of one diagnosis that find nothing
# One search may cost as much as so many passes of the reference, or so many hypotheses in batches, and at least this.
_PASSES, _HYPOTHESES, _LEAST_WORK = 2000, 60_000, 2.5e6
_OTHER_PASSES = 25  # of the reference, that a diagnosis makes around its search
_LEAST_PASSES = 8  # of the reference, for each search, however large the model and however many came before


@dataclass
class SearchLimits:
    """Bounds the searches of one diagnosis: by counted work, and by the clock only if the user asks for that."""

    seconds: float | None = None
    thorough: bool = False
    listener: Listener | None = None  # hears of the first difference, before its cause is looked for
    known_causes: KnownCauses = field(default_factory=KnownCauses)
    was_cut_short: bool = False
    _started: float = field(default_factory=lambda: monotonic())
    _is_suspended: bool = False
    _work_in_vain: float = 0.0
    _search_started: int = 0
    _work_ends: float = float("inf")  # on the count of `reference.work`

    def __post_init__(self) -> None:
        if self.seconds is not None and not self.seconds > 0:
            raise InputError(f"--seconds has to be more than 0; found {self.seconds}")

    def notes(self) -> list[str]:
        if not self.was_cut_short:
            return []
        return [f"--seconds {self.seconds:g} stopped the search before its end; a longer one may find more."]

    @property
    def scale(self) -> int:
        return THOROUGH if self.thorough else 1

    def usual_work(self, pass_cost: float, batched_cost: float) -> float:
        """Return the budget of one whole search, from the work of a pass by itself and of one in a batch."""
        return self.scale * min(max(_PASSES * pass_cost, _HYPOTHESES * batched_cost, _LEAST_WORK), _WORK)

    def allowance(self, pass_cost: float) -> float:
        """Return the most work that the next search may take."""
        return max(self.scale * _WORK - self._work_in_vain - _OTHER_PASSES * pass_cost, _LEAST_PASSES * pass_cost)

    @contextmanager
    def searching(self, pass_cost: float) -> Iterator[float]:
        """Give a search its allowance. Unless it finds a cause, what it spends is lost to later ones."""
        allowance, self._search_started = self.allowance(pass_cost), counted()
        with self._until(allowance, self._is_suspended):
            yield allowance
        self._work_in_vain += counted() - self._search_started

    def has_found_a_cause(self) -> None:
        self._search_started = counted()

    def is_over(self) -> bool:
        """Return whether to stop. Ask only when there is more to do: the verdict says if `seconds` cut it short."""
        if counted() >= self._work_ends:
            return True
        if self.seconds is None or self._is_suspended or monotonic() - self._started < self.seconds:
            return False
        self.was_cut_short = True
        return True

    def whatever_the_time(self, work: float) -> AbstractContextManager[None]:
        """Allow so much work for checks without which a verdict could be wrong."""
        return self._until(work, is_suspended=True)

    @contextmanager
    def _until(self, work: float, is_suspended: bool) -> Iterator[None]:
        before = self._work_ends, self._is_suspended
        self._work_ends, self._is_suspended = counted() + work, is_suspended
        try:
            yield
        finally:
            self._work_ends, self._is_suspended = before


_CURRENT: ContextVar[SearchLimits] = ContextVar("limits")


def current_limits() -> SearchLimits:
    return _CURRENT.get(None) or SearchLimits()


@contextmanager
def within(search_limits: SearchLimits) -> Iterator[SearchLimits]:
    token = _CURRENT.set(search_limits)
    try:
        yield search_limits
    finally:
        _CURRENT.reset(token)


TENSORS_ARE_RIGHT = ContextVar("tensors_are_right", default=False)


@contextmanager
def right_on_other_inputs(is_so: bool) -> Iterator[None]:
    """Keep searches from blaming a stored tensor if the same code passed on other inputs, which use it too.

    A size that an export froze gives the very outputs of a scaled tensor, but only at one other size.
    """
    token = TENSORS_ARE_RIGHT.set(is_so)
    try:
        yield
    finally:
        TENSORS_ARE_RIGHT.reset(token)
