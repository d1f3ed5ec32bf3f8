"""From a user's DataFrame to the kinds that a `Schema` has, and back to the names and types that it came with."""

from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from imle.data.schema import Column, Schema
from imle.errors import UserError

_OF_NUMBERS = ("number", "integer")
_NUMBERS = ("decimal", "floating", "integer", "mixed-integer-float")


def readable(frame: pd.DataFrame) -> pd.DataFrame:
    """Durations become seconds, and dates the time on their own clocks."""

    def plain(cells: pd.Series) -> pd.Series:
        if cells.dtype.kind == "m":
            return cells.dt.total_seconds()
        if isinstance(cells.dtype, pd.DatetimeTZDtype):
            return cells.dt.tz_localize(None)
        if isinstance(cells.dtype, pd.PeriodDtype):
            return pd.Series(cells.array.asi8, cells.index).where(cells.notna())
        return cells.astype(float) if cells.dtype == object and infer_dtype(cells) in _NUMBERS else cells

    if frame.columns.map(str).has_duplicates:
        raise UserError("two columns have the same name")
    return pd.DataFrame({str(name): plain(cells) for name, cells in frame.reset_index(drop=True).items()}, copy=False)


@dataclass
class Form:
    """Each mapping is by a column's name in the schema."""

    schema: Schema
    names: dict[str, Any]
    dtypes: dict[str, Any]
    levels: dict[str, pd.Series]  # by their places, as the user had them. -1 is a missing value
    contents: dict[str, str]  # of a column of objects, as pandas calls them; or where its unit stands

    @classmethod
    def of(cls, frame: pd.DataFrame, as_read: pd.DataFrame, schema: Schema) -> Form:
        names = {str(name): name for name in frame if str(name) in as_read}
        form = cls(schema, names, {key: frame[name].dtype for key, name in names.items()}, {}, {})
        for column in schema.columns:
            cells = frame[names[column.name]]
            form.contents[column.name] = infer_dtype(cells)
            if column.kind == "category":
                places, first = np.unique(as_read[column.name].cat.codes, return_index=True)
                form.levels[column.name] = cells.iloc[first].set_axis(places)
            elif column.kind != "date" and column.unit and cells.str.contains(r"^\s*[+-]?[.,]?\d").mean() < 0.5:
                form.contents[column.name] = "unit first"
        return form

    def as_read(self, fixed: Mapping[Any, Any]) -> pd.DataFrame:
        return readable(pd.DataFrame({name: [value] for name, value in fixed.items()}))

    def restored(self, rows: pd.DataFrame, numbers: bool = True) -> pd.DataFrame:
        """Without `numbers`, those stay as they are."""
        columns = {
            self.names[c.name]: self._restored(rows[c.name], c)
            if numbers or c.kind not in _OF_NUMBERS
            else rows[c.name]
            for c in self.schema.columns
        }
        return pd.DataFrame(columns)

    def _restored(self, cells: pd.Series, column: Column) -> pd.Series:
        dtype, content = self.dtypes[column.name], self.contents[column.name]
        if column.kind == "category":
            return self.levels[column.name].reindex(cells.cat.codes).reset_index(drop=True)
        if isinstance(dtype, pd.PeriodDtype):
            ordinals = cells.astype("Int64").fillna(pd.NaT.value).to_numpy(np.int64)
            return pd.Series(pd.PeriodIndex.from_ordinals(ordinals, freq=dtype.freq))
        if isinstance(dtype, pd.DatetimeTZDtype):
            cells = cells.dt.tz_localize(dtype.tz, ambiguous=np.ones(len(cells), bool), nonexistent="shift_forward")
        elif dtype.kind == "m":
            cells = pd.to_timedelta(cells, "s")
        elif content == "date":
            cells = cells.dt.date
        elif content == "decimal":
            cells = cells.map(lambda value: Decimal(str(value)), na_action="ignore")
        elif content in ("string", "unit first"):
            cells = _written(cells, column, content)
        return cells.astype(dtype)


def _written(cells: pd.Series, column: Column, content: str) -> pd.Series:
    if column.kind == "date":
        return cells.astype("str") if column.date_format == "ISO8601" else cells.dt.strftime(column.date_format)
    step, gap = column.support and column.support.step, " " * column.unit.isalpha()
    if step and column.kind == "number":
        cells = cells.map(f"{{:.{len(str(step[1])) - 1}f}}".format, na_action="ignore")
    text = cells.astype("str")
    return column.unit + gap + text if content == "unit first" else text + gap + column.unit
