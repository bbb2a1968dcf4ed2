"""Printed numbers as arrays, with how exactly the digits pin each one down."""

import json
import re
from itertools import compress
from typing import Any

import numpy as np

from conformance.errors import InputError
from conformance.files import limits
from conformance.files.sources import is_floating
from conformance.files.trees import Leaf, Unread
from conformance.reference.layer import Array

_HEX = r"0[xX][0-9a-fA-F]{1,20}(?:\.[0-9a-fA-F]{0,40})?[pP][+-]?[0-9]{1,4}"
NUMBER = rf"[+-]?(?:{_HEX}|(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]{{1,4}})?|(?i:nan|inf(?:inity)?))"
TRUTH = "(?:[tT]rue|[fF]alse)"
_TRUTHS = {"true": True, "True": True, "false": False, "False": False}
_FLOAT32_HEX_DIGITS = 6
_INTEGER = re.compile(r"[+-]?[0-9]{1,18}")
_WHOLE = re.compile(r"[+-]?[0-9]+(?:\.0?)?")
_ELLIPSIS = re.compile("(?<![A-Za-z.])\\.\\.\\.|[\u2026\u22ee\u22ef]")


class Numeral(str):
    """A number, still as it was printed."""

    __slots__ = ()


def plain_numbers(array: Array) -> Any:
    """Return nested lists, as JSON takes them."""
    return array.astype(np.float64 if is_floating(array.dtype) else np.int64).tolist()


def refuse_shortened(text: str) -> None:
    if found := _ELLIPSIS.search(text):
        raise InputError(
            f'the printout is shortened with "..." on line {text.count(chr(10), 0, found.start()) + 1}, so numbers are '
            "missing; print it again after np.set_printoptions(threshold=sys.maxsize) or "
            'torch.set_printoptions(profile="full"), or save it with np.save'
        )


def leaf_from(numerals: list[str], shape: tuple[int, ...], dtype: np.dtype[Any] | None = None) -> Leaf:
    limits.check_printed(len(numerals))
    limits.check_dimensions(len(shape))
    if not _TRUTHS.keys().isdisjoint(numerals):
        if not all(numeral in _TRUTHS for numeral in numerals):
            raise InputError("an array has true or false among its numbers")
        return Leaf(np.array([_TRUTHS[numeral] for numeral in numerals]).reshape(shape))
    floating = dtype is not None and is_floating(dtype)
    if not floating and all(map(_INTEGER.fullmatch, numerals)):
        return Leaf(np.array([int(numeral) for numeral in numerals], np.int64).reshape(shape))
    is_hex = np.array(["x" in numeral or "X" in numeral for numeral in numerals], bool)
    values, resolution = np.zeros((2, len(numerals)))
    for chosen, read, resolve in ((is_hex, _from_hex, _hex_resolution), (~is_hex, float, _resolution)):
        if alike := list(compress(numerals, chosen)):
            values[chosen], resolution[chosen] = list(map(read, alike)), resolve(alike)
    values, resolution = values.reshape(shape), np.where(np.isfinite(values), resolution, 0.0).reshape(shape)
    if not floating:
        return Leaf(values, resolution)
    with np.errstate(over="ignore", invalid="ignore"):
        typed = values.astype(dtype)
        moved = np.nan_to_num(np.abs(typed.astype(np.float64) - values), posinf=0.0)
    return Leaf(typed, np.asarray(resolution + moved))


def _from_hex(numeral: str) -> float:
    try:
        return float.fromhex(numeral)
    except OverflowError as error:
        raise InputError(f"the number {numeral} is too large") from error


def _hex_resolution(numerals: list[str]) -> Array:
    """Hexadecimal floats are exact, unless all have the same few digits, as %.3a prints them."""
    parts = [numeral.lower().partition("p") for numeral in numerals]
    fractions = [mantissa.partition(".")[2] for mantissa, _, _ in parts]
    digits = len(fractions[0])
    if not 0 < digits < _FLOAT32_HEX_DIGITS or any(len(fraction) != digits for fraction in fractions):
        return np.zeros(len(numerals))
    powers = np.clip([int(exponent) - 4 * digits - 1 for _, _, exponent in parts], -1074, 1023)
    return np.where([_from_hex(numeral) == 0 for numeral in numerals], 0.0, 2.0**powers)


def _resolution(numerals: list[str]) -> Array:
    """Half a unit of the last digit that each number would show, had its trailing zeros been kept.

    The printer kept either a number of decimals or a number of significant digits, and the longest numbers of the array
    show how many. Which it was cannot always be told, so each number gets the looser of the two readings.
    """
    if all(_WHOLE.fullmatch(numeral) or numeral[-1].isalpha() for numeral in numerals):
        return np.zeros(len(numerals))  # "0.", "1.0": how NumPy, torch and JSON print exact whole numbers
    last, digits = np.array([_digits(numeral) for numeral in numerals]).T
    by_decimals = np.nanmin(last)
    by_significance = np.where(digits > 0, last + digits - digits.max(), by_decimals)
    return np.asarray(0.5 * 10.0 ** np.clip(np.maximum(by_decimals, by_significance), -320, 300))


def _digits(numeral: str) -> tuple[float, int]:
    """The power of ten of the last digit, and the number of significant digits."""
    mantissa, _, exponent = numeral.lower().lstrip("+-").partition("e")
    if mantissa[0] in "ni":
        return np.nan, 0
    whole, _, fraction = mantissa.partition(".")
    power = float(exponent or 0)
    return max(-1e4, min(1e4, power)) - len(fraction), len((whole + fraction).lstrip("0"))


def gathered(node: Any, dtype: np.dtype[Any] | None = None) -> Any:
    """A numeral or an even nest of lists of them as a Leaf. A list of separate arrays is returned as it is."""
    shape: list[int] = []
    level = [node]
    while level and all(type(item) is list for item in level):
        limits.check_nesting(len(shape))
        lengths = sorted({len(item) for item in level})
        if len(lengths) > 1:
            ranks = {_rank(item) for item in node}
            # Matrices and a bias; or matrices that are each even, as a Keras GRU's three arrays are.
            if len(ranks) > 1 or not _rank(node) or (min(ranks) > 1 and len(node) > 1):
                return node
            raise InputError(
                f"an array is ragged: along axis {len(shape)} some parts have {lengths[0]} entries and others "
                f"{lengths[-1]}; if they are separate arrays, give each a name"
            )
        shape.append(lengths[0])
        level = [child for item in level for child in item]
    numeric = [isinstance(item, Numeral) for item in level]
    if all(numeric):
        return leaf_from(level, tuple(shape), dtype) if level else Unread("is empty")
    if any(numeric) and not (len(shape) > 1 and all(_rank(item) for item in node)):
        odd = level[numeric.index(False)]
        if odd is None or isinstance(odd, list | str | bool):
            found = "a list" if isinstance(odd, list) else json.dumps(odd)[:40]
            raise InputError(f"an array has {found} among its numbers")
    return node


def _rank(node: Any) -> int:
    """How many lists deep the first number lies; 0 if the first item is not a number."""
    depth = 0
    while type(node) is list and node:
        node, depth = node[0], depth + 1
    return depth if isinstance(node, Numeral) else 0
