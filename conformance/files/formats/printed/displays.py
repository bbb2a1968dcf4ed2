"""Arrays as MATLAB, Octave, Julia and libtorch display them: in pages and blocks of columns, under a common factor."""

import re
from dataclasses import dataclass, field
from itertools import product
from math import log10, prod

import numpy as np

from conformance.errors import InputError
from conformance.files import limits
from conformance.files.formats.printed.numerals import NUMBER, leaf_from, refuse_shortened
from conformance.files.formats.printed.surroundings import is_remark
from conformance.files.sources import FileContents, positions
from conformance.files.trees import Leaf
from conformance.reference.layer import Array

_NAME = r"(?P<name>[^\W\d][\w.]{0,200})"
_FACTOR = r"(?P<factor>0\.0{0,20}1|10{1,20}|1(?:\.0{1,9})?e[+-]\d{1,3}) ?\*"
_INDICES = r"\d{1,9}(?:, ?\d{1,9}){0,30}"
_SIZES = r"\d{1,9}(?:[x\u00d7]\d{1,9}){0,31}"
_LINES = {
    "factor": _FACTOR,
    # libtorch starts no new line after this.
    "columns": rf"Columns? (?P<first>\d{{1,9}})(?: (?:through|to|and) (?P<last>\d{{1,9}}?))?:?"
    rf"(?: {{0,40}}{_FACTOR}|(?P<row>(?:[ \t].*|-.*)?))",
    "last axes": rf"{_NAME}?[(\[]:, ?:, ?(?P<index>{_INDICES})[)\]] =",
    "first axes": rf"(?:{_NAME} ?[=:] ?)?\((?P<index>{_INDICES}),\.,\.\) =",
    "header": rf"(?:{_NAME} ?[=:] ?)?(?P<sizes>{_SIZES})(?:-element)? "
    r"(?:(?:Vector|Matrix|Array)\{[\w, ]{1,40}\}:|(?:single|double|u?int\d\d?) (?:matrix|array|\w{3,6} vector))",
    "footer": r"\[ \w{1,40}Type\{(?P<sizes>[\d,]{0,200})\} \]",
    "name": rf"{_NAME} ?[=:]",
}
_PATTERNS = {kind: re.compile(pattern) for kind, pattern in _LINES.items()}
_ROW = re.compile(rf"{NUMBER}(?:[ \t]++{NUMBER})*+")
_UNKNOWN_FACTOR = re.compile(rf"{NUMBER} ?\*")
_MARKS = re.compile(
    r"(?m)\d ?\*[ \t]*+$|Columns? \d|[(\[]:, ?:, ?\d|,\.,\.\) =|Type\{|(?:Vector|Matrix|Array)\{.{1,40}:$"
)
_BARE_NAME = re.compile(
    rf"(?m)^[ \t]{{0,80}}{_NAME} ?[=:][ \t]*+\n(?:[ \t]*+\n){{0,3}}[ \t]*+(?:{_SIZES} \w|{NUMBER}\s)"
)


@dataclass
class _Page:
    """A matrix. Each block of columns goes to the right of the one before."""

    blocks: list[list[list[str]]] = field(default_factory=lambda: [[]])
    power: int = 0  # of ten, in the common factor
    last_column: int | None = None

    def start_block(self, first: int, last: int) -> None:
        self._check_width()
        if first != self._width + 1:
            raise InputError(f"a block starts at column {first}, but {self._width} columns come before it")
        if self.blocks[-1]:
            self.blocks.append([])
        self.last_column = last

    @property
    def _width(self) -> int:
        return sum(len(block[0]) for block in self.blocks if block)

    def _check_width(self) -> None:
        if self.last_column not in (None, self._width):
            raise InputError(f"a block should end at column {self.last_column}, but it ends at {self._width}")

    def leaf(self) -> Leaf:
        self._check_width()
        is_even = len({len(block) for block in self.blocks}) == 1
        if not is_even or any(len({len(row) for row in block}) != 1 for block in self.blocks):
            raise InputError("the rows of an array differ in length; is the text cut short?")
        numerals = [numeral for parts in zip(*self.blocks, strict=True) for part in parts for numeral in part]
        leaf = leaf_from(numerals, (len(self.blocks[0]), self._width))
        if not self.power:
            return leaf
        factor = 10.0**self.power
        return Leaf(leaf.array * factor, None if leaf.resolution is None else leaf.resolution * factor)


@dataclass
class _Display:
    name: str = ""
    pages: dict[tuple[int, ...], _Page] = field(default_factory=lambda: {(): _Page()})
    pages_lead: bool = False  # libtorch numbers the first axes, and the others the last
    sizes: tuple[int, ...] | None = None

    @property
    def page(self) -> _Page:
        return next(reversed(self.pages.values()))

    @property
    def has_numbers(self) -> bool:
        return len(self.pages) > 1 or bool(self.page.blocks[0])

    def start_page(self, index: tuple[int, ...]) -> None:
        unnumbered = self.pages.pop((), _Page())
        if unnumbered.power or index in self.pages:
            raise InputError("cannot tell which numbers a page or a factor belongs to")
        self.pages[index] = _Page()

    def leaf(self) -> Leaf:
        counts = [max(column) for column in zip(*self.pages, strict=False)]
        indices = list(product(*(range(1, count + 1) for count in counts))) if prod(counts) == len(self.pages) else []
        if set(indices) != set(self.pages):
            raise InputError(f"some pages of {self.name or 'an array'} are missing")
        leaves = [self.pages[index].leaf() for index in indices]
        if len({leaf.array.shape for leaf in leaves}) > 1:
            raise InputError(f"the pages of {self.name or 'an array'} differ in shape")
        values = self._arranged([leaf.array for leaf in leaves], counts)
        if all(leaf.resolution is None for leaf in leaves):
            return Leaf(values)
        halves = [np.zeros(leaf.array.shape) if leaf.resolution is None else leaf.resolution for leaf in leaves]
        return Leaf(values, self._arranged(halves, counts))

    def _arranged(self, pages: list[Array], counts: list[int]) -> Array:
        array = np.stack(pages).reshape(*counts, *pages[0].shape)
        if not self.pages_lead:
            array = np.moveaxis(array, (-2, -1), (0, 1))
        if self.sizes is None:
            return array.reshape(-1) if array.ndim == 2 and 1 in array.shape else array
        if [size for size in array.shape if size != 1] != [size for size in self.sizes if size != 1]:
            raise InputError(f"an array is said to have shape {list(self.sizes)}, but it shows {list(array.shape)}")
        return array.reshape(self.sizes)


def read_displays(text: str) -> FileContents | None:
    """Return the arrays that MATLAB, Octave or Julia has displayed, or None if the text is not of this kind."""
    if not _MARKS.search(text) and not _BARE_NAME.search(text):
        return None
    lines = [(number, line.strip()) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    kinds = [_kind_of(line) for _, line in lines]
    found = [kind for kind, _ in kinds]
    names = [line for (_, line), kind in zip(lines, found, strict=True) if kind == "name"]
    is_titled = len(names) < 2 and not any(line.endswith("=") for line in names)
    if set(found) <= {"name", "row", "remark", ""} and ("" in found or is_titled):
        return None
    refuse_shortened(text)
    displays = [_Display()]
    count = 0
    for (number, line), (kind, parts) in zip(lines, kinds, strict=True):
        try:
            _take(displays, line, kind, parts)
        except InputError as error:
            raise InputError(f"line {number}: {error}") from error
        count += len(line.split())
        limits.check_printed(count)
    displays = [display for display in displays if display.has_numbers]
    contents = FileContents()
    for position, display in zip(positions(len(displays)), displays, strict=True):
        leaf = display.leaf()
        is_title = len(displays) == 1 and f"{display.name}:" in text  # as in "Results:"
        is_named = display.name not in ("", "ans") and not is_title
        contents.add(display.name if is_named else position, leaf.array, leaf.resolution)
    return contents


def _kind_of(line: str) -> tuple[str, dict[str, str]]:
    if _ROW.fullmatch(line):
        return "row", {}
    for kind, pattern in _PATTERNS.items():
        if found := pattern.fullmatch(line):
            return kind, found.groupdict("")
    if _UNKNOWN_FACTOR.fullmatch(line):
        return "unknown factor", {}
    return ("remark" if line.startswith((">>", "julia>", "#", "%", "```")) or is_remark(line) else ""), {}


def _take(displays: list[_Display], line: str, kind: str, parts: dict[str, str]) -> None:
    """Adds one line to the last display, or starts another."""
    name, sizes = parts.get("name", ""), tuple(map(int, re.findall(r"\d+", parts.get("sizes", ""))))
    index = tuple(map(int, re.findall(r"\d+", parts.get("index", ""))))
    if (kind in ("name", "header") or set(index) == {1}) and displays[-1].has_numbers:
        displays.append(_Display())
    display = displays[-1]
    if name and not display.has_numbers and not (name == "ans" and display.name):
        display.name = name
    if kind == "header":
        display.sizes = sizes
    elif kind == "footer":
        display.sizes = sizes
        displays.append(_Display())
    elif index:
        display.pages_lead = kind == "first axes"
        display.start_page(index)
    elif kind == "columns":
        display.page.start_block(int(parts["first"]), int(parts["last"] or parts["first"]))
    if parts.get("factor"):
        power = round(log10(min(max(float(parts["factor"]), 1e-300), 1e300)))
        if display.page.blocks[0] and power != display.page.power:
            raise InputError("the common factor changes within an array")
        display.page.power = power
    row = line if kind in ("row", "unknown factor", "") else parts.get("row", "").strip()
    if row and not _ROW.fullmatch(row):
        raise InputError(f"expected a row of numbers, found {row[:40]!r}")
    if row:
        display.page.blocks[-1].append(row.split())
