"""Failures that come with sizes which are no multiple of some width, as when a vector loop loses its tail.

No single case shows this. A small one loses a whole product, and so looks like another fault. And where one dot product
serves both the input and the state, no change of one size mends a case, so a boundary finds nothing.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations

from conformance.runtimes.kernel import is_kernel
from conformance.suite.conditions.condition import Condition, Keys
from conformance.suite.conditions.ranges import Range
from conformance.suite.results.check_result import CheckResult

_SIZES = ("input_size", "hidden_size", "batch", "steps")
_WIDTHS = (2, 3, 4, 6, 8, 12, 16, 32, 64)
_LEAST_WRONG = 3  # values of a size that only its condition accounts for
_LEAST_CONTRASTS = 10  # pairs of a wrong set of sizes and a right one

Tail = tuple[Condition, ...]  # of which any one is enough


def tails_among(results: Sequence[CheckResult], features: Mapping[str, Keys]) -> dict[int, Tail]:
    """Return the tail of each result that one accounts for, by the result's id.

    That includes those with a cause that shows at no other size: with 3 inputs and a width of 4, X seems to be ignored.
    """
    by_cell: dict[tuple[str, ...], list[CheckResult]] = {}
    for result in results:
        keys = features.get(result.case, {})
        if keys.get("family") in ("forward", "step") and result.blame == "runtime" and not result.known:
            by_cell.setdefault((result.runtime, result.provider, keys["cell"]), []).append(result)
    return {at: tail for alike in by_cell.values() for at, tail in _tails_of_a_cell(alike, features).items()}


def _tails_of_a_cell(results: Sequence[CheckResult], features: Mapping[str, Keys]) -> dict[int, Tail]:
    wrong = [result for result in results if result.status == "mismatch"]
    unnamed = [result for result in wrong if not result.is_named]
    conditions = (condition for result in unnamed for found in result.boundaries for condition in found.conditions)
    # A runtime's boundaries say more. A kernel has few loops, and its author is better served by one finding.
    if not unnamed or (any(condition.range for condition in conditions) and not is_kernel(results[0].runtime)):
        return {}
    passing = [features[result.case] for result in results if result.status == "pass"]
    # Named failures are counted in first. They may also be a second fault, at any size.
    tails = (loop_tail([features[result.case] for result in failing], passing) for failing in (wrong, unnamed))
    tail = next(filter(None, tails), ())
    within = {id(result): result for result in wrong if any(size.holds(features[result.case]) for size in tail)}
    if all(result.is_named for result in within.values()):
        return {}
    elsewhere = {name for result in wrong if id(result) not in within for name in result.subjects}
    return {at: tail for at, result in within.items() if not (result.is_named and elsewhere >= set(result.subjects))}


def with_tails_noted(results: Sequence[CheckResult], features: Mapping[str, Keys]) -> list[CheckResult]:
    """Return the results, with a tail in place of the notes of a search, which saw one case and may mislead."""
    tails, noted = tails_among(results, features), []
    for result in results:
        if result.diagnosis and id(result) in tails:
            note = f"In this run, the outputs are wrong when {in_words(tails[id(result)])}. Look into that first."
            result = replace(result, diagnosis=replace(result.diagnosis, notes=(note,)))
        noted.append(result)
    return noted


def loop_tail(failing: Sequence[Keys], passing: Sequence[Keys]) -> Tail:
    """Return the sizes, each with a width, that set the failing cases apart. Empty if these do not show that.

    Sizes are wrong if most of their cases fail: a case can hide the fault, or have another. Of several widths that fit,
    the smallest is taken, for which the statement holds whichever is the true one. Where the cases do not tell two
    sizes apart, both are returned.
    """
    failed, passed = (Counter(tuple(keys[size] for size in _SIZES) for keys in cases) for cases in (failing, passing))
    wrong = [dict(zip(_SIZES, sizes, strict=True)) for sizes in failed if failed[sizes] > passed[sizes]]
    right = [dict(zip(_SIZES, sizes, strict=True)) for sizes in passed if failed[sizes] <= passed[sizes]]
    if len(wrong) * len(right) < _LEAST_CONTRASTS:
        return ()
    conditions = list(_sparing(wrong, right))
    pairs = [pair for pair in combinations(conditions, 2) if pair[0].key != pair[1].key]
    for tails in ([(condition,) for condition in conditions], sorted(pairs, key=lambda pair: len(_spans(pair)))):
        if fitting := [tail for tail in tails if _accounts_for(tail, wrong)]:
            alike = (tail for tail in fitting if _spans(tail).keys() == _spans(fitting[0]).keys())
            return tuple({condition.key: condition for tail in alike for condition in tail}.values())
    return ()


def _sparing(wrong: Sequence[Keys], right: Sequence[Keys]) -> Iterator[Condition]:
    """Yield the conditions that no right sizes meet. Small sizes may be right, where they take a scalar path."""
    for width in _WIDTHS:
        for size in _SIZES:
            spared = max((keys[size] for keys in right if keys[size] % width), default=0)
            above = [keys[size] for keys in wrong if keys[size] > spared and keys[size] % width]
            # Without a right size among the wrong ones, this would be a mere threshold.
            if max(above, default=0) > width and any(min(above) < keys[size] for keys in right):
                yield Condition(size, range=Range(min=min(above) if spared else None, not_multiple_of=width))


def _accounts_for(tail: Tail, wrong: Sequence[Keys]) -> bool:
    meeting = [[condition for condition in tail if condition.holds(keys)] for keys in wrong]
    alone = ({keys[one.key] for keys, met in zip(wrong, meeting, strict=True) if met == [one]} for one in tail)
    least = 1 if len(tail) > 1 and len(_spans(tail)) == 1 else _LEAST_WRONG  # one dot product often serves two sizes
    return len(wrong) > _LEAST_WRONG and all(meeting) and all(len(values) >= least for values in alone)


def _spans(tail: Tail) -> dict[Range, list[str]]:
    sizes: dict[Range, list[str]] = {}
    for condition in tail:
        assert condition.range is not None
        sizes.setdefault(condition.range, []).append(condition.key)
    return sizes


def in_words(tail: Tail) -> str:
    """Return words such as "a size is not a multiple of 4 (input_size or hidden_size)"."""
    clauses = []
    for span, sizes in _spans(tail).items():
        start = f", from {span.min} on" if span.min else ""
        clauses.append(f"a size is not a multiple of {span.not_multiple_of} ({' or '.join(sizes)}{start})")
    return ", or when ".join(clauses)
