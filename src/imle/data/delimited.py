"""Finding the table in a text file as a spreadsheet saved it: its separator, its header and its rows."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from imle.data.numbers import is_missing, looks_numeric
from imle.errors import UserError

_SEPARATORS = "\t;|, "
_SAMPLE_ROWS = 300
# A damaged value: 1.2x, about 28, #DIV/0!, inf, or a sign such as $ from a row of units.
_DAMAGED = re.compile(r"\W?\d[\d.,]*\S{0,2}|.*\s\d[\d.,]*|#[A-Z].*|[+-]?(?i:inf(inity)?)|\W+")
_TOTAL = re.compile(r"(grand |sub)?(totals?|sum|summe|gesamt|mean|average)\b:?", re.IGNORECASE)


@dataclass(frozen=True)
class Cells:
    names: list[str]
    rows: list[list[str]]
    lines: list[int]  # of each row in the file
    separator: str
    inner_blank_lines: int


def split_cells(text: str, separator: str | None, header: bool | None) -> Cells:
    """Skips empty rows, and titles above the header. `separator` and `header` are found if None."""
    if declared := re.match(r'"?sep=(.)"?\r?\n', text):  # Excel's own hint
        separator, text = separator or declared[1], "\n" + text[declared.end() :]
    separator = separator or _find_separator(text)
    numbered = list(_records(text, separator))
    if not numbered:
        raise UserError("it holds no rows")
    lines, rows = [line for line, _ in numbered], [row for _, row in numbered]
    start = _first_data_row(lines[:_SAMPLE_ROWS], rows[:_SAMPLE_ROWS], header)
    if start == len(numbered):
        raise UserError("it holds a header but no rows")
    lines, rows, above = lines[start:], rows[start:], rows[:start]
    width = Counter(map(len, rows[:_SAMPLE_ROWS])).most_common(1)[0][0]
    names = [name.strip() for name in above[-1]] if above and header is not False else [f"x{i}" for i in range(width)]
    for line, row in zip(lines, rows, strict=True):
        if len(row) != len(names):
            if any(cell.strip() for cell in row[len(names) :]):
                raise UserError(f"line {line} has {len(row)} cells, but the header has {len(names)}")
            row[:] = (row + [""] * len(names))[: len(names)]
    if label := next((cell for cell in rows[-1] if _TOTAL.fullmatch(cell.strip())), None):
        raise UserError(f"line {lines[-1]} is marked {label!r}, so it is not an observation: delete it")
    return Cells(names, rows, lines, separator, lines[-1] - lines[0] + 1 - len(lines))


def _records(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    has_quoted_gaps = '\n""' in text
    try:
        for row in reader:
            if separator == " " and row and not row[-1]:
                row.pop()
            is_empty = not "".join(row).strip()
            # A lone "" is how a missing value is written in a table of one column.
            if not is_empty or (row == [""] and has_quoted_gaps):
                yield reader.line_num, row
    except csv.Error as error:
        raise UserError(f"line {reader.line_num} cannot be read: {error}") from error


def _find_separator(text: str) -> str:
    """The first that splits most rows, and the line above them, alike. NUL, for a single column, splits nothing."""
    for separator in _SEPARATORS:
        rows = [row for _, row in islice(_records(text[: 2**20], separator), _SAMPLE_ROWS)]
        widths = Counter(map(len, rows))
        if not rows or (width := widths.most_common(1)[0][0]) == 1:
            continue
        first = next(index for index, row in enumerate(rows) if len(row) == width)
        is_one_number = all(looks_numeric(separator.join(row)) for row in rows[first:] if len(row) == width)
        # Under a header of one cell, "1,5" and "1 500" are numbers, not two columns.
        if not (is_one_number and (first > 0 or 1 in widths)):
            return separator
    return "\0"


def _first_data_row(lines: Sequence[int], rows: Sequence[list[str]], header: bool | None) -> int:
    width = Counter(map(len, rows)).most_common(1)[0][0]
    full = [row for row in rows if len(row) >= width]
    numeric = [
        i
        for i in range(width)
        if 2 * sum(looks_numeric(row[i]) for row in full) >= sum(bool(row[i].strip()) for row in full) > 0
    ]

    def cells(index: int) -> list[str]:
        return [cell for i, cell in enumerate(rows[index] + [""] * width) if i in numeric]

    def is_header(index: int) -> bool:
        if any(map(looks_numeric, cells(index))) or all(map(is_missing, cells(index))):
            return False
        # Right under another header, a damaged value or a second row of text must be reported, not taken for it.
        if index == 0 or lines[index - 1] + 1 < lines[index] or not all(map(str.strip, cells(index - 1))):
            return True
        is_doubtful = len(numeric) > 1 or _DAMAGED.fullmatch(cells(index)[0].strip())
        return not (is_doubtful and is_header(index - 1))

    clean = (
        i
        for i in range(len(rows))
        if any(map(looks_numeric, cells(i))) and all(looks_numeric(cell) or is_missing(cell) for cell in cells(i))
    )
    if (first := next(clean, None)) is None:
        raise UserError("it holds no column of numbers")
    # Without a row of names alone, a first row that mixes names and numbers is the header.
    start = next((index + 1 for index in reversed(range(first)) if is_header(index)), min(first, 1))
    numbered = [cell.strip() for cell in rows[0] if cell.strip()]
    if start == 0 and header is None and numbered == [str(number) for number in range(len(numbered))]:
        raise UserError("its first line may be data or numbered column names: set data.header to false or true")
    if header is False and start > 0 and len(rows[start - 1]) == width > 1:
        raise UserError("data.header is false, but a row of names stands above the numbers")
    return max(start, int(bool(header)))
