"""The files that a table may be in, each as a frame of numbers and text."""

import zipfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from imle.data.columns import name_key
from imle.data.schema import Dialect, Kind
from imle.data.sources import reading
from imle.data.splits import Table
from imle.data.text_tables import open_text
from imle.errors import UserError

_MOST_TEXT_BYTES = 2**30


def open_table(
    source: str | Path | pd.DataFrame, dialect: Dialect, wanted: Mapping[str, Kind | None]
) -> tuple[Table, Dialect]:
    if isinstance(source, pd.DataFrame):
        return _typed(source), dialect
    if not (path := Path(source).expanduser()).is_file():
        raise UserError(f"there is no file {path}")
    if (ending := path.suffix.lower()) in (".npy", ".parquet", ".pq"):
        with reading(path):
            frame = pd.DataFrame(np.load(path, allow_pickle=False)) if ending == ".npy" else pd.read_parquet(path)
        return _typed(frame.add_prefix("x") if isinstance(frame.columns, pd.RangeIndex) else frame), dialect
    if ending not in (".xlsx", ".xlsm"):
        _check_size(path.stat().st_size)
        return open_text(path, dialect, wanted)
    with TemporaryDirectory() as scratch:  # as text, so that titles and kinds are found in one way
        _sheet(path, dialect.sheet).to_csv(copy := Path(scratch, "sheet"), header=False, index=False)
        return open_text(copy, replace(dialect, separator=",", decimal=".", quotes=True), wanted)


def _typed(frame: pd.DataFrame) -> Table:
    frame = frame.infer_objects().rename(columns=str).reset_index(drop=True)
    others = [name for name, kind in frame.dtypes.items() if kind.kind not in "biufM" and kind != "category"]
    return Table(frame.astype(dict.fromkeys(others, "str")))


def _sheet(path: Path, sheet: str | None) -> pd.DataFrame:
    with reading(path), zipfile.ZipFile(path) as archive:
        size = sum(part.file_size for part in archive.infolist())
    _check_size(size)
    with reading(path):
        sheets = pd.read_excel(path, None, header=None, dtype=object, keep_default_na=False, engine="calamine")
    found = [name for name, cells in sheets.items() if (name_key(name) == name_key(sheet) if sheet else cells.size)]
    if len(found) != 1:
        raise UserError(f"choose one of its sheets with data.sheet: {', '.join(sheets)}")
    return sheets[found[0]]


def _check_size(size: int) -> None:
    if size > _MOST_TEXT_BYTES:
        raise UserError("text is read up to 1 GB: save a larger table as Parquet")
