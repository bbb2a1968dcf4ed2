"""The catalogue: TOML files whose `[[cases]]` groups expand to cases."""

import difflib
import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import fields, replace
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

from conformance.errors import InputError
from conformance.files.records import read_value
from conformance.files.toml_files import read_tables
from conformance.suite.cases import FAMILIES
from conformance.suite.cases.seeded import LABELS, SeededCase
from conformance.suite.catalogue.pairwise import cover

MOST_CASES = 100_000
_STRENGTHS = {"pairwise": 2, "each": 1}


def load_catalogue(folder: Path) -> list[SeededCase]:
    """Return the cases in the order of the files' names, then of the groups. One that several give counts once."""
    paths = sorted(path for path in folder.glob("*.toml") if not path.name.startswith("."))
    if folder.is_file():
        paths = [folder]
    if not paths:
        raise InputError(f"there is no catalogue in {folder}: expected a folder of .toml files")
    cases: dict[str, SeededCase] = {}
    for path in paths:
        for number, group in enumerate(read_tables(path, "cases"), 1):
            try:
                for case in expand(group):
                    first = cases.setdefault(case.id.casefold(), case)  # some file systems ignore case
                    if first.definition != case.definition:
                        raise InputError(f"two different cases have the id {case.id}; give each its own name")
                    if case is not first:
                        cases[case.id.casefold()] = _merged(first, case)
            except InputError as error:
                raise InputError(f"{path}, group {number}: {error}") from error
            if len(cases) > MOST_CASES:
                raise InputError(f"{folder} expands to more than {MOST_CASES:,} cases, which is the limit")
    return list(cases.values())


def _merged(first: SeededCase, second: SeededCase) -> SeededCase:
    labels = [key for key in LABELS if key in first.defaults()]
    return replace(first, **{key: getattr(first, key) or getattr(second, key) for key in labels})


def expand(group: Mapping[str, Any]) -> list[SeededCase]:
    """Return a group's cases.

    Lists multiply. `with` lists tables to merge in turn. `pairwise` and `each` are covered, not multiplied.
    """
    plain = dict(group)
    family = str(plain.pop("family", "forward"))
    kind = FAMILIES.get(family)
    if kind is None:
        raise InputError(f"unknown family {family!r}; the families are {', '.join(FAMILIES)}")
    covered = {word: plain.pop(word) for word in _STRENGTHS if word in plain}
    variations = plain.pop("with", [{}])
    if len(covered) > 1:
        raise InputError("a group takes `pairwise` or `each`, not both")
    word, table = next(iter(covered.items()), ("each", {}))
    if (
        not isinstance(variations, list)
        or not isinstance(table, dict)
        or not all(isinstance(v, dict) for v in variations)
    ):
        raise InputError("`pairwise` and `each` are tables, and `with` is a list of tables")
    factors, cases, conflict = _listed(kind, table), [], None
    for base in _combinations(kind, plain, variations, max(1, math.prod(sorted(map(len, factors.values()))[-2:]))):
        if twice := sorted(set(base) & set(factors)):
            raise InputError(f"{twice[0]} is set both in the group and in its `{word}` table")
        fixed = {key: value for key, value in kind.defaults().items() if key not in factors} | base
        conflict = conflict or kind.conflict(fixed)
        rows = cover(factors, lambda row: not kind.conflict(fixed | row), _STRENGTHS[word])  # noqa: B023
        cases += [kind(**base, **row) for row in rows]
    if not cases:
        raise InputError(f"it gives no case: {conflict or 'no combination of its values is possible'}")
    return cases


def _combinations(
    kind: type[SeededCase], plain: Mapping[str, Any], variations: list[dict[str, Any]], rows: int
) -> Iterator[dict[str, Any]]:
    tables = [_listed(kind, {**plain, **variation}) for variation in variations]
    if rows * sum(math.prod(map(len, table.values())) for table in tables) > MOST_CASES:
        raise InputError(f"it expands to more than {MOST_CASES:,} cases, which is the limit")
    for table in tables:
        yield from (dict(zip(table, values, strict=True)) for values in product(*table.values()))


def _listed(kind: type[SeededCase], table: Mapping[str, Any]) -> dict[str, list[Any]]:
    listed = {}
    for key, values in table.items():
        if not isinstance(values, list):
            values = [values]
        listed[key] = [_checked(kind, key, value) for value in values]
    return listed


@cache
def _types(kind: type[SeededCase]) -> dict[str, Any]:
    return {field.name: field.type for field in fields(kind)}


def _checked(kind: type[SeededCase], key: str, value: Any) -> Any:
    types = _types(kind)
    if key not in types:
        close = difflib.get_close_matches(key, types, 1)
        advice = f"did you mean {close[0]}?" if close else f"the keys are {', '.join(types)}"
        raise InputError(f"the {kind.family} family has no key {key!r}; {advice}")
    return read_value(key, value, types[key])


def entry_for(case: SeededCase) -> str:
    """Return the group that expands to this case alone."""
    keys = {key: value for key, value in case.definition.items() if (key, value) != ("family", "forward")}
    if case.dynamo:
        keys["dynamo"] = True
    return "\n".join(["[[cases]]", *(f"{key} = {json.dumps(value)}" for key, value in keys.items())])
