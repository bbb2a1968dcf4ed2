"""From one failing case to its boundary, by changing one key at a time.

Every question is a new case in a fresh session. A case with only a fault of another kind counts as passing.

1. Each key of the simplest failing case goes back to its default, if the case still fails without it.
2. A size that matters is tried above its failing value, to find a pattern: a multiple of some width, not a multiple, or
   a remainder. Its start is then bisected, and so are counts and magnitudes.
3. The other cells and exports are tried, and so is whatever sets the run's passing cases apart.

A failure without a name has to recur with other draws of its numbers, or it gets no boundary.
"""

from collections.abc import Generator, Sequence
from typing import Any, TypeVar

from msgspec.structs import replace

from conformance.suite.boundaries import numbers
from conformance.suite.boundaries.numbers import Fails, Seen
from conformance.suite.cases.optional import KeySpace
from conformance.suite.conditions.condition import Condition, Keys
from conformance.suite.conditions.ranges import Range

T = TypeVar("T")
Questions = Generator[Keys, Fails, T]

_OTHER_SEEDS = (1, 2, 3)
_MOST_OTHER_VALUES = 7  # of one key
_MOST_PASSING_CASES, _MOST_OF_THEIR_KEYS = 40, 16


class BoundarySearch:
    """Shrinks a failing case, and then finds the values of each remaining key at which it fails.

    It yields the keys of each case to try, and is sent whether that fails in the same way. `failing` and `passing` are
    the run's other cases. They suggest questions, and decide nothing.
    """

    def __init__(
        self, space: KeySpace, start: Keys, failing: Sequence[Keys], passing: Sequence[Keys], has_name: bool
    ) -> None:
        self.keys, self._space, self._usual = dict(start), space, space.usual
        self._failing, self._passing, self._has_name = failing, passing, has_name
        self._answers: dict[tuple[Any, ...], Fails] = {}
        self._conditions: dict[str, Condition] = {}

    def conditions(self) -> Questions[tuple[Condition, ...] | None]:
        """Return the conditions, and leave `keys` at the smallest failing case.

        None if the failure does not recur, or only by chance.
        """
        yield from self._shrink()
        if not (yield from self._fails({})):
            return None
        if not self._has_name and not (yield from self._is_steady({})):
            return None
        for key in self._space.unusual(self.keys):
            yield from self._bound(key)
        yield from self._try_values("cell", self._space.cells)
        yield from self._try_values("export", self._values_in_the_run("export"))
        yield from self._account_for_passes()
        return tuple(self._conditions.values())

    def _fails(self, changed: Keys) -> Questions[Fails]:
        keys = self.keys | dict(changed)
        identity = tuple(keys.values())
        if identity not in self._answers:
            self._answers[identity] = yield keys
        return self._answers[identity]

    def _adopt(self, changed: Keys) -> Questions[bool]:
        """Change these keys if the case still fails with them, and return whether it does."""
        if not (yield from self._fails(changed)):
            return False
        loses_a_magnitude = any(
            key in self._space.magnitudes and value != self.keys[key] for key, value in changed.items()
        )
        if loses_a_magnitude and not (yield from self._is_steady(changed)):
            return False
        self.keys.update(changed)
        return True

    def _is_steady(self, changed: Keys) -> Questions[bool]:
        """Return whether it fails with other numbers too.

        Sizes and features would seem to matter to one that does not.
        """
        for seed in _OTHER_SEEDS:
            if (yield from self._fails({**changed, "seed": seed})) is False:
                return False
        return True

    def _along(self, key: str, search: numbers.Asking[T]) -> Questions[T]:
        try:
            value = next(search)
            while True:
                value = search.send((yield from self._fails({key: value})))
        except StopIteration as finished:
            found: T = finished.value
            return found

    def _shrink(self) -> Questions[None]:
        """Put back the usual value of every key that can have it. Sizes go first, which makes later questions cheap."""
        for key in self._space.untied(self.keys):
            yield from self._simplify(key)
        yield from self._adopt({key: self._usual[key] for key in self._space.sizes})
        for key in self._space.sizes:
            yield from self._simplify(key)
        yield from self._adopt(
            {key: self._usual[key] for key in self._space.unusual(self.keys) if key not in self._space.sizes}
        )
        before = None
        while before != self.keys:  # one key may only go once another has
            before = dict(self.keys)
            for key in self._space.unusual(self.keys):
                yield from self._simplify(key)

    def _simplify(self, key: str) -> Questions[None]:
        value, usual = self.keys[key], self._usual[key]
        if value == usual or (yield from self._adopt({key: usual})):
            return
        if key in self._space.sizes:
            self.keys[key] = yield from self._along(key, numbers.smaller_size(value, usual, {}))
        for plainer in self._space.plainer.get(key, ()):
            if plainer == value or (yield from self._adopt({key: plainer})):
                return

    def _bound(self, key: str) -> Questions[None]:
        space = self._space
        if key not in (*space.sizes, *space.counts, *space.magnitudes) or not self.keys[key]:
            yield from self._try_values(key, [self._usual[key], *self._values_in_the_run(key)])
            return
        value, usual = self.keys[key], self._usual[key]
        seen = self._seen_along(key)
        if key in space.sizes:
            span = yield from self._along(key, numbers.size_range(value, seen))
        elif key in space.counts:
            span = yield from self._along(key, numbers.count_range(value, usual, seen))
        else:
            span = yield from self._along(key, numbers.magnitude_range(value, seen))
        wrong, right = (tuple(sorted(v for v, fails in seen.items() if fails is answer)) for answer in (True, False))
        condition = Condition(key, wrong, right, span, is_usual=usual in span)
        if key in space.sizes and span.min == span.max and (other := (yield from self._coincidence(key))):
            condition = replace(condition, range=None, equals=other)
        # Just past a threshold of magnitude the error is barely visible, so the case keeps the one that it had.
        if key not in space.magnitudes and span.min is not None and usual < span.min < value:
            self.keys[key] = span.min
        self._conditions[key] = condition

    def _seen_along(self, key: str) -> Seen:
        at, current = list(self.keys).index(key), tuple(self.keys.values())
        return {
            asked[at]: fails
            for asked, fails in self._answers.items()
            if asked[:at] == current[:at] and asked[at + 1 :] == current[at + 1 :]
        }

    def _coincidence(self, key: str) -> Questions[str | None]:
        """Return another size that only has to be the same as this one, if there is any."""
        size = self.keys[key]
        for other in self._space.sizes:
            if other != key and self.keys[other] == size and (yield from self._fails({key: size + 2, other: size + 2})):
                return other
        return None

    def _values_in_the_run(self, key: str) -> list[Any]:
        values = dict.fromkeys(keys[key] for keys in (*self._failing, *self._passing))
        return list(values)[:_MOST_OTHER_VALUES]

    def _try_values(self, key: str, values: Sequence[Any]) -> Questions[None]:
        current = self.keys[key]
        earlier = self._conditions.get(key, Condition(key, (current,), ()))
        wrong, right = list(earlier.values), list(earlier.excluded or ())
        for value in values:
            if value in wrong or value in right:
                continue
            fails = yield from self._fails({key: value})
            if fails is not None:
                (wrong if fails else right).append(value)
        is_usual = key != "cell" and self._usual.get(key, "node") in wrong
        if right or (key in self._usual and key != "cell" and not is_usual):
            self._conditions[key] = Condition(key, tuple(wrong), tuple(right), is_usual=is_usual)

    def _account_for_passes(self) -> Questions[None]:
        """Narrow the conditions until they leave out the run's passing cases, by asking what those lack."""
        nearest = sorted(self._passing, key=lambda keys: len(self._differences(keys)))
        asked: set[tuple[str, Any]] = set()
        cases = 0
        for keys in nearest:
            if not all(condition.holds(keys) for condition in self._conditions.values()):
                continue
            cases += 1
            for key in self._differences(keys):
                if cases > _MOST_PASSING_CASES or len(asked) >= _MOST_OF_THEIR_KEYS:
                    return
                asked.add((key, keys[key]))
                if (yield from self._fails({key: keys[key]})) is False:
                    yield from self._narrow(key, keys[key])
                    break

    def _narrow(self, key: str, passing: Any) -> Questions[None]:
        earlier = self._conditions.get(key)
        if earlier and (earlier.range or earlier.equals):
            # Its rule does not reach as far as was thought.
            span = earlier.range or Range(min=min(earlier.values))
            if passing > max(earlier.values):
                span = replace(span, max=max(earlier.values))
            self._conditions[key] = replace(
                earlier, range=span, equals=None, excluded=(*(earlier.excluded or ()), passing)
            )
        elif key in self._space.sizes:
            yield from self._bound(key)
        else:
            yield from self._try_values(key, [passing])

    def _differences(self, keys: Keys) -> list[str]:
        return [key for key, value in self.keys.items() if keys[key] != value]
