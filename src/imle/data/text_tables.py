"""A table in a text file, which pandas reads once the head has shown how."""

import csv
import logging
import re
import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import compress, islice, zip_longest
from pathlib import Path

import numpy as np
import pandas as pd

from imle.data.columns import NULLS, is_text, name_key
from imle.data.dialect import Layout, find_layout
from imle.data.numbers import proven_decimal
from imle.data.schema import Dialect, Kind
from imle.data.splits import Table
from imle.errors import UserError

_HEAD_LINES, _HEAD_BYTES = 200, 2**16


def open_text(path: Path, dialect: Dialect, wanted: Mapping[str, Kind | None]) -> tuple[Table, Dialect]:
    from bs4.dammit import UnicodeDammit

    with path.open("rb") as file:
        blocks = iter(lambda: file.read(2**18) + file.readline(), b"")
        telling = next((block for block in blocks if not block.isascii()), b"  ")
    found = UnicodeDammit(telling + b"\0" * (len(telling) % 2), user_encodings=["utf-8", "cp1252"]).original_encoding
    encoding = {"utf-8": "utf-8-sig", "utf-16le": "utf-16", "utf-16be": "utf-16"}.get(found or "utf-8", str(found))
    try:
        with path.open(encoding=encoding) as text:
            head = list(islice(text, 10 + (dialect.header or 0))) + text.readlines(_HEAD_BYTES)[:_HEAD_LINES]
        if "\0" in "".join(head):
            raise UnicodeError
        layout = find_layout(head, dialect, list(wanted))
        texts = {name_key(name) for name, kind in wanted.items() if kind in ("category", "date")}
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):  # such columns are read again
            frame, dialect = _read(path, encoding, layout, texts)
    except UnicodeError as error:
        raise UserError("it is not text in one encoding: save the table as CSV, TSV, .xlsx, Parquet or .npy") from error
    except pd.errors.ParserError as error:
        reason = str(error).rpartition("error: ")[2].strip()
        raise UserError(f'{reason}. If a " there is only a character, set data.quotes=false') from error
    rows = _without_empty(Table(frame, _lines(frame, layout)), path, encoding, layout)
    _check_widths(rows, len(layout.names), dialect.separator == " ")
    return rows, dialect


def _check_widths(rows: Table, width: int, is_spaced: bool) -> None:
    """A cell too many, or between spaces one too few, puts the others under wrong names."""
    for _, cells in rows.frame.iloc[:, width:].items():
        if (is_long := filled(cells)).any():
            raise UserError(f"{rows.place(int(is_long.argmax()))} has more cells than the header's {width}")
    if is_spaced and is_text(last := rows.frame.iloc[:, width - 1]) and (last == "").any():
        raise UserError(f"{rows.place((last == '').argmax())} has fewer cells than the header's {width}")


def filled(cells: pd.Series) -> np.ndarray:
    return (cells.fillna("").str.strip() != "" if is_text(cells) else cells.notna()).to_numpy()


def _read(path: Path, encoding: str, layout: Layout, texts: set[str]) -> tuple[pd.DataFrame, Dialect]:
    """pandas converts the columns that start with plain numbers. Any that then leave a doubt are read as text."""
    dialect, spaced = layout.dialect, layout.dialect.separator == " "
    columns = list(zip_longest(layout.names + [""] * spaced, *layout.rows, fillvalue=""))  # a line may end in a space
    names, heads = [cells[0] for cells in columns], [[c for c in cells[1:] if c not in NULLS] for cells in columns]
    decimal = dialect.decimal or proven_decimal(
        cell for cells in heads if all(c[-1].isdigit() for c in cells) for cell in cells
    )
    plain = re.compile(rf"[+-]?(0|[1-9]\d*)([{decimal or '.'}]\d*)?([eE][+-]?\d+)?")
    may_convert = [name_key(name) not in texts and decimal != dialect.separator for name in names]
    numeric = {i for i, cells in enumerate(heads) if may_convert[i] and cells and all(map(plain.fullmatch, cells))}
    read = partial(
        pd.read_csv,
        path,
        sep=dialect.separator,
        names=range(len(names)),
        skiprows=layout.rows_above,
        skip_blank_lines=False,  # so that rows keep their lines
        skipinitialspace=layout.is_spaced,
        quoting=csv.QUOTE_NONE if dialect.quotes is False else csv.QUOTE_MINIMAL,
        keep_default_na=False,
        encoding=encoding,
        compression=None,
    )
    codes = {i: "str" for i, cells in enumerate(heads) if i not in numeric and any(map(str.isdecimal, cells))}
    convert = partial(read, decimal=decimal or ".", na_values=dict.fromkeys(numeric, NULLS))
    try:  # in eight bytes, a digit and its separator would take four times their room
        frame = convert(dtype=codes | {i: "float32" for i in numeric if max(map(len, heads[i])) < 3})
    except ValueError:  # text further down
        frame = convert(dtype=codes)

    def is_in_doubt(index: int, cells: pd.Series) -> bool:
        if index not in numeric or cells.dtype.kind not in "if":
            return not is_text(cells) and (cells.dtype != bool or not may_convert[index])
        # Codes are all of one length, so a shorter number among them may have lost a leading 0.
        digits = {len(cell) if cell.isdecimal() else 0 for cell in heads[index]}
        is_padded = len(digits) == 1 and max(digits) > 1 and cells.min() < 10 ** (max(digits) - 1)
        if cells.dtype == np.float32:
            values = np.nan_to_num(cells.to_numpy())
            return is_padded or (values != values.clip(-(2**23), 2**23).round()).any() or (spaced and cells.hasnans)
        return is_padded or (cells.dtype.kind == "f" and (not decimal or (spaced and cells.hasnans)))

    if doubtful := [index for index, cells in frame.items() if is_in_doubt(index, cells)]:
        frame[doubtful] = read(dtype=dict.fromkeys(doubtful, "str"))[doubtful]
    return frame.set_axis(names, axis=1), replace(dialect, decimal=decimal)


def _lines(frame: pd.DataFrame, layout: Layout) -> np.ndarray:
    lines, dialect = np.arange(len(frame), dtype=np.int32) + layout.lines_above + 1, layout.dialect
    for _, cells in frame.items():
        if is_text(cells) and (is_long := cells.str.contains("\n", regex=False)).any():
            swallows = is_long & (cells.str.count(re.escape(str(dialect.separator))) >= len(layout.names) - 1)
            if dialect.quotes is None and swallows.any():
                raise UserError(
                    f'a " on line {lines[swallows.argmax()]} opens a cell that takes in what look like further rows: '
                    "set data.quotes to false if they are rows, or to true if they are its text"
                )
            lines[1:] += cells.str.count("\n").fillna(0).to_numpy(np.int32)[:-1].cumsum()
    return lines


def _without_empty(rows: Table, path: Path, encoding: str, layout: Layout) -> Table:
    """A row of missing values is not empty, and only its line tells the two apart."""
    assert rows.lines is not None
    is_kept, is_single = np.zeros(len(rows.frame), bool), len(layout.names) == 1
    for _, cells in rows.frame.items():
        is_kept |= filled(cells)
        if is_kept.all():
            return rows
    is_asked = np.isin(np.arange(1, rows.lines[-1] + 1), rows.lines[~is_kept])
    blanks = f"{layout.dialect.separator} \t\n" + '"' * (not is_single)  # alone, "" is how a missing value is written
    with path.open(encoding=encoding) as text:
        has_text = [bool(line.strip(blanks)) for line in compress(text, is_asked.tobytes())]
    is_kept[np.flatnonzero(~is_kept)[: len(has_text)]] = has_text
    if is_single and (gaps := (~np.trim_zeros(is_kept)).sum()):
        logging.getLogger(__name__).warning(f"Skipped {gaps:,} empty lines, which may be missing values.")
    return rows.kept(is_kept)
