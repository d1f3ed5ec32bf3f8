"""Which of a file's first rows names the columns."""

import re
from collections import Counter

import numpy as np

from imle.data.columns import NULLS, form_of
from imle.errors import UserError

Rows = dict[int, list[str]]  # the cells of each row that is not empty, by its last line


def is_comment(row: list[str]) -> bool:
    return row[0].startswith("#") and row[0] != "#"


def find_header(rows: Rows, width: int, is_promised: bool) -> int:
    """The line of the first row, right above the values, that names every column; or 0. Titles stand above it."""
    cells = {line: row + [""] * width for line, row in rows.items() if not is_comment(row)}
    body = [*cells.values()][len(cells) // 3 :][-20:]
    used = [index for index in range(width) if any(row[index] for row in body)]
    usual = {index: Counter(form_of(row[index]) for row in body if row[index]).most_common(1)[0][0] for index in used}
    typed = [index for index in used if usual[index] is not None]
    # For each full row, the columns in which it has a value like the others. An index column needs no name.
    full = (line for line, row in cells.items() if all(row[index] for index in used[1:] or used))
    values = {line: [index for index in typed if form_of(cells[line][index]) == usual[index]] for line in full}
    if not any(values.values()):
        return next(iter(values or rows))
    start = max(values, key=lambda line: len(values[line]))
    if above := [line for line in values if line < start and not values[line]]:
        return _first_of_block(above, cells, width)
    first = next(line for line in values if values[line])
    for line in reversed([line for line in rows if line < first]):  # a comment, or names with a gap among them
        if line not in cells or (sum(map(bool, rows[line])) > 1 and all(form_of(cell) is None for cell in rows[line])):
            return line
    has_names = values[first] != typed
    is_odd = _are_labels([[row[index] for index in values[first]] for line, row in cells.items() if line >= first])
    if has_names != is_odd and not is_promised:
        raise UserError(f"line {first} may hold the columns' names or values: set data.header to true or false")
    return first if has_names or is_promised else 0


def _first_of_block(lines: list[int], cells: Rows, width: int) -> int:
    """Of those with no gap down to the last. The others are then rows of missing values, or of units."""
    first, *others = (line for index, line in enumerate(lines, 1) if lines[-1] - line == len(lines) - index)
    nulls = {mark.lower() for mark in NULLS}
    rivals = [line for line in others if cells[line][0].replace(".", "").strip("-?").lower() not in nulls]
    if rivals and width == 1:  # where a title looks like a name
        names = f"{cells[first][0]!r} or {cells[rivals[-1]][0]!r}"
        raise UserError(f"the column's name may be {names}: set data.header to its line, {first} or {rivals[-1]}")
    return first


def _are_labels(rows: list[list[str]]) -> bool:
    """Whether the first row counts up, as years do, or is unlike all the others."""
    plain = [row for row in rows if all(re.fullmatch(r"-?\d+([.,]\d+)?", cell) for cell in row)]
    if len(plain) < 2 or plain[0] is not rows[0]:
        return False
    numbers = np.array([[float(cell.replace(",", ".")) for cell in row] for row in plain])
    first, others, steps = numbers[0], numbers[1:], np.diff(numbers[0])
    if len(others) > 2 and (np.abs(first - others.mean(0)) > 3 * np.ptp(others, axis=0)).all():
        return True
    if len(first) < 2 or not all(map(str.isdecimal, rows[0])) or steps.min() <= 0:
        return False
    is_regular = np.ptp(steps) == 0 and (len(steps) > 1 or steps[0] == 1)
    return bool(is_regular or 1900 <= first[0] < first[-1] <= 2100 or (others % 1).any(1).all())
