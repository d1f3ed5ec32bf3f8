"""Which kind of column some cells make, and their values."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd

from imle.data.dates import DATE, in_days, parse_dates
from imle.data.numbers import AMOUNT, parse_numbers
from imle.data.schema import Column, Dialect, Kind
from imle.errors import UserError

NULLS = ["", "NA", "N/A", "#N/A", "n/a", "NaN", "nan", "NULL", "null"]  # only hints: among numbers, any word is missing
_KINDS_OF_TYPES: dict[str, Kind] = {"M": "date", "b": "boolean", "O": "category"}


def tidy(cell: str) -> str:
    return " ".join(normalize("NFKC", cell).replace("−", "-").replace("’", "'").split())


def name_key(name: str) -> str:
    return (tidy(name).lstrip("# ") or name).casefold()


def form_of(cell: str) -> str | None:
    """What a number has beside it, which may be nothing; "date"; or None for any other text."""
    if found := AMOUNT.fullmatch(cell := "0" if cell == "nan" else tidy(cell)):  # as NumPy writes it
        return (found["before"] or found["after"] or "").strip()
    return "date" if DATE.fullmatch(cell) else None


def is_text(cells: pd.Series) -> bool:
    return isinstance(cells.dtype, pd.StringDtype)


def sample_cells(cells: pd.Series, dialect: Dialect) -> list[str]:
    """Different cells from all over a column of text, with any rare ones that have a mark or a leading 0."""
    spread = map(cells.array.__getitem__, range(0, len(cells), 1 + len(cells) // 200))  # a slice copies the column
    some = [cell for cell in dict.fromkeys(spread) if isinstance(cell, str)]
    if sum(map(str.isdecimal, some)) > 20:
        some += cells[cells.str.contains(r"^0\d|[.,]")][:100].tolist()
    elif len(some) <= 2 or any(map(str.isdecimal, some)):
        some += cells.dropna().unique()[:200].tolist()
    return [cell for cell in dict.fromkeys(map(tidy, some)) if cell and cell not in (dialect.missing_marks or ())]


def guess_column(name: str, cells: pd.Series, some: list[str], kind: Kind | None, is_typed: bool) -> Column:
    """By most of the different cells, so that a damaged one is reported. In a typed file, digits as text are codes."""
    if not is_text(cells):
        return Column(name, kind or _KINDS_OF_TYPES.get(cells.dtype.kind, "number"))
    amounts = [found for cell in some if (found := AMOUNT.fullmatch(cell))]
    units = Counter(form_of(found[0]) or "" for found in amounts)
    unit = max(units, key=units.__getitem__, default="")
    # 1st, 2nd and 3rd, or 4a and 4b, are no amounts in mixed units.
    is_code = len(units) > 1 and unit.isalpha() and not any(" " in found[0] for found in amounts)
    is_code |= bool(amounts) and not unit and (is_typed or any(re.fullmatch(r"0\d+", cell) for cell in some))
    if kind is None and some and 2 * sum(map(bool, map(DATE.fullmatch, some))) >= len(some):
        kind = "date"
    elif kind is None and some and {cell.lower() for cell in some} <= {"true", "false"}:
        kind = "boolean"
    kind = kind or ("category" if is_code or 2 * len(amounts) < len(some) else "number")
    return Column(name, kind, unit=unit * (kind in ("number", "integer")))


def read_column(cells: pd.Series, column: Column, dialect: Dialect) -> tuple[Any, Any, Column]:
    """Numbers with NaN for a missing value, or a Categorical; which cells do not fit; and the column as it proved."""
    if marks := dialect.missing_marks:
        as_numbers = pd.to_numeric(pd.Series(marks), errors="coerce").dropna()
        cells = cells.mask(cells.str.strip().isin(marks) if is_text(cells) else cells.isin([*marks, *as_numbers]))
    if column.kind in ("number", "integer") and cells.dtype.kind not in "biuf":
        return *parse_numbers(cells.astype("str"), column.unit, dialect.decimal or "."), column
    if column.kind in ("number", "integer") or (column.kind, cells.dtype.kind) == ("boolean", "b"):
        return cells.to_numpy(None if cells.dtype in (np.int64, np.float32) else float), False, column
    if (column.kind, cells.dtype.kind) == ("date", "M"):
        days, column = in_days(cells, column)
        return days, False, column
    codes, distinct = cells.factorize(use_na_sentinel=False)
    words = pd.Series(distinct).convert_dtypes().astype("str").fillna("").str.strip()
    if column.kind == "date":
        days, column = parse_dates(words.where(has_digit := words.str.contains(r"\d")), column, dialect.day_first)
        return days[codes], (np.isnan(days) & has_digit.to_numpy())[codes], column
    is_flag = column.kind == "boolean"
    levels, words = (
        (("false", "true"), words.replace({"0": "false", "1": "true"})) if is_flag else (column.levels, words)
    )
    spelt = _spellings([*map(tidy, words)], np.bincount(codes), levels, column.name, dialect.match_case)
    levels = levels or sorted(set(filter(None, spelt)), key=lambda word: (word.casefold(), word))
    places = pd.Index(levels).get_indexer(spelt)
    values = (
        np.where(places < 0, np.nan, places)[codes] if is_flag else pd.Categorical.from_codes(places[codes], levels)
    )
    return values, ((places < 0) & (words != "").to_numpy())[codes], column


def _spellings(words: list[str], counts: Any, known: Sequence[str], name: str, match_case: bool | None) -> list[str]:
    """Each word's category. A word is one in any case, but the case of a code may be its meaning, as in AA and Aa."""
    groups: dict[str, list[str]] = {}
    for word in dict.fromkeys(known or filter(None, (words[index] for index in np.argsort(-counts, stable=True)))):
        groups.setdefault(word.casefold().rstrip("."), []).append(word)
    if not known and (match_case or (match_case is None and len(groups) == 1 and len(set(*groups)) < 3)):
        return words
    for key, spelt in groups.items() if match_case is None and not known else ():
        is_word = len(set(key)) > 2 and all(word.isupper() or word.istitle() or word[1:].islower() for word in spelt)
        if len(spelt) > 1 and not is_word:
            raise UserError(
                f"column {name} has {' and '.join(spelt)}: set data.match_case to true if they differ, or to false"
            )
    found = (groups.get(word.casefold().rstrip("."), [word]) for word in words)
    return [word if known and len(spelt) > 1 else spelt[0] for word, spelt in zip(words, found, strict=True)]
