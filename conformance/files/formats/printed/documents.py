"""JSON: nested lists of numbers, JSON Lines, and the inputs and outputs that Polygraphy saves."""

import base64
import io
import json
import re
from typing import Any

import numpy as np

from conformance.errors import InputError
from conformance.files import limits
from conformance.files.formats import nam, rtneural
from conformance.files.formats.npy import read_array
from conformance.files.formats.printed.numerals import NUMBER, Numeral, gathered
from conformance.files.sources import FileContents, OpenFile, dtype_named, is_numeric, parsed_as, positions
from conformance.files.trees import Leaf, Route, Unread, flatten, leaves

_NUMBER = re.compile(NUMBER)
_DIALECTS = (rtneural, nam)  # documents that state a whole model
_SPACE = re.compile(r"\s*")
_COUNTER = re.compile(r"(?i)[tikn]|id|idx|(?:\w*_)?(?:index|(?:time_?)?step|time|frame|row|call|iter|iteration|chunk)")
_OF_A_RECORD = ("data", "values", "shape", "dims", "dtype", "type", "strides", "parameters")
_MOST_OUTPUTS = 3  # Y, Y_h and Y_c. More lines of one shape are the steps of a sequence


def parse(text: str) -> list[Any]:
    """Return each document, with its numbers as printed. Raises json.JSONDecodeError if the text is not JSON."""
    limits.check_printed(text.count(",") // 2)  # a cheap bound, before any object is made
    decoder = json.JSONDecoder(
        parse_float=Numeral, parse_int=Numeral, parse_constant=Numeral, object_pairs_hook=_unique, strict=False
    )
    parsed = []
    budget = limits.MemoryBudget(0)
    text = text.rstrip()
    end = 0
    try:
        while end < len(text):
            budget.count_entry()
            space = _SPACE.match(text, end)
            document, end = decoder.raw_decode(text, space.end() if space else end)
            if isinstance(document, Numeral):
                raise json.JSONDecodeError("a number is outside any brackets", text, end)
            parsed.append(document)
    except RecursionError as error:
        raise InputError(f"its contents are nested deeper than the limit of {limits.NESTING} levels") from error
    return parsed


def contents_of(parsed: list[Any], as_lines: bool) -> FileContents:
    with parsed_as("a JSON file of arrays"):
        if len(parsed) > 1:
            return flatten(_joined(parsed, as_lines), _convert)
        for dialect in _DIALECTS:
            if dialect.is_model(parsed[0]):
                contents: FileContents = dialect.completed(flatten(dialect.weights_of(parsed[0]), _convert), parsed[0])
                return contents
        return flatten(parsed[0], _convert)


def routes(text: str) -> dict[str, Route]:
    """Return where each array stands in a single document."""
    (document,) = parse(text)
    if rtneural.is_model(document):
        document = rtneural.weights_of(document)
    return {name: route for name, route, _ in leaves(document, _convert)}


def _joined(lines: list[Any], as_lines: bool) -> Any:
    """Return JSON Lines as one document. What comes on several lines is stacked, as the steps of a sequence."""
    if not all(isinstance(line, dict) for line in lines):
        shapes = {leaf.array.shape if isinstance(leaf, Leaf) else None for leaf in map(_convert, lines)}
        if len(shapes) == 1 and None not in shapes and (as_lines or len(lines) > _MOST_OUTPUTS):
            return lines
        return tuple(lines)
    columns: dict[str, list[Any]] = {}
    for line in lines:
        if isinstance(line.get("name"), str) and {"data", "values"} & line.keys():
            data = line.get("data", line.get("values"))
            record = {key: line[key] for key in _OF_A_RECORD if key in line and key != "values"} | {"data": data}
            line = _unique(
                [(line["name"], record if {"shape", "dims"} & line.keys() else data), *_beside(line).items()]
            )
        for name, value in line.items():
            columns.setdefault(name, []).append(value)
    joined = {}
    for name, values in columns.items():
        if len(values) == 1:
            joined[name] = values[0]
        elif not _is_counter(name, values) and not all(map(_is_word, values)):
            joined[name] = values
    return joined


def _is_counter(name: str, values: list[Any]) -> bool:
    counts = any(values == [str(first + at) for at in range(len(values))] for first in (0, 1))
    return counts and bool(_COUNTER.fullmatch(name))


def _is_word(value: Any) -> bool:
    return type(value) is str and not _NUMBER.fullmatch(value) and not value.startswith("[")


def _beside(record: dict[str, Any]) -> dict[str, Any]:
    """The lists and objects that a record of one array holds beside that array and its description."""
    return {
        name: value for name, value in record.items() if name not in _OF_A_RECORD and isinstance(value, list | dict)
    }


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in pairs:
        if name in found:
            raise InputError(f"the name {name!r} is used twice in one object")
        found[name] = value
    return found


def _convert(node: Any) -> Any:
    if not isinstance(node, dict):
        return _numbers(node) if isinstance(node, list) else gathered(node)
    if "polygraphy_class" in node:
        return _from_polygraphy(node)
    shape = node.get("shape", node.get("dims"))
    if isinstance(shape, list) and isinstance(node.get("data"), list):  # as JavaScript runtimes and Triton write it
        leaf = _numbers(node["data"], dtype_named(str(node.get("dtype", node.get("type", "")))))
        sizes = [int(size) for size in shape]
        if not isinstance(leaf, Leaf) or leaf.array.size != np.prod(sizes):
            raise InputError(f"the data of an array do not fill its shape {sizes}")
        return {"data": leaf.reshaped(sizes)} | others if (others := _beside(node)) else leaf.reshaped(sizes)
    if len(node) > 1 and list(node) == positions(len(node)) and all(isinstance(n, Numeral) for n in node.values()):
        return _numbers(list(node.values()))  # JSON.stringify writes a typed array so
    return {name: value for name, value in node.items() if not _is_open_shape(name, value)}


def _is_open_shape(name: str, value: Any) -> bool:
    """Return whether this is a shape with an open size, such as Keras's [null, 8]."""
    return isinstance(value, list) and None in value and bool(re.search("shape|dims|size", name, re.IGNORECASE))


def _numbers(items: list[Any], dtype: np.dtype[Any] | None = None) -> Any:
    nulls: list[None] = []
    leaf = gathered(_as_numerals(items, 0, nulls), dtype)
    if isinstance(leaf, Leaf):
        return leaf._replace(has_nulls=bool(nulls))
    return leaf if isinstance(leaf, Unread) else items


def _as_numerals(items: list[Any], depth: int, nulls: list[None]) -> list[Any]:
    """Return a JSON value with its quoted numbers and nulls as numerals.

    Strict JSON has no NaN or infinity, so writers quote those or put null, and some quote every number.
    """
    limits.check_nesting(depth)
    has_nulls = None in items and all(item is None or isinstance(item, Numeral) for item in items)
    if has_nulls:
        nulls.append(None)
    if items and all(type(item) is bool for item in items):
        return [Numeral(item) for item in items]
    converted = []
    for item in items:
        if type(item) is list:
            item = _as_numerals(item, depth + 1, nulls)
        elif type(item) is str and _NUMBER.fullmatch(item):
            item = Numeral(item)
        elif item is None and has_nulls:
            item = Numeral("nan")
        converted.append(item)
    return converted


def _from_polygraphy(node: dict[str, Any]) -> Any:
    match node["polygraphy_class"]:
        case "RunResults":
            runners = _unique([(name, runs[0] if len(runs) == 1 else runs) for name, runs in node["lst"]])
            return _convert(next(iter(runners.values()))) if len(runners) == 1 else runners
        case "IterationResult":
            return node["outputs"]
        case "LazyArray" | "LazyNumpyArray":
            return _convert(node["values"])
        case "ndarray":
            data = base64.b64decode(node["array"], validate=True)
            array = read_array(io.BytesIO(data), len(data))
            return Leaf(array) if is_numeric(array.dtype) else Unread(f"is of type {array.dtype}")
        case "Tensor":
            from conformance.files.formats.checkpoints import read

            data = base64.b64decode(node["tensor"], validate=True)
            return Leaf(read(OpenFile.of(data)).arrays[""])
    raise InputError(f"it holds a Polygraphy {node['polygraphy_class']}; expected saved inputs or outputs")
