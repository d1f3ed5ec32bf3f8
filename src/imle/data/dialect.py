"""Where the table is in a text file as people save it, and what parts its cells. The file's head shows both."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from imle.data.columns import NULLS, is_value, name_key
from imle.data.schema import Dialect
from imle.errors import UserError

ONE_COLUMN = "\x01"  # as a separator, it splits nothing
Rows = list[tuple[int, list[str]]]  # the last line and the cells of each row that is not empty


class Layout(NamedTuple):
    dialect: Dialect
    names: list[str]
    lines_above: int  # of the values
    rows_above: int  # fewer, if a name takes two lines
    rows: list[list[str]]  # the first ones
    is_spaced: bool  # whether spaces follow the separator


def find_layout(lines: list[str], dialect: Dialect, wanted: Sequence[str]) -> Layout:
    """The names that are `wanted` settle much that would be in doubt."""
    if lines and (declared := re.fullmatch(r'"?sep=(.)"?\n', lines[0])):  # Excel's own hint
        dialect, lines = replace(dialect, separator=dialect.separator or declared[1]), ["", *lines[1:]]
    if type(dialect.header) is int:
        lines = [""] * (dialect.header - 1) + lines[dialect.header - 1 :]
    tables = {mark: _rows(lines, mark, dialect.quotes) for mark in dialect.separator or f"\t;|, {ONE_COLUMN}"}
    if not any(tables.values()):
        raise UserError("it holds no rows")
    tables = {mark: rows for mark, rows in tables.items() if rows}
    named = ((mark, _named(rows, mark, wanted)) for mark, rows in tables.items() if dialect.header is None)
    separator, header = next((pair for pair in named if pair[1]), (dialect.separator, None))
    separator = separator or next((mark for mark, rows in tables.items() if _separates(mark, rows)), [*tables][-1])
    rows, width = tables[separator], _width(tables[separator])
    if dialect.header is not False:
        header = header or (rows[0] if type(dialect.header) is int else _header(rows, bool(dialect.header)))
    above = (
        header[0] if header else next((line - 1 for line, row in rows if len(row) >= width and row[0][:1] != "#"), 0)
    )
    names = _names(header[1], width) if header else [f"x{index}" for index in range(width)]
    records = len(list(_reader(lines[:above], separator, dialect.quotes)))
    dialect = replace(dialect, separator=separator, header=bool(header))
    is_spaced = separator == " " or any(f"{separator} " in re.sub('"[^"]*"', "x", line) for line in lines)
    return Layout(dialect, names, above, records, [row for line, row in rows if line > above], is_spaced)


def _reader(lines: list[str], separator: str, quotes: bool | None) -> Any:
    lines = [line.strip() for line in lines] if separator == " " else lines
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, quotechar=None if quotes is False else '"')


def _rows(lines: list[str], separator: str, quotes: bool | None) -> Rows:
    reader = _reader(lines, separator, quotes)
    try:
        return [(reader.line_num, [cell.strip() for cell in row]) for row in reader if "".join(row).strip()]
    except csv.Error:  # a cell of this size means that the separator is another
        return []


def _width(rows: Rows) -> int:
    """The usual one. The first rows count less, since they may be titles."""
    return Counter(len(row) for _, row in rows[len(rows) // 3 :] * 2 + rows).most_common(1)[0][0]


def _names(row: list[str], width: int) -> list[str]:
    """Without the # that NumPy writes in front, where the names may also be parted otherwise than the numbers."""
    if not re.match(r"#\s*\w", row[0]) and not (row[0] == "#" and len(row) != width):
        return row
    names = [row[0].lstrip("# "), *row[1:]]
    return names if len(names) == width and names[0] else re.split(r"[\s,;|]+", " ".join(names).strip())


def _named(rows: Rows, separator: str, wanted: Sequence[str]) -> tuple[int, list[str]] | None:
    width, keys = _width(rows), set(map(name_key, wanted))
    if not keys or (width == 1 and separator != ONE_COLUMN):
        return None
    found = [
        row for row in rows[:50] if len(names := _names(row[1], width)) >= width and keys <= {*map(name_key, names)}
    ]
    return max(found, key=lambda row: sum(map(bool, row[1])), default=None)


def _separates(separator: str, rows: Rows) -> bool:
    """It does not if it is a part of each value, as in 1,5 or 1 500."""
    if (width := _width(rows)) == 1:
        return separator == ONE_COLUMN
    whole = [row for _, row in rows if len(row) == width and any(map(is_value, row))]
    if not whole or not all(is_value(separator.join(row)) for row in whole):
        return separator != " " or bool(whole)
    if any(len(row) == 1 and row[0][:1] != "#" for _, row in rows):
        return False
    if separator == " " and not any(re.match(r"0\d", cell) for row in whole for cell in row[1:]):
        raise UserError(f"{' '.join(whole[0])!r} may be one value or {width}: set data.separator to tab or space")
    return separator != " "


def _header(rows: Rows, is_promised: bool) -> tuple[int, list[str]] | None:
    """The first of the rows, right above the values, that name every column. What stands above it is a title."""
    width = _width(rows)
    cells = {line: row + [""] * width for line, row in rows if row[0][:1] != "#" or row[0] == "#"}
    body = list(cells.values())[len(cells) // 3 :][-20:]
    used = [index for index in range(width) if any(row[index] for row in body)]
    typed = [index for index in used if 2 * sum(is_value(row[index]) for row in body) >= len(body)]
    # Which of those hold values, in the rows that are full. A first column needs no name: it may be an index.
    full = {
        line: [i for i in typed if is_value(row[i])]
        for line, row in cells.items()
        if all(row[i] for i in used[1:] or used)
    }
    if not (start := min(full, key=lambda line: -len(full[line]), default=0)) or not typed:
        return next((row for row in rows if row[0] in full), rows[0])
    above = [line for line in full if line < start and not full[line]]
    above = [line for index, line in enumerate(above, 1) if above[-1] - line == len(above) - index]  # no gap between
    above[1:] = [
        line
        for line in above[1:]
        if cells[line][0].replace(".", "").strip("-?").lower() not in map(str.lower, [*NULLS, ""])
    ]
    if width == 1 and len(above) > 1:
        names, lines = " or ".join(repr(cells[line][0]) for line in above), " or ".join(map(str, above))
        raise UserError(f"the column's name may be {names}: set data.header to its line, {lines}")
    first = next(line for line in full if full[line])
    # Else a comment, or a row that leaves some column without a name.
    partial = [line for line, row in rows if line < first and (line not in cells or sum(map(bool, row)) > 1)]
    partial = [line for line in partial if line not in cells or not any(map(is_value, cells[line]))]
    if line := next(iter(above), 0) or max(partial, default=first * is_promised):
        return line, dict(rows)[line]
    is_mixed = full[first] != typed
    if is_mixed != _are_labels([[row[index] for index in full[first]] for line, row in cells.items() if line >= first]):
        raise UserError(f"line {first} may hold the columns' names or values: set data.header to true or false")
    return (first, dict(rows)[first]) if is_mixed else None


def _are_labels(rows: list[list[str]]) -> bool:
    """Whether the first row counts up, as years do, or is unlike all the others."""
    plain = (row for row in rows if all(re.fullmatch(r"-?\d+([.,]\d+)?", cell) for cell in row))
    numbers = np.array([[float(cell.replace(",", ".")) for cell in row] for row in plain])
    if len(numbers) < 2 or not all(re.fullmatch(r"[\d.,]+", cell) for cell in rows[0]):
        return False
    first, others, steps = numbers[0], numbers[1:], np.diff(numbers[0])
    is_far = len(others) > 2 and (np.abs(first - others.mean(0)) > 3 * np.ptp(others, axis=0)).all()
    is_whole = all(map(str.isdecimal, rows[0])) and len(first) > 1 and (steps > 0).all()
    return bool(is_far or (is_whole and ((steps == steps[0]).all() or (others % 1).any(1).all())))
