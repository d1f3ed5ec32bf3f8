"""Text columns as categories. Letter case and surrounding spaces do not tell them apart."""

from collections.abc import Mapping, Sequence
from unicodedata import normalize

import numpy as np

from imle.data.numbers import is_missing, looks_numeric
from imle.errors import UserError

Columns = dict[str, np.ndarray]  # floats, or words with "" for a missing one

_MOST_CATEGORIES = 200
_MISSING = {"na", "n/a", "#n/a", "nan", "null"}  # "none" and "-" may well be categories


def is_text(values: np.ndarray) -> bool:
    return values.dtype == object


def holds_words(cells: Sequence[str]) -> bool:
    """A column of mostly numbers is numeric, so that a damaged cell is reported rather than made a category."""
    filled = [cell for cell in cells[:: max(1, len(cells) // 500)] if not is_missing(cell)]
    return 2 * sum(map(looks_numeric, filled)) < len(filled)


def as_words(cells: Sequence[str]) -> np.ndarray:
    tidy = {
        cell: "" if cell.strip().lower() in _MISSING else " ".join(normalize("NFKC", cell).split())
        for cell in set(cells)
    }
    return np.array([tidy[cell] for cell in cells], dtype=object)


def categories(values: np.ndarray, name: str) -> tuple[str, ...]:
    """In alphabetical order, each as it is first spelt. None for a column of numbers."""
    if not is_text(values):
        return ()
    spellings = {word.casefold(): word for word in reversed(dict.fromkeys(values))}
    if len(spellings) > min(_MOST_CATEGORIES, max(2, len(values) // 2)):
        raise UserError(
            f"column {name} holds text with {len(spellings):,} different values in {len(values):,} rows, such as "
            f"{values[0][:40]!r}: too many for categories. data.columns=[…] chooses columns"
        )
    if len(spellings) == 1:
        raise UserError(
            f"column {name} is constant: it is {values[0][:40]!r} in every row. data.columns=[…] chooses columns"
        )
    return tuple(spellings[key] for key in sorted(spellings))


def category_codes(values: np.ndarray, levels: Sequence[str], name: str) -> np.ndarray:
    codes = {level.casefold(): float(code) for code, level in enumerate(levels)}
    words = values if is_text(values) else [f"{value:g}" for value in values]
    try:
        return np.array([codes[word.casefold()] for word in words])
    except KeyError as error:
        raise UserError(f"column {name} has {error}, and the model knows only {', '.join(levels[:20])}") from error


def as_indicators(columns: Columns, levels: Mapping[str, Sequence[str]]) -> np.ndarray:
    """Numbers as they are, and a 0 or 1 for each category but a column's first."""
    parts = []
    for name, values in columns.items():
        if is_text(values) and not levels[name]:
            raise UserError(f"column {name} holds text, where the model had numbers")
        is_category = bool(levels[name])
        parts.append(
            category_codes(values, levels[name], name)[:, None] == np.arange(1, len(levels[name]))
            if is_category
            else values
        )
    return np.column_stack(parts).astype(float)
