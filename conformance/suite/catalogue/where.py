"""`--where`: choosing cases by their keys, as in 'direction=forward,hidden_size<=128'."""

import re
from collections.abc import Callable, Sequence
from math import inf, nextafter
from typing import Any

from conformance.errors import InputError
from conformance.suite.cases.base import Case
from conformance.suite.conditions.condition import Condition, Keys, as_list
from conformance.suite.conditions.ranges import Range

_TERM = re.compile(r"\s*(\w+)\s*(<=|>=|!=|==?|<|>)\s*(.*?)\s*", re.DOTALL)
_BETWEEN_TERMS = r",(?![^(]*\))(?!\s*\d)"  # other commas belong to a value: "3,1,0" or "HardSigmoid(0.2, 0.5)"
_SWITCHES = {"true": True, "false": False, "1": True, "0": False}


def meeting(where: str, cases: Sequence[Case]) -> list[Case]:
    """Return the cases that meet every term. One that lacks a key meets no term on it."""
    features = [case.features for case in cases]
    tests = [_test(term, features) for term in re.split(_BETWEEN_TERMS, where)]
    return [case for case, keys in zip(cases, features, strict=True) if all(test(keys) for test in tests)]


def _test(term: str, features: Sequence[Keys]) -> Callable[[Keys], bool]:
    found = _TERM.fullmatch(term)
    if not found:
        raise InputError(f"cannot read {term!r} in --where; write terms such as 'cell=rnn|lstm,hidden_size<=128'")
    key, operator, text = found.groups()
    if not any(key in keys for keys in features):
        known = sorted({name for keys in features for name in keys})
        raise InputError(f"--where: no case has the key {key!r}. The keys are {', '.join(known)}")
    existing = {value for keys in features for value in as_list(keys.get(key, []))}
    if operator.startswith(("<", ">")):
        condition = Condition(key, range=_range(key, operator, text, existing))
    else:
        condition = Condition(key, tuple(_value(key, word.strip(), existing) for word in text.split("|")))
    return lambda keys: key in keys and condition.holds(keys) != (operator == "!=")


def _range(key: str, operator: str, text: str, existing: set[Any]) -> Range:
    if not all(value in Range() for value in existing):
        raise InputError(f"--where: {key} is not a number, so it takes = or != and not {operator}")
    limit = _value(key, text, existing)
    if operator.startswith("<"):
        return Range(max=limit if operator == "<=" else nextafter(limit, -inf))
    return Range(min=limit if operator == ">=" else nextafter(limit, inf))


def _value(key: str, word: str, existing: set[Any]) -> Any:
    """Return a word as a value of this key. A misspelt one is refused, as it would silently choose other cases."""
    if all(value in Range() for value in existing):
        try:
            return float(word)
        except ValueError:
            raise InputError(f"--where: {key} is a number; found {word!r}") from None
    if all(isinstance(value, bool) for value in existing):
        if word.lower() not in _SWITCHES:
            raise InputError(f"--where: {key} is true or false; found {word!r}")
        return _SWITCHES[word.lower()]
    spelled = {str(value): value for value in existing}
    if word not in spelled:
        raise InputError(f"--where: no case has {key}={word}. Its values are {', '.join(map(repr, sorted(spelled)))}")
    return spelled[word]
