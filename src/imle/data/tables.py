"""A user's own table: CSV or TSV as spreadsheets save them, Parquet, or .npy."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import numpy as np
import torch

from imle.data.categories import Columns, as_indicators, as_words, categories, category_codes, holds_words, is_text
from imle.data.delimited import split_cells
from imle.data.numbers import Decimal, find_decimal, parse_column
from imle.data.sources import reading
from imle.data.splits import Split, Splits, Table
from imle.errors import UserError
from imle.models.condition import Condition

Names = Sequence[str | int] | str | int | None

_LOG = logging.getLogger(__name__)
_MOST_TEXT_BYTES = 2**30


def table(
    path: str | Path,
    columns: Names = None,
    missing: Literal["error", "drop"] = "error",
    separator: str | None = None,
    decimal: Decimal | None = None,
    header: bool | None = None,
    target: Names = None,
) -> Splits:
    """A family is fitted to all rows. For a network they are shuffled: 80% train, 10% validate and 10% test.

    Args:
        columns: names, in any letter case; all named columns by default. Those of an .npy are x0, x1, …
        missing: what to do about rows with a missing value in those columns.
        separator, decimal, header: found from a text file unless given.
        target: the columns to model, given the others. Text columns then become categories.
    """
    path, targets = Path(path).expanduser(), _listed(target) or []
    with _naming(path):
        found, lines = _read_columns(path, _listed(columns), targets, bool(targets), separator, decimal, header)
        found, lines = _complete_rows(found, lines, missing)
        modelled = dict(list(found.items())[: len(targets)]) if targets else found
        given = {name: values for name, values in found.items() if name not in modelled}
        if targets and not given:
            raise UserError("it has no other column for the target to depend on")
        classes = _classes(modelled)
        values = np.stack([category_codes(v, classes, n) if is_text(v) else v for n, v in modelled.items()], 1)
        levels = {name: categories(column, name) for name, column in given.items()}
        conditions = as_indicators(given, levels) if given else None
    condition = None if conditions is None else Condition(conditions.shape[1:], columns=levels)
    rows = Split(
        torch.from_numpy(values).float(),
        conditions=None if conditions is None else torch.from_numpy(conditions).float(),
    )
    parts = rows.some_rows(len(rows)).tensor_split([len(rows) * 8 // 10, len(rows) * 9 // 10])
    train, validation, test = map(rows.subset, parts)
    return Splits(train, validation, test, table=Table(list(modelled), values, conditions, condition, classes, lines))


def table_conditions(path: Path, condition: Condition) -> tuple[np.ndarray, Columns]:
    """New rows for a model of a table: as it takes them, and as they are written."""
    with _naming(path):
        found, lines = _read_columns(path, list(condition.columns), [], True, None, None, None)
        named = dict(zip(condition.columns, _complete_rows(found, lines, None)[0].values(), strict=True))
        return as_indicators(named, condition.columns), named


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    if not path.is_file():
        raise UserError(f"there is no file {path}")
    try:
        yield
    except UserError as error:
        raise UserError(str(error) if str(path) in str(error) else f"{path}: {error}") from error


def _listed(names: Names) -> list[str] | None:
    return None if names is None else [str(names)] if isinstance(names, str | int) else list(map(str, names))


def _classes(modelled: Columns) -> tuple[str, ...]:
    texts = [name for name, values in modelled.items() if is_text(values)]
    if texts and len(modelled) > 1:
        raise UserError(f"column {texts[0]} holds text, so it must be the only target")
    return categories(modelled[texts[0]], texts[0]) if texts else ()


def _read_columns(
    path: Path,
    wanted: list[str] | None,
    targets: list[str],
    allows_text: bool,
    separator: str | None,
    decimal: Decimal | None,
    header: bool | None,
) -> tuple[Columns, np.ndarray | None]:
    """The targets first. A text file also gives the line of each row."""
    if path.suffix.lower() in (".npy", ".parquet", ".pq"):
        return _read_binary(path, wanted, targets, allows_text), None
    from bs4.dammit import UnicodeDammit

    if path.stat().st_size > _MOST_TEXT_BYTES:
        raise UserError("text files are read up to 1 GB: save a larger table as Parquet")
    text = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "windows-1252"]).unicode_markup
    if text is None or "\0" in text:
        raise UserError("it is not text: save the table as CSV, TSV, Parquet or .npy")
    cells = split_cells(text, separator, header)
    chosen = _targets_first(cells.names, wanted, targets)
    # A column without a name is a row index if it comes first, and otherwise may not be passed over.
    for index in range(1, len(cells.names)) if wanted is None else ():
        if not cells.names[index] and any(row[index].strip() for row in cells.rows):
            raise UserError(f"column {index + 1} has values but no name: name it, or choose with data.columns=[…]")
    if len(cells.names) == 1 and cells.inner_blank_lines:
        _LOG.warning(f"{path}: skipped {cells.inner_blank_lines:,} empty lines, which may be missing values.")
    texts = {cells.names[index]: [row[index] for row in cells.rows] for index in chosen}
    numeric = {name: column for name, column in texts.items() if not (allows_text and holds_words(column))}
    decimal = decimal or find_decimal(numeric.values(), cells.separator)
    return {
        name: parse_column(column, decimal, name, cells.lines) if name in numeric else as_words(column)
        for name, column in texts.items()
    }, np.array(cells.lines)


def _read_binary(path: Path, wanted: list[str] | None, targets: list[str], allows_text: bool) -> Columns:
    import pandas as pd

    with reading(path):
        if path.suffix.lower() == ".npy":
            array = np.load(path, allow_pickle=False)
            frame = pd.DataFrame(array) if array.dtype.names else pd.DataFrame(array).add_prefix("x")
        else:
            frame = pd.read_parquet(path)
    names, columns, kinds = [str(name) for name in frame.columns], {}, pd.api.types
    for index in _targets_first(names, wanted, targets):
        column = frame.iloc[:, index]
        if kinds.is_numeric_dtype(column) and not kinds.is_complex_dtype(column):
            columns[names[index]] = column.to_numpy(float, copy=True, na_value=np.nan)
        elif allows_text and column.dtype.kind == "O":
            columns[names[index]] = as_words(column.astype("string").fillna("").tolist())
        else:
            raise UserError(
                f"column {names[index]} holds {column.dtype}, not numbers. data.columns=[…] chooses columns"
            )
    return columns


def _targets_first(names: list[str], wanted: list[str] | None, targets: list[str]) -> list[int]:
    return list(dict.fromkeys((_choose(names, targets) if targets else []) + _choose(names, wanted)))


def _choose(names: list[str], wanted: list[str] | None) -> list[int]:
    chosen = []
    for name in [name for name in names if name] if wanted is None else wanted:
        exact = [index for index, known in enumerate(names) if known == name]
        found = exact or [index for index, known in enumerate(names) if known.casefold() == name.strip().casefold()]
        if len(found) != 1:
            raise UserError(
                f"it has {len(found) or 'no'} columns named {name!r}. Its columns are {', '.join(names[:50])}"
            )
        chosen += found
    if not chosen or len(set(chosen)) < len(chosen):
        raise UserError("choose at least one column, and each only once")
    return chosen


def _complete_rows(
    columns: Columns, lines: np.ndarray | None, missing: str | None
) -> tuple[Columns, np.ndarray | None]:
    gaps = np.stack([values == "" if is_text(values) else ~np.isfinite(values) for values in columns.values()], 1)
    is_complete = ~gaps.any(1)
    if is_complete.all():
        return columns, lines
    count, (row, column) = (~is_complete).sum(), np.argwhere(gaps)[0]
    if missing != "drop" or not is_complete.any():
        where = f"row {row}" if lines is None else f"line {lines[row]}"
        raise UserError(
            f"values are missing or infinite in {count:,} of {len(gaps):,} rows, first {where} "
            f"in column {list(columns)[column]}{'. data.missing=drop leaves them out' * (missing == 'error')}"
        )
    _LOG.warning(f"Left out {count:,} of {len(gaps):,} rows for missing values.")
    return {name: values[is_complete] for name, values in columns.items()}, None if lines is None else lines[
        is_complete
    ]
