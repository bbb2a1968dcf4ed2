"""The conditions under which a fault shows, in terms that `inspect` can read off a model.

A condition is a few traits that failing cases share, and that no case has which was right.
"""

from collections.abc import Sequence
from functools import reduce
from itertools import combinations
from operator import and_
from typing import Any

from conformance.diagnosis.deployed.traits import Traits, Value, as_traits
from conformance.runtimes.registry import adapter_of
from conformance.suite.boundaries.boundary import Boundary
from conformance.suite.cases import FAMILIES
from conformance.suite.results.check_result import CheckResult
from conformance.suite.results.report import Report

Condition = dict[str, list[Any]]  # each key has one of its values

OF_THE_MODEL = (
    *("opset", "functions", "omitted_parameters", "written_out", "outputs", "initial", "bias", "fed", "direction"),
    *("layout", "dtype", "shapes", "padded", "clipped", "peepholes", "coupled", "other_activations"),
    *("directional_activations", "export", "cell"),
)
OF_THE_CALLS = (
    *("non_finite", "empty_rows", "threads", "repeats", "memory", "overridable"),
    *("preactivation", "cell_state", "hidden_state", "input_scale", "row_scale"),
)
_KEYS = (*OF_THE_CALLS, *OF_THE_MODEL)
_ONLY_IF_UNUSUAL = {*OF_THE_CALLS, "opset", "functions", "omitted_parameters", "directional_activations"}
_IMPLIED = {
    ("directional_activations", True): ("direction", "functions", "other_activations"),
    ("empty_rows", True): ("padded",),
    ("dtype", "bfloat16"): ("opset",),
}
_MOST_TRAITS = 5  # with the cell. A longer condition describes a case, and not the fault
_LEAST_CASES, _MOST_TRAITS_ALONE = 3, 2  # a further condition needs that many cases, or one as plain as that
_USUAL_WORTH = 0.8  # a trait that plain cases have too is more often there by chance
_PLAIN = FAMILIES["forward"]().features
_USUAL = as_traits({key: _PLAIN.get(key, []) for key in _KEYS} | {"functions": ["Sigmoid", "Tanh"]})


def traits_of(features: dict[str, Any], export: str) -> Traits:
    """Return a case's traits. A model shows whether it has lengths, but not whether they pad a row."""
    keys = {key: features[key] for key in _KEYS if key in features}
    return as_traits(keys | {"export": export, "padded": features["lengths"] != "none"})


def traits_in(results: Sequence[CheckResult], report: Report) -> list[Traits]:
    """Return the traits of those results that can speak for a condition, the plainest first."""
    found = (traits_of(report.features[r.case], str(r.export)) for r in results if _is_telling(r, report))
    return sorted(dict.fromkeys(found), key=lambda traits: len(unusual(traits)))


def _is_telling(result: CheckResult, report: Report) -> bool:
    """Return whether it is of one layer, and large enough that every trait has an effect."""
    features = report.features[result.case]
    if features["family"] != "forward" or result.export not in ("node", "scan") or features["layers"] != 1:
        return False
    if features["shapes"] == "dynamic" and adapter_of(result.runtime).fixes_shapes and not features["isolates"]:
        return False  # the runtime was given each call's sizes
    return features["lengths"] != "full" and all(features[key] != 1 for key in ("steps", "batch", "hidden_size"))


def unusual(traits: Traits) -> Traits:
    return frozenset(trait for trait in traits - _USUAL if trait[0] not in ("cell", "export"))


def conditions_of(wrong: Sequence[Traits], right: Sequence[Traits], otherwise: Sequence[Traits] = ()) -> list[Traits]:
    """Return conditions that the wrong cases meet and no right one does. `otherwise` failed for another cause."""
    cells = {_cell(case) for case in wrong}
    right, otherwise = ([case for case in cases if _cell(case) in cells] for cases in (right, otherwise))
    found: list[Traits] = []
    for case in wrong:
        left = [other for other in wrong if not any(condition <= other for condition in found)]
        if case not in left or (condition := _best(case, left, right, otherwise)) is None:
            continue
        meeting = [other for other in left if condition <= other]
        if len(meeting) >= _LEAST_CASES or not found or len(_without_implied(unusual(case))) <= _MOST_TRAITS_ALONE:
            found += [condition | {cell} for cell in sorted(set(map(_cell, meeting)))]
    return found


def _cell(traits: Traits) -> tuple[str, Value]:
    return "cell", dict(traits)["cell"]


def _best(case: Traits, wrong: Sequence[Traits], right: Sequence[Traits], otherwise: Sequence[Traits]) -> Traits | None:
    """Return the few traits of a case that take in most of the wrong ones. Sets of cases are the bits of an integer."""
    # Unusual inputs can hide a fault, as saturated gates hide a clip, so only cases with this one's count against it.
    right = [other for other in right if all(trait in case for trait in unusual(other) if trait[0] in OF_THE_CALLS)]
    having = {trait: [_having(trait, cases) for cases in (wrong, right, otherwise)] for trait in case}
    export, rare = ("export", dict(case)["export"]), unusual(case)
    candidates = sorted((t for t in case - {export} if t in rare or t[0] not in _ONLY_IF_UNUSUAL), key=str)
    scores = {}
    for count in range(_MOST_TRAITS + 1):
        for traits in combinations(candidates, count):
            columns = zip(*(having[trait] for trait in (export, *traits)), strict=True)
            shown, against, others = (reduce(and_, column).bit_count() for column in columns)
            if not against and len(dict(traits)) == count:  # a condition has one value for a key
                usual = sum(trait not in rare and trait[0] != "cell" for trait in traits)
                # Of equals the narrowest is taken, so that a condition claims no more than was seen.
                scores[traits] = (shown**2 / (shown + others) * _USUAL_WORTH**usual, len(rare & {*traits}), -count)
    if not scores:
        return None
    return _without_implied(frozenset({export, *max(scores, key=scores.__getitem__)}))


def _without_implied(traits: Traits) -> Traits:
    implied = {key for trait in traits for key in _IMPLIED.get(trait, ())}
    if any(key == "functions" for key, _ in traits):
        implied.add("other_activations")
    return frozenset(trait for trait in traits if trait[0] not in implied)


def _having(trait: tuple[str, Value], cases: Sequence[Traits]) -> int:
    return sum(1 << at for at, case in enumerate(cases) if trait in case)


def of_boundary(boundary: Boundary | None) -> list[Condition]:
    """Return the condition that the runtime showed when it was asked, if a model shows all of it."""
    if boundary is None or any(each.key not in OF_THE_MODEL for each in boundary.conditions):
        return []
    return [{"export": [boundary.export]} | {each.key: sorted(each.values) for each in boundary.conditions}]


def merged(conditions: Sequence[Traits]) -> list[Condition]:
    """Return the conditions, with those that differ in one key's value written as one."""
    written: list[Condition] = [{k: [keys[k]] for k in _KEYS[::-1] if k in keys} for keys in map(dict, conditions)]
    for key in ("cell", *_KEYS):
        by_rest: dict[str, Condition] = {}
        for condition in written:
            first = by_rest.setdefault(str(condition | ({key: []} if key in condition else {})), condition)
            if key in condition:
                first[key] = sorted({*first[key], *condition[key]})
        written = list(by_rest.values())
    return written
