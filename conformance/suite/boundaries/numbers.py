"""Where one number makes a failure begin. Each search yields the values to try, and is sent whether they fail."""

from collections.abc import Generator, Iterable
from math import sqrt
from typing import TypeVar

from msgspec.structs import replace

from conformance.suite.conditions.ranges import Range

T = TypeVar("T")
Fails = bool | None  # None if that could not be told
Asking = Generator[float, Fails, T]
Seen = dict[float, Fails]

_WIDTHS = tuple(2**power for power in range(1, 12))  # of vector lanes, tiles and thread splits
_ODD_WIDTHS = (3, 6, 12, 24, 48)  # of tiles that fill the registers, as in 6 x 16
_LEAST_REACH = 40  # sizes up to this are cheap to try, however small the failing one is
_MOST_PATTERN_QUESTIONS = 12
_MAGNITUDE_STEP, _MAGNITUDE_TRIES = 8.0, 12
_MAGNITUDE_RATIO = 1.03  # between the last value that passes and the first that fails


def _ask(value: float, seen: Seen) -> Asking[Fails]:
    if value not in seen:
        seen[value] = yield value
    return seen[value]


def smaller_size(size: int, least: int, seen: Seen) -> Asking[int]:
    """Return a smaller size that fails too, and so is cheaper to ask about. Those tried keep its remainders."""
    alike: set[int] = {size % width + multiple * width for width in _WIDTHS for multiple in (0, 1, 2)}
    for candidate in sorted(other for other in alike if least < other < size):
        if (yield from _ask(candidate, seen)):
            return candidate
    return size


def size_range(size: int, seen: Seen) -> Asking[Range]:
    """Return the sizes that fail, given one that does.

    Sizes above it show the pattern, since no threshold is in the way; then the start is bisected.
    """
    seen[size] = True
    pattern = yield from _pattern(size, seen)
    if pattern is None:
        return (yield from _run_around(size, seen))
    start = yield from _first_failing([smaller for smaller in range(1, size + 1) if smaller in pattern], seen)
    if start > 1 and (yield from _ask(start - 1, seen)):  # which the pattern says that it should not
        return (yield from _run_around(size, seen))
    return replace(pattern, min=start)


def _patterns(size: int, reach: int) -> list[Range]:
    """Return the patterns that `size` has, the simplest first."""
    widths = [width for width in (*_WIDTHS, *_ODD_WIDTHS) if size + width <= reach]
    patterns = [Range()]
    patterns += [Range(not_multiple_of=width) for width in widths if size % width]
    patterns += [Range(multiple_of=width, remainder=size % width or None) for width in widths]
    return patterns


def _pattern(size: int, seen: Seen) -> Asking[Range | None]:
    reach = max(2 * size, size + _LEAST_REACH)
    candidates, patterns = range(size + 1, reach + 1), _patterns(size, reach)
    for _ in range(_MOST_PATTERN_QUESTIONS):
        answers = {value: fails for value, fails in seen.items() if value > size and fails is not None}
        patterns = [
            pattern for pattern in patterns if all((value in pattern) == fails for value, fails in answers.items())
        ]
        if not patterns:
            return None
        question = _most_telling([larger for larger in candidates if larger not in seen], patterns)
        if question is None:
            # A rule that has predicted no failure is no rule; one that has needs a test further off.
            predicted = [larger for larger in candidates if larger in patterns[0]]
            if any(seen.get(larger) for larger in predicted[len(predicted) // 2 :]):
                return patterns[0]
            untried = [larger for larger in predicted[len(predicted) // 2 :] if larger not in seen]
            if not untried:
                return None
            question = untried[0]
        yield from _ask(question, seen)
    return None


def _most_telling(candidates: Iterable[int], patterns: list[Range]) -> int | None:
    """Return the smallest size on which the patterns disagree most, if they ever do."""

    def minority(size: int) -> int:
        failing = sum(size in pattern for pattern in patterns)
        return min(failing, len(patterns) - failing)

    best = max(candidates, key=minority, default=None)
    return best if best is not None and minority(best) else None


def _first_failing(values: list[int], seen: Seen) -> Asking[int]:
    """Bisect `values`, of which the last fails.

    A threshold tends to lie at a power of two, so the last one's neighbour is tried first.
    """
    failing = len(values) - 1
    passing = max((at for at, value in enumerate(values[:-1]) if seen.get(value) is False), default=-1)
    middle = failing - 1
    while failing - passing > 1:
        if (yield from _ask(values[middle], seen)):
            failing = middle
        else:
            passing = middle
        middle = (passing + failing) // 2
    return values[failing]


def _run_around(size: int, seen: Seen) -> Asking[Range]:
    """Return the unbroken run of failing sizes around `size`, for a failure that has no pattern."""
    start = yield from _first_failing(list(range(1, size + 1)), seen)
    above = [int(value) for value, fails in seen.items() if value > size and fails is False]
    if not above:
        return Range(min=start)
    end = yield from _first_failing(list(range(min(above), size - 1, -1)), seen)
    return Range(min=start, max=end)


def count_range(count: int, usual: int, seen: Seen) -> Asking[Range]:
    """Return the counts that fail: of calls, threads or layers, where more only shows more."""
    seen[count] = True
    return Range(min=(yield from _first_failing(list(range(usual, count + 1)), seen)))


def magnitude_range(magnitude: float, seen: Seen) -> Asking[Range]:
    """Return the magnitudes that fail, searching from one that does towards 1."""
    seen[magnitude] = True
    is_tiny = magnitude < 1
    failing, passing = magnitude, None
    for tries in range(_MAGNITUDE_TRIES):
        stride = _MAGNITUDE_STEP ** (2 ** (tries // 2))  # growing, to get down from 1e30
        nearer = _rounded(min(failing * stride, 1.0) if is_tiny else max(failing / stride, 1.0))
        if nearer == failing:
            break
        if not (yield from _ask(nearer, seen)):
            passing = nearer
            break
        failing = nearer
    while passing is not None and max(failing / passing, passing / failing) > _MAGNITUDE_RATIO:
        middle = _rounded(sqrt(failing * passing))
        if (yield from _ask(middle, seen)):
            failing = middle
        else:
            passing = middle
    return Range(max=failing) if is_tiny else Range(min=failing)


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")
