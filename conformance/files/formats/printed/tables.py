"""Rows of numbers: CSV with any usual separator, and the output of np.savetxt or printf."""

import csv
import re
from math import prod

from conformance.errors import InputError
from conformance.files import limits
from conformance.files.formats.printed.numerals import NUMBER, leaf_from, refuse_shortened
from conformance.files.formats.printed.surroundings import is_remark
from conformance.files.trees import Leaf

_NUMBER = re.compile(NUMBER)
_STARTS_WITH_NUMBER = re.compile(r"""[\s"',;|]*[+-]?\.?[0-9]""")
_SPREADSHEET_ERROR = r"#(?:[A-Z/0]+[!?]|N/A|#+[,;\t])"
_COMMENT = re.compile(rf"\s*(?:(?!{_SPREADSHEET_ERROR})#|```)")
_TOTALS = re.compile(r"""(?i)[\s"',;|]*(?:(?:grand )?totals?|sum|mean|average)\b""")
_NO_VALUE = r"(?i:na|n/a|null|none|-?nan\(\w*\))"
_DAMAGED_ROW = re.compile(rf"\s*(?:\S{{1,40}}[,;\t|] ?{NUMBER}|{_NO_VALUE})\s*")
_NAMED_NUMBERS = re.compile(rf"\s*+[\w./]++ ?[=:][\s\[({{]*+{NUMBER}(?:[\s,;]++{NUMBER})++[\s\])}},;]*+")
_FEWEST_BELOW_A_SHAPE = 4  # with fewer, the first row may be data that count the rest by chance
_COUNTER_TITLES = ("", "index", "idx", "row", "step", "t", "time", "timestep", "unnamed: 0")
TableLine = tuple[int, list[str]]  # a line number and its cells


def read_table(text: str) -> Leaf:
    """Return the array of a table.

    One row or one column is a vector; anything else is a matrix.
    """
    lines = _without_footer(["" if _COMMENT.match(line) else line for line in text.split("\n")])
    refuse_shortened("\n".join(lines))
    separator = _separator([line for line in lines if _STARTS_WITH_NUMBER.match(line)][-50:])
    rows = _with_decimal_points(_split(lines, separator), separator)
    header: list[str] = []
    start = 0
    while start < len(rows) and _is_heading(rows[start][1]):
        title = lines[rows[start][0] - 1].strip()
        if _NAMED_NUMBERS.fullmatch(title):
            raise InputError(f"line {rows[start][0]}: {title[:40]!r} is a second array; put each in named brackets")
        header, start = rows[start][1], start + 1
    rows = rows[start:]
    if not rows:
        raise InputError("it holds no numbers")
    shape = _stated_shape(rows)
    if shape:
        rows = rows[1:]
    if len(rows) > 1 and _is_column_numbering(rows[0][1], rows[1:]):
        header, rows = rows[0][1], rows[1:]
    rows = _without_margins(rows, header)
    first_line, width = rows[0][0], len(rows[0][1])
    for line, cells in rows:
        for column, cell in enumerate(cells, 1):
            if not _NUMBER.fullmatch(cell):
                found = repr(cell[:40]) if cell else "an empty cell"
                raise InputError(f"line {line}, column {column}: expected a number, found {found}")
        if len(cells) != width:
            raise InputError(f"line {line} has {len(cells)} numbers, but line {first_line} has {width}")
    if separator == "," and width == 2:
        _refuse_split_decimals(rows)
    numerals = [cell for _, cells in rows for cell in cells]
    if len(shape) < 2:
        shape = (len(numerals),) if 1 in (len(rows), width) else (len(rows), width)
    return leaf_from(numerals, shape)


def _without_footer(lines: list[str]) -> list[str]:
    """Drop remarks and a spreadsheet's totals. A word in a cell of the last row stays, and is refused."""
    end = len(lines)
    while end and (_is_footer(lines[end - 1]) or not lines[end - 1].strip(" \t,;|")):
        end -= 1
    return lines[:end]


def _is_footer(line: str) -> bool:
    return bool(_TOTALS.match(line)) or (is_remark(line) and not _DAMAGED_ROW.fullmatch(line))


def _stated_shape(rows: list[TableLine]) -> tuple[int, ...]:
    """A first row of whole numbers whose product is the count of the fractions below it."""
    first = rows[0][1]
    if len(first) > limits.DIMENSIONS or not all(re.fullmatch("[0-9]{1,9}", cell) for cell in first):
        return ()
    shape = tuple(map(int, first))
    below = [cell for _, cells in rows[1:] for cell in cells]
    if len(below) > _FEWEST_BELOW_A_SHAPE and prod(shape) == len(below) and not any(map(str.isdigit, below)):
        return shape
    return ()


def _separator(samples: list[str]) -> str:
    sample = "\n".join(line.strip(" ") for line in samples)
    for separator in ";\t|":
        if separator in sample and not (separator == "\t" and re.search(r",\s*\t", sample)):
            return separator
    spaced = re.search(r"[0-9] +[+-]?[0-9]", sample)  # "0,5 0,25" has decimal commas
    return "," if "," in sample and not spaced else " "


def _split(lines: list[str], separator: str) -> list[TableLine]:
    rows, count = [], 0
    for number, line in enumerate(lines, 1):
        limits.check_printed(count + (line.count(separator) if separator != " " else 0))
        try:
            if separator == " ":
                cells = line.split(maxsplit=limits.PRINTED_NUMBERS)
            else:
                cells = next(csv.reader([line], delimiter=separator), [])
        except csv.Error as error:
            raise InputError(f"line {number}: {error}") from error
        cells = [cell.strip().strip("\"'").strip() for cell in cells]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            rows.append((number, cells))
            count += len(cells)
            limits.check_printed(count)
    return rows


def _with_decimal_points(rows: list[TableLine], separator: str) -> list[TableLine]:
    def numbers(mark: str) -> list[tuple[int, str]]:
        marked = ((line, cell) for line, cells in rows for cell in cells if mark in cell)
        return [(line, cell) for line, cell in marked if _NUMBER.fullmatch(cell.replace(mark, "."))]

    commas = numbers(",")
    if not commas:
        return rows
    line, cell = commas[0]
    if numbers(".") or all(re.fullmatch(r"[+-]?[1-9][0-9]{0,2},[0-9]{3}", cell) for _, cell in commas):
        raise InputError(
            f"line {line}: the comma in {cell!r} could mark decimals or thousands; write plain numbers with decimal "
            f"points, separated by {separator!r}"
        )
    return [(line, [cell.replace(",", ".") for cell in cells]) for line, cells in rows]


def _is_heading(cells: list[str]) -> bool:
    """A title or column names. A row with a fraction in it is data, however its other cells look."""
    first = next(cell for cell in cells if cell)
    if first.startswith("#") or re.fullmatch(_NO_VALUE, first):  # a spreadsheet's error value, or a missing one
        return False
    if re.match(r"[+-]?\.?\d[\d.\uff0eeE+-]*.?$", first) and not re.fullmatch(r"\d{4}-\d\d-\d\d", first):
        return False
    return not any(_NUMBER.fullmatch(cell) and not cell.isdigit() for cell in cells)


def _is_column_numbering(cells: list[str], below: list[TableLine]) -> bool:
    """Return whether a row only numbers the columns.

    pandas heads unnamed columns 0, 1, 2, after an empty cell if it writes its index.
    """
    numbers = cells[1:] if not cells[0] else cells
    if numbers != [str(index) for index in range(len(numbers))]:
        return False
    fractions = not any(cell.lstrip("+-").isdigit() for _, row in below for cell in row)
    return (not cells[0] and bool(below[0][1][0])) or (len(numbers) > 1 and fractions)


def _without_margins(rows: list[TableLine], header: list[str]) -> list[TableLine]:
    """Drop empty columns on the left, and a column that only counts the rows."""
    margin = min(next(index for index, cell in enumerate(cells) if cell) for _, cells in rows)
    rows, header = [(line, cells[margin:]) for line, cells in rows], header[margin:]
    if len(header) == len(rows[0][1]) > 1 and header[0].lower() in _COUNTER_TITLES:
        column = [cells[0] for _, cells in rows]
        if any(column == [str(index + first) for index in range(len(rows))] for first in (0, 1)):
            return [(line, cells[1:]) for line, cells in rows]
    return rows


def _refuse_split_decimals(rows: list[TableLine]) -> None:
    pairs = [(line, ",".join(cells)) for line, cells in rows]
    if all(re.fullmatch(r"[+-]?[0-9]+,[0-9]+(?:[eE][+-]?[0-9]+)?", pair) for _, pair in pairs):
        for line, pair in pairs:
            if re.search(r"^-0,|,0[0-9]|^0,[0-9]{2}|,[0-9]{4}|[eE]", pair):
                raise InputError(f"line {line}: {pair!r} is two numbers, or one with a decimal comma; use points")
