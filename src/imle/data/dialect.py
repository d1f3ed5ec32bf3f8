"""Where the table is in a text file as people save it, and what parts its cells. The file's head shows both."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from imle.data.columns import form_of, name_key
from imle.data.header import Rows, find_header, is_comment
from imle.data.schema import Dialect
from imle.errors import UserError

ONE_COLUMN = "\x01"  # as a separator, it splits nothing
_SEPARATORS = f"\t;|, {ONE_COLUMN}"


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
    tables = {mark: rows for mark in dialect.separator or _SEPARATORS if (rows := _rows(lines, mark, dialect.quotes))}
    if not tables:
        raise UserError("it holds no rows")
    named = (
        (mark, _named(rows, mark, wanted))
        for mark, rows in tables.items()
        if dialect.header is None or dialect.header is True
    )
    separator, header = next((pair for pair in named if pair[1]), (dialect.separator, 0))
    separator = separator or next((mark for mark in tables if _separates(mark, tables[mark])), [*tables][-1])
    rows, width = tables[separator], _width(tables[separator])
    if not header and dialect.header is not False:
        header = min(rows) if type(dialect.header) is int else find_header(rows, width, bool(dialect.header))
    above = header or next((line - 1 for line, row in rows.items() if len(row) >= width and not is_comment(row)), 0)
    names = _names(rows[header], width) if header else [f"x{index}" for index in range(width)]
    records = len(list(_reader(lines[:above], separator, dialect.quotes)))
    dialect = replace(dialect, separator=separator, header=bool(header))
    is_spaced = separator == " " or any(f"{separator} " in re.sub('"[^"]*"', "x", line) for line in lines)
    return Layout(dialect, names, above, records, [row for line, row in rows.items() if line > above], is_spaced)


def _reader(lines: list[str], separator: str, quotes: bool | None) -> Any:
    lines = [line.strip() for line in lines] if separator == " " else lines
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, quotechar=None if quotes is False else '"')


def _rows(lines: list[str], separator: str, quotes: bool | None) -> Rows:
    reader = _reader(lines, separator, quotes)
    try:
        numbered = ((reader.line_num, [cell.strip() for cell in row]) for row in reader)
        return {line: row for line, row in numbered if any(row)}
    except csv.Error:  # a cell of this size means that the separator is another
        return {}


def _width(rows: Rows) -> int:
    """The usual one. The first rows count less, since they may be titles."""
    widths = list(map(len, rows.values()))
    return Counter(widths[len(rows) // 3 :] * 2 + widths).most_common(1)[0][0]


def _names(row: list[str], width: int) -> list[str]:
    """Without the # that NumPy writes in front, where the names may also be parted otherwise than the numbers."""
    if not re.match(r"#\s*\w", row[0]) and not (row[0] == "#" and len(row) != width):
        return row
    names = [row[0].lstrip("# "), *row[1:]]
    return names if len(names) == width and names[0] else re.split(r"[\s,;|]+", " ".join(names).strip())


def _named(rows: Rows, separator: str, wanted: Sequence[str]) -> int:
    """The line of the fullest row that has all these names, or 0."""
    width, keys = _width(rows), set(map(name_key, wanted))
    if not keys or (width == 1 and separator != ONE_COLUMN):
        return 0
    names = {line: _names(rows[line], width) for line in [*rows][:50]}
    found = (line for line in names if len(names[line]) >= width and keys <= set(map(name_key, names[line])))
    return max(found, key=lambda line: sum(map(bool, names[line])), default=0)


def _separates(separator: str, rows: Rows) -> bool:
    """It does not if it is a part of each value, as in 1,5 or 1 500."""
    if (width := _width(rows)) == 1:
        return separator == ONE_COLUMN
    whole = [row for row in rows.values() if len(row) == width and any(form_of(cell) is not None for cell in row)]
    if not whole or any(form_of(separator.join(row)) is None for row in whole):
        return separator != " " or bool(whole)
    if any(len(row) == 1 and not is_comment(row) for row in rows.values()):
        return False
    if separator == " " and not any(re.match(r"0\d", cell) for row in whole for cell in row[1:]):
        raise UserError(f"{' '.join(whole[0])!r} may be one value or {width}: set data.separator to tab or space")
    return separator != " "
