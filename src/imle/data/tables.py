"""A user's own table: CSV or TSV as spreadsheets save them, Parquet, or .npy."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
import torch

from imle.data.delimited import split_cells
from imle.data.numbers import Decimal, find_decimal, parse_column
from imle.data.sources import reading
from imle.data.splits import Split, Splits, Table
from imle.errors import UserError

_LOG = logging.getLogger(__name__)
_MOST_TEXT_BYTES = 2**30


def table(
    path: str | Path,
    columns: Sequence[str | int] | str | None = None,
    missing: Literal["error", "drop"] = "error",
    separator: str | None = None,
    decimal: Decimal | None = None,
    header: bool | None = None,
) -> Splits:
    """A family is fitted to all rows. For a network they are shuffled: 80% train, 10% validate and 10% test.

    Args:
        columns: names, in any letter case; all named columns by default. Those of an .npy are x0, x1, …
        missing: what to do about rows with a missing value in those columns.
        separator, decimal, header: found from a text file unless given.
    """
    path = Path(path).expanduser()
    if not path.is_file():
        raise UserError(f"there is no file {path}")
    wanted = None if columns is None else [columns] if isinstance(columns, str) else list(map(str, columns))
    try:
        if path.suffix.lower() in (".npy", ".parquet", ".pq"):
            (names, values), lines = _read_binary(path, wanted), None
        else:
            names, values, lines = _read_text(path, wanted, separator, decimal, header)
        values = _complete_rows(names, values, lines, missing)
    except UserError as error:
        raise UserError(str(error) if str(path) in str(error) else f"{path}: {error}") from error
    shuffled = torch.from_numpy(values)[torch.randperm(len(values), generator=torch.Generator().manual_seed(0))]
    train, validation, test = shuffled.float().tensor_split([len(values) * 8 // 10, len(values) * 9 // 10])
    return Splits(Split(train), Split(validation), Split(test), table=Table(names, values))


def _read_text(
    path: Path, wanted: list[str] | None, separator: str | None, decimal: Decimal | None, header: bool | None
) -> tuple[list[str], np.ndarray, list[int]]:
    from bs4.dammit import UnicodeDammit

    if path.stat().st_size > _MOST_TEXT_BYTES:
        raise UserError("text files are read up to 1 GB: save a larger table as Parquet")
    text = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "windows-1252"]).unicode_markup
    if text is None or "\0" in text:
        raise UserError("it is not text: save the table as CSV, TSV, Parquet or .npy")
    cells = split_cells(text, separator, header)
    chosen = _choose(cells.names, wanted)
    # A column without a name is a row index if it comes first, and otherwise may not be passed over.
    for index in range(1, len(cells.names)) if wanted is None else ():
        if not cells.names[index] and any(row[index].strip() for row in cells.rows):
            raise UserError(f"column {index + 1} has values but no name: name it, or choose with data.columns=[…]")
    if len(cells.names) == 1 and cells.inner_blank_lines:
        _LOG.warning(f"{path}: skipped {cells.inner_blank_lines:,} empty lines, which may be missing values.")
    texts = {cells.names[index]: [row[index] for row in cells.rows] for index in chosen}
    decimal = decimal or find_decimal(texts.values(), cells.separator)
    values = [parse_column(column, decimal, name, cells.lines) for name, column in texts.items()]
    return list(texts), np.stack(values, 1), cells.lines


def _read_binary(path: Path, wanted: list[str] | None) -> tuple[list[str], np.ndarray]:
    import pandas as pd

    with reading(path):
        if path.suffix.lower() == ".npy":
            array = np.load(path, allow_pickle=False)
            frame = pd.DataFrame(array) if array.dtype.names else pd.DataFrame(array).add_prefix("x")
        else:
            frame = pd.read_parquet(path)
    names = [str(name) for name in frame.columns]
    frame = frame.iloc[:, (chosen := _choose(names, wanted))]
    for name, kind in frame.dtypes.items():
        if not pd.api.types.is_numeric_dtype(kind) or pd.api.types.is_complex_dtype(kind):
            raise UserError(f"column {name} holds {kind}, not numbers. data.columns=[…] chooses columns")
    return [names[index] for index in chosen], frame.to_numpy(float, copy=True, na_value=np.nan)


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


def _complete_rows(names: list[str], values: np.ndarray, lines: list[int] | None, missing: str) -> np.ndarray:
    rows, columns = np.nonzero(~np.isfinite(values))
    if len(rows) == 0:
        return values
    count, where = len(set(rows.tolist())), f"line {lines[rows[0]]}" if lines else f"row {rows[0]}"
    if missing == "error":
        raise UserError(
            f"values are missing or infinite in {count:,} of {len(values):,} rows, "
            f"first {where} in column {names[columns[0]]}. data.missing=drop leaves them out"
        )
    _LOG.warning(f"Left out {count:,} of {len(values):,} rows for missing values.")
    return np.delete(values, rows, axis=0)
