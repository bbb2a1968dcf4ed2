"""What programs print around their numbers: a shape above them, and remarks such as a timing or an exit code."""

import re
from math import prod
from typing import NamedTuple

from conformance.errors import InputError
from conformance.files.formats.printed.numerals import NUMBER
from conformance.files.formats.printed.printouts import ARRAY_OPENING
from conformance.files.sources import FileContents, positions

_SIZES = r"\d{1,9}(?:(?: ?[,x\u00d7] ?| )\d{1,9}){0,31},?"
_SHAPES = (
    rf"(?:shape|size|dims?|dimensions)(?: is)?[ :=]{{0,8}}(?:torch\.Size)?[(\[]{{0,2}}({_SIZES})[)\]]{{0,2}}",
    rf"Tensor\[\[({_SIZES})\], \w{{1,20}}(?:, [\w:]{{1,20}})?\]",  # candle's and tch's last line
    rf"torch\.Size\(\[({_SIZES})\]\)",
    rf"\(({_SIZES})\)(?=.{{0,40}}\n\s{{0,200}}(?!\(\d{{1,9}}[,)])\S)",  # above something other than more tuples
    r"(\d{1,9}(?: ?[x\u00d7] ?\d{1,9}){1,31})",
)
_NAME = r"(?!(?:shape|size|dims?|torch)\b)([a-z]\w{0,80}?)(?=[ :=.]|_shape)"
_TYPE = r"[ ,;]{1,8}(?:dtype\W{0,3})?(?:torch\.)?b?float\d\d\W{0,3}"
_SHAPE_LINE = re.compile(
    rf"(?im)^[# \t]{{0,80}}(?:{_NAME}[a-z_ :=.(]{{1,80}}?)?(?:{'|'.join(_SHAPES)})(?:{_TYPE})?[ \t:,;]{{0,80}}$"
)
_TUPLE_BELOW = re.compile(rf"(?<=[\])])[ \n]\(({_SIZES})\)(?:{_TYPE})?\s{{0,200}}\Z")
_COUNT_FIRST = re.compile(
    r"\s{0,200}[(\[]?\d{1,9} (?!nan|inf)[a-z]{3}[\w .:]{0,200}[)\]]?\s{0,200}"
)  # 24 values written
_WORDS_FIRST = re.compile(r"""[\s"',;|]{0,200}(?:(?!(?i:nan|inf|infinity)\b)[^\W\d]|[-=*_]{3})""")
_RUN_OF_NUMBERS = re.compile(rf"(?<![\w.]){NUMBER}[\s,;|]{{1,40}}{NUMBER}(?![\w.])")
_NAMED_NUMBER = re.compile(rf"\s*[\w./]++ ?[=:] *+{NUMBER}[;,]?\s*")
_NAMED_ARRAY = re.compile(r"(?m)^\s{0,200}[\w./\[\]]{1,200} ?[=:]\s{0,200}[\w.]{0,40}[(\[{]")


class StatedShape(NamedTuple):
    name: str
    sizes: tuple[int, ...]
    is_doubtful: bool = False  # it may be an array of integers, so it has to fit


def is_remark(line: str) -> bool:
    """Return whether this is words, with no array and no run of numbers among them."""
    if _COUNT_FIRST.fullmatch(line):
        return True
    return bool(_WORDS_FIRST.match(line)) and not ARRAY_OPENING.search(line) and not _RUN_OF_NUMBERS.search(line)


def without_shapes(text: str) -> tuple[str, list[StatedShape]]:
    """The lines that state a shape are left blank, so that the others keep their numbers."""
    shapes = []

    def take(line: re.Match[str]) -> str:
        if line[0].rstrip().endswith(",") and text[max(0, line.start() - 80) : line.start()].rstrip().endswith(","):
            return line[0]  # one field of a printed structure
        name, *ways = line.groups("")
        sizes = "".join(ways)
        is_doubtful = "=" in line[0].partition("(")[0] and not re.search("(?i)shape|size|dim", line[0])
        shapes.append(StatedShape(name, tuple(map(int, re.findall(r"\d+", sizes))), is_doubtful and "(" in line[0]))
        return ""

    text = _SHAPE_LINE.sub(take, text)
    if (below := _TUPLE_BELOW.search(text)) and "." in text and "," in below[1]:
        shapes.append(StatedShape("", tuple(map(int, re.findall(r"\d+", below[1]))), is_doubtful=True))
        text = text[: below.start()]
    return text, shapes


def shaped(contents: FileContents, shapes: list[StatedShape]) -> FileContents:
    """Return each array in the shape that was printed for it. A shape that none fills was that of something else."""
    if list(contents.arrays) == positions(2):  # a shape that was printed as a list, and then its array
        first, second = contents.arrays.values()
        if first.dtype.kind == "i" and second.ndim > 1 and first.tolist() == list(second.shape):
            alone = FileContents(with_nulls=contents.with_nulls, unread=contents.unread)
            alone.add("", second, contents.resolution.get("1"))
            return alone
    if not shapes:
        return contents
    result = FileContents(unread=contents.unread)
    remaining = list(shapes)
    names = {shape.name for shape in shapes}
    named_by_shapes = len(shapes) > 1 and len(names) == len(shapes) and list(contents.arrays) == positions(len(shapes))
    for name, array in contents.arrays.items():
        resolution = contents.resolution.get(name)
        fitting = [shape for shape in remaining if prod(shape.sizes) == array.size]
        if len(shapes) != len(contents.arrays) and len({shape.sizes for shape in fitting}) > 1:
            fitting = []  # such as those of the input and the output
        if fitting:
            remaining.remove(fitting[0])
            if named_by_shapes:
                name = fitting[0].name or name
            if array.ndim < len(fitting[0].sizes):
                array = array.reshape(fitting[0].sizes)
        result.add(name, array, None if resolution is None else resolution.reshape(array.shape))
    for shape in remaining:
        if shape.is_doubtful and not any(array.shape == shape.sizes for array in result.arrays.values()):
            what = f"{shape.name} {shape.sizes}".strip()
            raise InputError(f"{what} is the shape of no array; if it is an array, write it in square brackets")
    return result


def without_remarks(printout: str) -> str:
    """Blanks the lines of words that stand between a printout's arrays and would be taken for numbers."""
    has_names = bool(_NAMED_ARRAY.search(printout))
    kept = []
    depth = 0
    for line in printout.split("\n"):
        opened = sum(map(line.count, "([{")) - sum(map(line.count, ")]}"))
        is_label = bool(re.fullmatch(r"\s*[\w./]+\s*[=:]?\s*", line)) or line.rstrip().endswith(("=", "]:"))
        is_scalar = has_names and bool(_NAMED_NUMBER.fullmatch(line))
        if not depth and not opened and is_remark(line) and not is_label and not is_scalar:
            line = ""
        depth += opened
        kept.append(line)
    return "\n".join(kept)
