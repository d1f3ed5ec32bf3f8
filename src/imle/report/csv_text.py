"""A table as CSV. Arrow spells the floats, on which pandas would spend most of its time."""

import pandas as pd
import pyarrow as pa
from pyarrow.compute import replace_substring_regex

from imle.report.scores import inert

_PLAIN = 1e10  # from here on, Arrow writes an exponent


def csv_text(rows: pd.DataFrame, with_header: bool) -> bytes:
    spelt = pd.concat([_spelt(cells) for _, cells in rows.items()], axis=1)
    names = [inert(str(name)) for name in rows] if with_header else False
    return spelt.to_csv(header=names, index=False, lineterminator="\n").encode()


def _spelt(cells: pd.Series) -> pd.Series:
    if cells.dtype == "category":
        return cells.map(inert, na_action="ignore")
    if cells.dtype.kind != "f" or (abs(values := cells.to_numpy()) >= _PLAIN).any():
        return cells
    text = pa.array(values, from_pandas=True).cast(pa.string())
    if (values == values.round()).any():  # so that they are read back as floats
        text = replace_substring_regex(text, r"^-?\d+$", r"\0.0")
    return pd.Series(text.to_numpy(zero_copy_only=False), cells.index, object)
