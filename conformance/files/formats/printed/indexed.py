"""Values printed with their indices, as a C loop does: `y[0] = 0.5`, `h[2][1]: 0.25` or `y[3] = 0.5 0.25`."""

import re
from collections import defaultdict
from math import prod

from conformance.errors import InputError
from conformance.files import limits
from conformance.files.formats.printed.numerals import NUMBER, leaf_from, refuse_shortened
from conformance.files.formats.printed.surroundings import is_remark
from conformance.files.sources import FileContents

_VALUE = rf"{NUMBER}f?(?![\w.+^-]|\ ?[*/])"
_ENTRY = re.compile(
    rf"""(?<![\w.])(?P<name>[^\W\d][\w.]{{0,200}})?\ ?
    (?P<index>(?:[\[(]\ {{0,9}}\d{{1,9}}(?:\ ?,\ {{0,9}}\d{{1,9}}){{0,8}}\ ?[\])]){{1,8}})
    [\ \t]{{0,40}}[=:][\ \t]{{0,40}}(?P<bracket>\[\ *)?(?P<values>{_VALUE}(?:[\ \t,]{{1,40}}{_VALUE})*+)\ *\]?""",
    re.VERBOSE,
)
_COUNTER = r"(?:t|i|step|time|frame|row)[ =]{1,3}"
_SCALAR = re.compile(rf"([^\W\d]\w{{0,200}}) ?= ?(?=-?\d{{0,40}}\.)({NUMBER})")
_OTHER_SPELLINGS = {
    r"\[[a-z]{1,9} ?= ?(\d{1,9})\]": r"[\1]",  # y[t=0]
    rf"(?m)^([\w.]{{0,200}}(?:\[\d{{1,9}}\]){{1,8}})[ \t]{{1,40}}(?={_VALUE})": r"\1 = ",  # y[0] 0.5
    rf"(?mi)^ {{0,9}}(?:{_COUNTER})?(\d{{1,9}}):[ \t]{{1,40}}(?=\[? {{0,9}}{_VALUE})": r"[\1] = ",  # step 0: 0.5
}
Index = tuple[int, ...]


def read_indexed(text: str) -> FileContents | None:
    """Return the arrays of lines such as y[0] = 0.5.

    None if the text is not of this kind. A name whose indices begin again gets a leading axis, for the rounds.
    """
    for spelling, plain in _OTHER_SPELLINGS.items():
        text = re.sub(spelling, plain, text)
    if not _is_indexed(text):
        return None
    refuse_shortened(text)
    entries: dict[str, list[tuple[Index, list[str]]]] = defaultdict(list)
    count = 0
    for number, line in enumerate(text.split("\n"), 1):
        for entry in _ENTRY.finditer(line):
            numerals = re.findall(NUMBER, entry["values"])
            if re.search(r"(?<![\d.])\d+,\d", entry["values"]) and "." not in entry["values"]:
                numerals = re.findall(NUMBER, re.sub(r"(?<=\d),(?=\d)", ".", entry["values"]))  # decimal commas
            count += len(numerals)
            limits.check_printed(count)
            entries[entry["name"] or ""].append((tuple(map(int, re.findall(r"\d+", entry["index"]))), numerals))
        rest = _ENTRY.sub("", line).strip(" \t,;|")
        if (scalar := _SCALAR.fullmatch(rest)) and not re.match(_COUNTER, rest):
            entries[scalar[1]].append(((), [scalar[2]]))
        is_counter = bool(re.fullmatch(r"\W*\d*\W*", rest))
        is_broken = bool(re.search(r"\w\[[\d, ]{0,40}\] ?[=:]", rest))
        if is_broken or not (is_counter or rest.startswith(("#", "//", "(")) or is_remark(rest)):
            raise InputError(f"line {number}: expected values such as y[0] = 0.5, found {rest[:40]!r}")
    contents = FileContents()
    for name, of_name in entries.items():
        leaf = leaf_from(*_arranged(name or "the array", of_name))
        contents.add(name, leaf.array, leaf.resolution)
    return contents


def _is_indexed(text: str) -> bool:
    """Return whether these lines give elements by their indices.

    `w[2] = [0.5, 1.5]`, once for each name, declares an array of two.
    """
    declared = set()
    for entry in _ENTRY.finditer(text):
        if not entry["bracket"] or entry["name"] in declared:
            return True
        declared.add(entry["name"])
    return False


def _arranged(name: str, entries: list[tuple[Index, list[str]]]) -> tuple[list[str], tuple[int, ...]]:
    if len({(len(index), len(numerals)) for index, numerals in entries}) > 1:
        raise InputError(f"the lines of {name} differ in their number of indices or of values")
    rounds: dict[Index, list[list[str]]] = defaultdict(list)
    for index, numerals in entries:
        rounds[index].append(numerals)
    first = min(1, *(min(index, default=1) for index in rounds))  # Fortran, Julia and MATLAB count from 1
    axes = [range(first, max(column) + 1) for column in zip(*rounds, strict=True)]
    expected = prod(map(len, axes))
    if expected > len(rounds):
        raise InputError(
            f"the indices of {name} run to {list(max(rounds))}, but {expected - len(rounds):,} are missing"
        )
    repeats = {len(values) for values in rounds.values()}
    if len(repeats) > 1:
        raise InputError(f"some values of {name} are printed {max(repeats)} times and others {min(repeats)}")
    (count,) = repeats
    shape = [len(axis) for axis in axes]
    if count > 1:
        shape.insert(0, count)
    if len(entries[0][1]) > 1:
        shape.append(len(entries[0][1]))
    return [numeral for at in range(count) for index in sorted(rounds) for numeral in rounds[index][at]], tuple(shape)
