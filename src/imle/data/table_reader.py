"""From a table's cells to a frame of numbers and categories, with each doubt named rather than guessed at."""

import logging
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from imle.data.columns import guess_column, is_text, name_key, read_column, sample_cells
from imle.data.dialect import ONE_COLUMN
from imle.data.numbers import find_decimal
from imle.data.schema import Column, Dialect, Kind, Schema
from imle.data.splits import Table
from imle.data.support import ANYTHING
from imle.data.table_files import open_table
from imle.errors import UserError

type Source = str | Path | pd.DataFrame

_MOST_NOTES = 5


class Reader:
    """An opened table.

    Args:
        wanted: the columns that are asked for, each with its kind if that is known.
        usual: the dialect of a run, which settles what a later file leaves in doubt.
    """

    def __init__(self, source: Source, dialect: Dialect, wanted: Mapping[str, Kind | None], usual: Dialect | None):
        self.usual = usual or Dialect()
        header = False if dialect.header is None and self.usual.header is False else dialect.header
        dialect = replace(dialect, missing_marks=dialect.missing_marks or self.usual.missing_marks, header=header)
        self.table, self.dialect = open_table(source, dialect, wanted)
        self.names, self.cells = list(self.table.frame.columns), [cells for _, cells in self.table.frame.items()]
        self.keys = list(map(name_key, self.names))
        if self.table.frame.empty:
            raise UserError("it holds a header but no rows")

    def find(self, name: str) -> int:
        key, names = (name, self.names) if name in self.names else (name_key(name), self.keys)
        if (count := names.count(key)) != 1:
            raise UserError(
                f"it has {count or 'no'} columns named {name!r}. Its columns are {', '.join(self.names[:50])}"
            )
        return names.index(key)

    def read(self, chosen: Mapping[int, Column | Kind | None]) -> tuple[Table, list[Column]]:
        """Each column as a run knows it, by a kind that was set, or by its cells."""
        texts = {index: sample_cells(self.cells[index], self.dialect) for index in chosen if is_text(self.cells[index])}
        columns, frame, is_typed = {}, {}, self.table.lines is None
        for index, known in chosen.items():
            if not isinstance(known, Column):
                known = guess_column(self.names[index], self.cells[index], texts.get(index, []), known, is_typed)
            columns[index] = known
        # Another separator shows that a file comes from elsewhere, and so may have another decimal mark.
        is_alike = len({self.usual.separator, self.dialect.separator} - {None, ONE_COLUMN}) < 2
        numeric = [some for index, some in texts.items() if columns[index].kind in ("number", "integer")]
        decimal = self.dialect.decimal or find_decimal(numeric, self.dialect, self.usual.decimal if is_alike else None)
        self.dialect = replace(self.dialect, decimal=decimal)
        for index, column in columns.items():
            frame[column.name], is_bad, columns[index] = read_column(self.cells[index], column, self.dialect)
            if np.any(is_bad) and column.levels and column.support == ANYTHING:
                first = str(self.cells[index].iloc[int(is_bad.argmax())])
                logging.getLogger(__name__).warning(
                    f"New categories in column {column.name}, such as {first[:40]!r}, count as missing "
                    f"in {is_bad.sum():,} of {len(is_bad):,} rows."
                )
            elif np.any(is_bad):
                row = int(is_bad.argmax())
                raise UserError(f"{self.table.place(row)}: {_misfit(str(self.cells[index].iloc[row]), column)}")
        return Table(pd.DataFrame(frame, copy=False), self.table.lines), list(columns.values())


def _misfit(cell: str, column: Column) -> str:
    name, unit = column.name, f" in {column.unit}" * (column.kind != "date" and bool(column.unit))
    if column.levels:
        return f"{cell[:40]!r} in column {name} is not one of {', '.join(column.levels[:20])}"
    advice = f"data.kinds={{{name}:category}} reads it as categories, and data.exclude=[{name}] leaves it out"
    return f"{cell[:40]!r} in column {name} is not a {column.kind.replace('integer', 'number')}{unit}. {advice}"


def read_values(
    source: Source, schema: Schema, usual: Dialect | None = None, dialect: Dialect | None = None
) -> torch.Tensor:
    """The values (n, *shape) of a run's columns in further rows."""
    with naming(source):
        reader = Reader(source, dialect or Dialect(), {column.name: column.kind for column in schema.columns}, usual)
        rows, _ = reader.read({reader.find(column.name): column for column in schema.columns})
        return torch.from_numpy(schema.values(complete(rows, None, schema.may_lack).frame))


def read_some(source: Source, schema: Schema, dialect: Dialect | None = None) -> pd.DataFrame:
    """Further rows that have only some of a run's columns."""
    with naming(source):
        kinds = {column.name: column.kind for column in schema.columns}
        reader = Reader(source, dialect or Dialect(), kinds, schema.dialect)
        known = {name_key(column.name): column for column in schema.columns} | {c.name: c for c in schema.columns}
        chosen = {index: known.get(name, known.get(name_key(name))) for index, name in enumerate(reader.names) if name}
        for index in (index for index, column in chosen.items() if column is None):
            raise UserError(f"the model has no column {reader.names[index]!r}. It has {', '.join([*kinds][:50])}")
        return complete(reader.read(chosen)[0], None, schema.may_lack).frame


def without_notes(rows: Table) -> Table:
    """Where missing values are modelled, a line of units or a footnote would pass for a row without any number."""
    numbers = rows.frame.select_dtypes(exclude="category").dropna(axis=1, how="all")
    if rows.lines is None or numbers.columns.empty:
        return rows
    filled = np.flatnonzero(is_kept := numbers.notna().any(axis=1).to_numpy())
    # If there are many such rows, or some among the others, they are observations.
    if filled[-1] - filled[0] >= len(filled) or not 0 < len(numbers) - len(filled) <= _MOST_NOTES:
        return rows
    places = ", ".join(map(rows.place, np.flatnonzero(~is_kept).tolist()))
    logging.getLogger(__name__).warning(f"Left out {places}: above or below the rows, with no number or date.")
    return rows.kept(is_kept)


def complete(rows: Table, missing: str | None, may_lack: Collection[str] = ()) -> Table:
    """Columns that `may_lack` values may still not hold infinite ones."""

    def gaps_in(cells: pd.Series) -> Any:
        if cells.dtype == "category":
            return cells.isna() & (cells.name not in may_lack)
        return np.isinf(cells.to_numpy()) if cells.name in may_lack else ~np.isfinite(cells.to_numpy())

    found = ((name, gaps_in(cells)) for name, cells in rows.frame.items())
    if not (gaps := {name: np.asarray(gap) for name, gap in found if gap.any()}):
        return rows
    has_gap = np.logical_or.reduce(list(gaps.values()))
    row, count = int(has_gap.argmax()), f"{has_gap.sum():,} of {len(has_gap):,} rows"
    where = f"first {rows.place(row)} in column {next(name for name, gap in gaps.items() if gap[row])}"
    if missing != "drop" or has_gap.all():
        advice = ". data.missing=drop leaves out those rows, and data.exclude=[…] columns" * bool(missing)
        raise UserError(f"values are missing, infinite or without a digit in {count}, {where}{advice}")
    logging.getLogger(__name__).warning(f"Left out {count} for missing values, {where}.")
    return rows.kept(~has_gap)


@contextmanager
def naming(source: Source) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        if isinstance(source, pd.DataFrame) or str(Path(source).expanduser()) in str(error):
            raise
        raise UserError(f"{source}: {error}") from error
