"""Columns that say who a row is rather than what it is like. A synthetic table must not repeat them."""

import logging
import re
from typing import Any

import numpy as np
import pandas as pd

from imle.data.schema import Column
from imle.data.support import FEW
from imle.errors import UserError

MOST_CATEGORIES = 2000
_FEW = 20
_OF_NUMBERS = {"id", "uuid", "guid", "ssn", "phone", "telephone", "mobile", "iban", "passport"}
_OF_TEXT = _OF_NUMBERS | {"name", "surname", "firstname", "lastname", "username", "email", "mail", "address"}


def without_identifiers(frame: pd.DataFrame, columns: list[Column], by_hand: list[Any]) -> list[Column]:
    """Takes them out of the frame too. A column whose kind was set `by_hand` stays."""
    for column, kind in zip(columns, by_hand, strict=True):
        cells = frame[column.name]
        if kind == "category" and cells.nunique() > MOST_CATEGORIES:
            raise UserError(f"column {column.name} has over {MOST_CATEGORIES:,} categories: group the rare ones")
        if not kind and column.kind != "date" and identifies(cells):
            logging.getLogger(__name__).warning(
                f"Left out column {column.name}, which looks like identifiers or free text. To keep it, set its kind."
            )
            del frame[column.name]
    if frame.columns.empty:
        raise UserError("it holds nothing but identifiers and free text")
    return [column for column in columns if column.name in frame]


def without_free_text(frame: pd.DataFrame, inputs: list[Column], by_hand: list[Any]) -> list[Column]:
    """As an input, only text that hardly repeats is of no use: a shop's name or a row's number may well predict."""
    for column, kind in zip(inputs, by_hand, strict=True):
        most = MOST_CATEGORIES if kind else min(MOST_CATEGORIES, max(_FEW, len(frame) // 2))
        if column.kind == "category" and (count := frame[column.name].nunique()) > most:
            logging.getLogger(__name__).warning(f"Left out column {column.name}, whose {count:,} texts are too many.")
            del frame[column.name]
    return [column for column in inputs if column.name in frame]


def empty_rare_numbers(frame: pd.DataFrame) -> None:
    """Whatever described one or two values would give them away."""
    for name in [name for name, cells in frame.items() if cells.dtype != "category" and 0 < cells.count() < FEW]:
        logging.getLogger(__name__).warning(f"Column {name} has too few values to model, and stays empty.")
        frame[name] = np.nan


def identifies(cells: pd.Series) -> bool:
    """Text that mostly occurs once, row numbers, and many different values under a name such as `customer_id`."""
    words = {word.casefold() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", str(cells.name))}
    if cells.dtype == "category":
        counts = cells.value_counts(sort=False).to_numpy()
        distinct, single, filled = np.count_nonzero(counts), np.count_nonzero(counts == 1), counts.sum()
        is_named = bool(words & _OF_TEXT) or cells.cat.categories.str.contains(r"\w@\w+\.\w").any()
        is_free = (single > _FEW and single > 0.05 * filled) or (2 * single > filled and single > 2)
        return bool(is_free or distinct > MOST_CATEGORIES or (is_named and distinct > _FEW))
    values = cells.dropna().to_numpy()
    if len(values) < _FEW or (values != values.round()).any():
        return False
    if words & _OF_NUMBERS:
        return len(pd.unique(values)) > _FEW
    # A short run of other whole numbers, each once, is more likely years.
    is_run = np.ptp(values) < 2 * len(values) and (len(values) > 300 or values.min() in (0, 1))
    return bool(is_run and len(pd.unique(values)) == len(values))
