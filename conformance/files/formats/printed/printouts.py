"""Pasted printouts, such as NumPy's, torch's, JAX's and TensorFlow's, and the array literals of other languages.

`ast` cannot do this: print() leaves out the commas, and grad_fn=<...> is not Python.
"""

import re
from collections.abc import Iterator
from itertools import pairwise
from math import prod
from typing import Any, NamedTuple

import numpy as np

from conformance.errors import InputError
from conformance.files import limits
from conformance.files.formats.printed.numerals import NUMBER, TRUTH, Numeral, gathered, refuse_shortened
from conformance.files.sources import FileContents, dtype_named
from conformance.files.trees import Leaf, flatten

_PROMPTS = re.compile(r"^(?:>>>|In \[\d*\]:|julia>).*|^Out\[\d*\]:|^```.*", re.MULTILINE)
_NAME = r"[^\W\d][\w./]{0,200}"
_TYPE = r"(?:b?float\d\d|u?int\d\d?|bool)"
_TOKEN = re.compile(
    rf"""
      (?P<skip> \s+ | Parameter\ containing: | torch\.Size\(\[[\d,\ ]{{0,200}}\]\) | numpy= | >
        | <tf\.Tensor: | <tf\.Variable\ '[^'\n]{{0,200}}' | \bTensor(?=\s{{1,80}}[\[{{])
        | \b(?:shape|size)=\([\d,\ ]{{0,200}}\),? | grad_fn=<[\w:]{{0,200}}> | (?:requires_grad|weak_type)=\w+
        | device=['"]?[\w:]+['"]? | strides=\[[\d,\ -]{{0,200}}\],\ layout=\w+\ \(\w+\),\ \w+\ ndim=\d+
        | (?:(?:Float|U?Int)\d\d?|Bool|Any|(?:Vector|Matrix)\{{\w{{1,9}}\}})(?=\[)
        | (?:\w{{0,20}}Array|(?<![\w)\]]))\(\d+\)\ (?=\[) )
    | (?:dtype=['"]?|(?=(?:np|torch|tf)\.{_TYPE}\)))(?P<dtype>[\w.]+)['"]?
    | (?P<number>{NUMBER}|{TRUTH})(?![\w.+-])
    | (?P<call>{_NAME})\(
    | (?P<declared>{_NAME}(?:\[\w{{0,40}}\]){{1,8}})(?=\ ?[=:])
    | (?P<word>{_NAME})(?![\w./]|\[\ ?\d+\ ?\]) | '(?P<single>[^'\n]{{0,400}})' | "(?P<double>[^"\n]{{0,400}})"
    | (?P<mark>;+|[][(){{}},:=])
    | (?P<other>\S{{1,30}})
    """,
    re.VERBOSE,
)
# A bracket that opens onto numbers, and is neither an index such as h[0] nor an aside such as (3 ms).
ARRAY_OPENING = re.compile(
    r"(?<![\w\]])[\[{(]\s{0,200}(?:[+-]?\.?[0-9](?![0-9.]{0,20} [a-z]{1,20}\))|[+-]?(?i:nan|inf|infinity)\b|\.\.\.)"
    rf"|[\[{{]\s{{0,200}}{TRUTH}\b|\b(?:tensor|[aA]rray|Float\d\d)[(\[]|!\["
    # What is assigned to a name is an array if a number stands in its brackets, whatever comes first.
    r"|(?: = {1,9}(?:new )?[\w.]{1,40}[\[(]|[=:] {0,9}[\[{])"
    r"[^\n\]}]{0,200}?(?<![\w.:='\"])[0-9](?![0-9.]{0,20} ?[a-df-z])"
    r"|= {0,9}\{\}"
)
_CLOSERS = {"[": "]", "(": ")", "{": "}"}
# The calls that give their argument's numbers as they are. np.zeros(4) or exp([1.5]) must not be read as 4 or 1.5.
_INTEGER_TYPE = r"u?int\d*|long"
_HOLDS_ONE = re.compile(rf"(?i)(?:.*\.)?(?:b?float\d*|double|single|half|bool_?|{_INTEGER_TYPE}|array|\w*tensor)")
_LISTS_NUMBERS = re.compile(r"(?:.*\.)?(?:of|asList|\w*[aA]rrayOf|listOf|SIMD\d+)")
_WRAPS = re.compile(
    r"(?i)(?:.*\.)?(?:\w*array|from|from_numpy|constant|variable|parameter|matrix|vector|arr\d|tensor\dd"
    r"|optional|some|ok|\w*dict|list|tuple)"
)
_DESCRIBING = ("shape", "dims", "size", "rank", "ndim", "length")


class _Token(NamedTuple):
    kind: str
    text: str
    position: int


class _Group(NamedTuple):
    items: list[tuple[str | None, Any]]  # each with its label, if it has one
    dtype: np.dtype[Any] | None
    breaks: list[tuple[int, int]]  # how many items come before a run of semicolons, and its length
    has_commas: bool


def read_printout(text: str) -> FileContents:
    text = _PROMPTS.sub("", text)
    refuse_shortened(text)
    items = _Parser(text).group(None, 0).items
    if len(items) == 1 and not items[0][0]:
        return flatten(items[0][1], gathered)
    return flatten(_container(items), gathered)


class _Parser:
    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens = self._tokens()

    def _tokens(self) -> Iterator[_Token]:
        numbers = 0
        for found in _TOKEN.finditer(self.text):
            kind = found.lastgroup or "skip"
            if kind != "skip":
                if kind != "mark" or found[kind] in _CLOSERS:
                    numbers += 1
                limits.check_printed(numbers)
                yield _Token(kind, found[kind], found.start())

    def error(self, token: _Token, problem: str) -> InputError:
        return InputError(f"line {self.text.count(chr(10), 0, token.position) + 1}: {problem}")

    def group(self, opener: _Token | None, depth: int) -> _Group:
        """Everything up to the bracket that closes `opener`, or to the end of the text."""
        limits.check_nesting(depth)
        closer = opener and _CLOSERS.get(opener.text, ")")
        items: list[tuple[str | None, Any]] = []
        breaks: list[tuple[int, int]] = []
        label, dtype, previous, has_commas = None, None, "", False
        gaps: set[str] = set()
        for token in self.tokens:
            kind, text = token.kind, token.text
            if kind == "number":
                if opener is None and (label is None or previous not in ("=", ":")):
                    raise self.error(token, f"the number {text} is outside any brackets")
                if items and label is None and previous in (",", "number"):
                    gaps.add(previous)
                if len(gaps) > 1:
                    raise self.error(token, "some numbers are separated by commas and some not; use decimal points")
                if closer == "}" and re.fullmatch("[+-]?0[0-9]+", text):
                    raise self.error(token, f"{text} is octal in C and Java; write it without the leading zero")
                items.append((label and label.text, Numeral(text)))
                label = None
            elif kind == "call" or (kind == "mark" and text in _CLOSERS):
                value = self.value(token, self.group(token, depth + 1), is_inner=opener is not None)
                if label and label.kind == "declared":
                    items.append((label.text.partition("[")[0], self.as_declared(label, token, value)))
                else:
                    items.append((label and label.text, value))
                label = None
            elif kind == "dtype":
                dtype = dtype_named(text.removeprefix("tf."))
            elif kind in ("single", "double", "word") and opener and label and previous in ("=", ":"):
                label = None  # a setting, such as device: 'cpu'
            elif kind in ("single", "double") or (kind in ("word", "declared") and closer != "]"):
                if label and opener and previous == ",":
                    raise self.error(label, f"expected a number, found {label.text!r}")
                label = token
            elif kind == "mark" and text == closer:
                if label is not None:
                    raise self.error(token, f"expected a number, found {label.text!r}")
                return _Group(items, dtype, breaks, has_commas)
            elif kind == "mark" and text.startswith(";"):
                breaks.append((len(items), len(text)))
            elif (
                kind != "mark"
                or text in "])}"
                or (text == "," and previous == "," and closer in ("]", "}"))
                or (text in ":=" and opener and label is None)
            ):
                raise self.error(token, f"expected a number, found {text!r}")
            has_commas = has_commas or text == ","
            previous = text if kind == "mark" else kind
        if opener is not None:
            raise self.error(opener, f"a bracket opened here is never closed with {closer!r}; is the text cut short?")
        return _Group(items, dtype, breaks, has_commas)

    def value(self, opener: _Token, group: _Group, is_inner: bool) -> Any:
        labels, values = [label for label, _ in group.items], [value for _, value in group.items]
        numbers = [isinstance(value, Numeral) for value in values]
        if any(labels):
            if any(numbers) and (opener.text == "[" or (opener.text == "{" and not all(labels))):
                raise self.error(opener, f"expected a number, found {next(filter(None, labels))!r}")
            if opener.kind == "call" and not labels[0]:
                return _container([(None, self.called(opener, values[:1], group.dtype)), *group.items[1:]])
            return _container(group.items)
        if opener.kind == "call":
            return self.called(opener, values, group.dtype)
        if opener.text == "(" and is_inner and numbers == [True] and not group.has_commas:
            return values[0]
        if opener.text == "[" and group.breaks:
            if not all(numbers):
                raise self.error(opener, "cannot tell how the arrays between these semicolons are joined")
            if any(numeral.isdigit() for numeral in values) and "," in self.text and "." not in self.text:
                raise self.error(opener, "commas beside semicolons may be decimal commas; use decimal points")
            return _by_semicolons(values, group.breaks)
        return values if opener.text in ("[", "{") or all(numbers) else tuple(values)

    def called(self, call: _Token, values: list[Any], dtype: np.dtype[Any] | None) -> Any:
        """Return what a call such as array(...) or np.float32(...) gives."""
        if _LISTS_NUMBERS.fullmatch(call.text):
            return values
        if len(values) > 1 and all(isinstance(value, Leaf | dict | tuple) for value in values):  # a named tuple
            return tuple(values)
        if len(values) == 1 and (_HOLDS_ONE.fullmatch(call.text) or _WRAPS.fullmatch(call.text)):
            is_number = isinstance(values[0], Numeral)
            inner = gathered(values[0], dtype)
            is_cut = re.fullmatch(rf"(?i)(?:.*\.)?(?:{_INTEGER_TYPE})", call.text) or (dtype and dtype.kind in "iu")
            if is_cut and isinstance(inner, Leaf) and inner.array.dtype.kind == "f":
                raise self.error(call, f"{call.text}(...) makes integers of fractions; write the integers")
            if not is_number:
                return _joined(inner) if type(inner) is list else inner
            if _HOLDS_ONE.fullmatch(call.text) and (dtype or not call.text.endswith(("Array", "Tensor"))):
                return values[0]  # it may be one element of a list
        raise self.error(call, f"cannot tell which numbers {call.text}(...) gives; print the array, or write them out")

    def as_declared(self, declarator: _Token, opener: _Token, value: Any) -> Any:
        """The values in braces, in the shape that `name[2][3]` gives them."""
        name, *sizes = re.findall(r"^[^[]+|(?<=\[)\w*", declarator.text)
        if opener.text != "{" or not isinstance(leaf := gathered(value), Leaf):
            if opener.text == "{":
                raise self.error(declarator, f"the braces of {name} are empty or uneven; write out every value")
            return value
        shape = [int(size) if size.isdigit() else -1 for size in sizes]
        known = prod(size for size in shape if size >= 0)
        found = [size for size in leaf.array.shape if size != 1]
        fills = leaf.array.size == known or (-1 in shape and known and leaf.array.size % known == 0)
        if not fills or (len(found) > 1 and -1 not in shape and found != [size for size in shape if size != 1]):
            raise self.error(declarator, f"{declarator.text} is given {leaf.array.size} values; write out every value")
        return leaf.reshaped(shape) if shape.count(-1) < 2 and (len(found) < 2 or -1 not in shape) else leaf


def _by_semicolons(numerals: list[Any], breaks: list[tuple[int, int]]) -> Any:
    """Return items nested as their semicolons say.

    [1 2; 3 4] has two rows. In Julia, a run of n semicolons goes on along the nth axis.
    """
    longest = max(length for _, length in breaks)
    limits.check_dimensions(longest)

    def part(start: int, end: int, run: int) -> Any:
        if run == 0:
            return np.arange(start, end)[None]
        edges = sorted({start, end, *(at for at, length in breaks if length == run and start < at < end)})
        parts = [part(first, last, run - 1) for first, last in pairwise(edges)]
        if len({part.shape for part in parts}) != 1:
            raise InputError("an array is ragged: the parts between its semicolons differ in length")
        return np.concatenate(parts, run - 1) if run <= 2 else np.stack(parts, run - 1)

    places = part(0, len(numerals), longest)
    return gathered([numerals[at] for at in places.flat]).reshaped(places.shape)


def _joined(items: list[Any]) -> Any:
    """Return the items of OrderedDict([("a", ...), ("b", ...)]) as one dictionary."""
    if all(isinstance(item, dict) for item in items):
        return _container([pair for item in items for pair in item.items()])
    return items


def _container(items: list[tuple[str | None, Any]]) -> Any:
    if not any(label for label, _ in items):
        return tuple(value for _, value in items)
    if (described := _with_its_shape(items)) is not None:
        return described
    named: dict[str, Leaf | Any] = {}
    for index, (label, value) in enumerate(items):
        name = label or str(index)
        if name in named:
            raise InputError(f"the name {name!r} is used for two arrays")
        named[name] = value
    return named


def _with_its_shape(items: list[tuple[str | None, Any]]) -> Any:
    """One array from such as {data: [...], dims: [2, 3], size: 6}, or None if the items are something else."""
    shapes = [gathered(value) for label, value in items if label in ("shape", "dims")]
    others = [(label, value) for label, value in items if label not in _DESCRIBING]
    if len(shapes) != 1 or len(others) != 1 or not isinstance(shapes[0], Leaf) or shapes[0].array.dtype.kind != "i":
        return None
    (label, value), shape = others[0], shapes[0].array.reshape(-1).tolist()
    leaf = gathered(value)
    if not isinstance(leaf, Leaf) or leaf.array.size != prod(shape) or min(shape) < 0:
        return None
    return leaf.reshaped(shape) if label in (None, "data", "cpuData", "values") else {label: leaf.reshaped(shape)}
