"""Choosing cases: `-k`, `--where`, `--quick` and `--shard`."""

import re
import zlib
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase

from conformance.errors import InputError
from conformance.suite.cases.base import Case
from conformance.suite.catalogue.where import meeting

Test = Callable[[str], bool]


def select(
    cases: Sequence[Case],
    pattern: str | None = None,
    shard: tuple[int, int] | None = None,
    quick: bool = False,
    where: str | None = None,
) -> list[Case]:
    """Return the chosen cases.

    `pattern` is a whole id, or parts of ids (with * and ?) joined by `and`, `or`, `not` and parentheses.
    """
    chosen = _matching(cases, pattern)
    if not chosen:
        raise InputError(f"no case matches -k {pattern!r}; `conformance list` shows the ids" if pattern else "no cases")
    if where and where.strip():
        allowed = {case.id for case in meeting(where, cases)}
        chosen = [case for case in chosen if case.id in allowed]
        if not chosen:
            raise InputError(f"no case meets --where {where!r}" + (f" and -k {pattern!r}" if pattern else ""))
    if quick:
        chosen = [case for case in chosen if case.traits.is_quick]
        if not chosen:
            raise InputError("none of the selected cases is among the quick ones (`quick = true`); leave out --quick")
    if shard:
        index, count = shard
        if not 1 <= index <= count:
            raise InputError(f"--shard {index}/{count}: the first number has to be from 1 to the second")
        # By id, so that a case stays in its shard when the catalogue grows.
        chosen = [case for case in chosen if zlib.crc32(case.id.encode()) % count == index - 1]
        if not chosen:
            raise InputError(f"shard {index}/{count} holds none of the selected cases; use fewer shards")
    return chosen


def _matching(cases: Sequence[Case], pattern: str | None) -> list[Case]:
    if not pattern or not pattern.strip():
        return list(cases)
    if exact := [case for case in cases if case.id == pattern]:
        return exact
    matches = _Parser(pattern, {case.id.lower() for case in cases}).whole()
    return [case for case in cases if matches(case.id.lower())]


class _Parser:
    def __init__(self, pattern: str, ids: set[str]) -> None:
        self._pattern, self._ids = pattern, ids
        self._words = re.findall(r"[()]|[^\s()]+", pattern.lower())[::-1]

    def whole(self) -> Test:
        try:
            test = self._either()
        except RecursionError:
            raise self._malformed() from None
        if self._words:
            raise self._malformed()
        return test

    def _either(self) -> Test:
        tests = self._joined("or", self._both)
        return lambda name: any(test(name) for test in tests)

    def _both(self) -> Test:
        tests = self._joined("and", self._single)
        return lambda name: all(test(name) for test in tests)

    def _joined(self, word: str, part: Callable[[], Test]) -> list[Test]:
        tests = [part()]
        while self._took(word):
            tests.append(part())
        return tests

    def _single(self) -> Test:
        if self._took("not"):
            negated = self._single()
            return lambda name: not negated(name)
        if self._took("("):
            inner = self._either()
            if not self._took(")"):
                raise self._malformed()
            return inner
        if not self._words or self._words[-1] in ("and", "or", ")"):
            raise self._malformed()
        word = self._words.pop()
        if word in self._ids:
            return lambda name: name == word
        if any(name.startswith(f"{word}/") for name in self._ids):  # a model of a project
            return lambda name: name.startswith(f"{word}/")
        if "*" in word or "?" in word:
            return lambda name: fnmatchcase(name, f"*{word}*")
        return lambda name: word in name

    def _took(self, word: str) -> bool:
        if self._words[-1:] != [word]:
            return False
        self._words.pop()
        return True

    def _malformed(self) -> InputError:
        return InputError(
            f"cannot read -k {self._pattern!r}; join parts of ids with and, or and not: 'lstm and not clip'"
        )
