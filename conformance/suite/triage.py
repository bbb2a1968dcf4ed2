"""Finds the causes of one target's failures, by way of simpler cases.

A case has the same verdict alone and in a whole run, so nothing is learnt from its neighbours. The runtime is given
simpler cases of its own instead, which are not reported: the plain cell, the cell with large values, and the cell with
one of the case's keys at a time. With `--outputs`, they are those that the folder holds.

The causes that those show are tried together on every element of the case. If they do not fit, the case is searched.
If the plain cell or a single key already fails for no known cause, it is not, and a note names the simpler case.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from conformance.attribution.known_causes import KnownCause, KnownCauses
from conformance.attribution.observation import Observation
from conformance.suite.cases.optional import space_of
from conformance.suite.check import Check
from conformance.suite.jobs import Examine, Examined, ExamineMadeUp
from conformance.suite.made_up import Rounds, check_with, keys_of
from conformance.suite.results.check_result import CheckResult

_GLANCE = 0.1  # the share of a whole search that finds one or two causes
_UNSEARCHED = "The simpler case {} also fails, for no known cause, so this one was not searched. Look at that first."


@dataclass
class Failure:
    position: int
    check: Check
    result: CheckResult
    seen: Observation | None = None  # a large one is not kept, and the case is run again
    is_open: bool = False  # its numbers are wrong, and nothing says why
    largest_preactivation: float = 0.0
    may_recur: bool = True  # asking about a hang would take too long


_PLAIN, _TELLING, _ONE_KEY, _SELECTED = range(4)  # the kinds of case, each helped by those before it
_Simpler = Sequence[tuple[int, Check]]  # each with its kind


class Triage:
    """Gives each of one target's failures a verdict that depends on its case and the runtime, and on nothing else.

    A search is slow, and finds only a few causes together. But a runtime has few faults, and each shows in a simple
    case. So causes are searched for there, and only confirmed in the hundreds of cases that repeat them.

    The run has already looked at every check once, with no search. That named what an experiment shows, such as a
    session that remembers. The failures that are still open go through these steps:

    1. Each gives its simpler cases, from its own keys alone. They are of three kinds, in this order: its plain cell;
       that cell in forms that tell faults apart, as with large values; and that cell with one of its keys at a time.
       A case that is not `Shrinkable` has none.
    2. The runtime is given those, whether or not the run selected them. Each is diagnosed as in steps 3 and 4, with
       the help of its own simpler cases of the earlier kinds, so the recursion ends at the plain cell.
    3. The causes that they show are tried on the failure, in any number together, and with no search.
    4. If those do not fit, it is searched: wholly if it is simple itself, and briefly if it was taken apart or a size
       or magnitude sets it off. It is not searched if its plain cell or a one-key case has been searched in vain; a
       note then points to that case.

    The state is the answer to each simpler case. Failures share those, which saves time and changes no verdict, as an
    answer depends only on its case and kind. The methods yield jobs for the pool, and are sent their outcomes.
    """

    def __init__(self) -> None:
        self.failures: list[Failure] = []
        self.passing: list[Check] = []
        self._answers: dict[tuple[object, ...], Examined | None] = {}  # None where there is nothing to judge
        self._examined: list[Examined] = []

    @property
    def known_causes(self) -> KnownCauses:
        """Every cause that was found. It may steer the search for boundaries, but no verdict."""
        return _experience_from([*filter(None, self._answers.values()), *self._examined], 0.0)

    def diagnose(self) -> Rounds[None]:
        """Give each failure its final verdict."""
        self.failures.sort(key=lambda failure: failure.position)
        unnamed = [(failure, _simpler_than(failure.check, _SELECTED)) for failure in self.failures if failure.is_open]
        yield from self._ask([asked for _, simpler in unnamed for asked in simpler])
        plans = [(failure, self._plan(failure.check, simpler)) for failure, simpler in unnamed]
        suspected = [(failure, plan) for failure, plan in plans if plan.causes or plan.has_shown_rounding]
        yield from self._examine([(failure, replace(plan, search_share=0.0)) for failure, plan in suspected])
        yield from self._examine([(failure, plan) for failure, plan in plans if failure.is_open and plan.may_search])
        for failure, simpler in unnamed:
            if failure.is_open and (unexplained := self._unexplained(simpler)):
                failure.result = failure.result.noting(_UNSEARCHED.format(unexplained))

    def _ask(self, wanted: _Simpler) -> Rounds[None]:
        """Run and diagnose these cases, each once, and before each the ones that help with it."""
        for kind in (_PLAIN, _TELLING, _ONE_KEY):
            checks = {_identity(kind, check): check for its_kind, check in wanted if its_kind == kind}
            new = {
                key: (check, _simpler_than(check, kind)) for key, check in checks.items() if key not in self._answers
            }
            if not new:
                continue
            yield from self._ask([asked for _, simpler in new.values() for asked in simpler])
            outcomes = yield [ExamineMadeUp(check, self._plan(check, simpler)) for check, simpler in new.values()]
            for key, outcome in zip(new, outcomes, strict=True):
                self._answers[key] = outcome if isinstance(outcome, Examined) else None

    def _plan(self, check: Check, simpler: _Simpler) -> KnownCauses:
        """Return the causes to try on a case, and how long to search if they do not fit."""
        answers = [answer for kind, other in simpler if (answer := self._answers[_identity(kind, other)])]
        return _experience_from(answers, 0.0 if self._unexplained(simpler) else _search_share(check))

    def _unexplained(self, simpler: _Simpler) -> str | None:
        """Return the id of the plain case, or of one with one key, if it fails for no known cause."""
        for kind, check in simpler:
            answer = self._answers[_identity(kind, check)]
            if kind != _TELLING and answer and answer.is_open:
                return check.case.id
        return None

    def _examine(self, plans: Sequence[tuple[Failure, KnownCauses]]) -> Rounds[None]:
        outcomes = yield [Examine(failure.check, plan, failure.seen, is_audited=True) for failure, plan in plans]
        for (failure, _), outcome in zip(plans, outcomes, strict=True):
            # A failure that comes and goes keeps the result that showed it.
            if isinstance(outcome, Examined) and outcome.result.diagnosis is not None:
                failure.result, failure.is_open = outcome.result, outcome.is_open
                self._examined.append(outcome._replace(seen=None))


def _simpler_than(check: Check, before: int) -> _Simpler:
    """Return the case's simpler cases of the kinds before this one, as far as its target can be given them."""
    space = space_of(check.case)
    if space is None:
        return []
    keys = keys_of(space, check)
    plain, unusual = {**space.usual, "cell": keys["cell"], "export": keys["export"]}, space.unusual(keys)
    found = [(_PLAIN, check_with(space, check, plain))]
    found += [(_TELLING, check_with(space, check, {**plain, **changes})) for changes in space.telling(keys)]
    keys.update(space.untied(keys))
    for key in unusual:
        # Some keys need a second one, as padding of NaN needs lengths.
        pairs = ({key: keys[key], second: keys[second]} for second in (key, *unusual))
        found.append((_ONE_KEY, next(filter(None, (check_with(space, check, plain | pair) for pair in pairs)), None)))
    return [
        (kind, other)
        for kind, other in found
        if kind < before and other and _identity(kind, other) != _identity(kind, check)
    ]


def _identity(kind: int, check: Check) -> tuple[object, ...]:
    return kind, check.case.digest, check.export


def _search_share(check: Check) -> float:
    """Return how much of a whole search a case gets. What only a size, a magnitude or several keys set off is small."""
    space = space_of(check.case)
    if space is None or check.case not in space:  # the other families have small budgets of their own
        return 1.0
    unusual = set(space.unusual(space.keys_of(check.case)))
    is_taken_apart = len(unusual) > 1 and check.stand_in is None  # saved outputs may lack the simpler cases
    return _GLANCE if is_taken_apart or unusual & {*space.sizes, *space.magnitudes} else 1.0


def _experience_from(answers: Sequence[Examined], search_share: float) -> KnownCauses:
    causes: dict[str, KnownCause] = {cause.name: cause for answer in answers for cause in answer.met}
    diagnoses = [answer.result.diagnosis for answer in answers]
    is_rounding = any(diagnosis.precision for diagnosis in diagnoses if diagnosis)
    return KnownCauses(tuple(causes.values()), search_share, is_rounding)
