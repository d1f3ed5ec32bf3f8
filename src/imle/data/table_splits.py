"""A table's rows, encoded and split. That waits until a network asks for them: a family takes the frame."""

import zlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch

from imle.data.columns import name_key
from imle.data.holding_out import held_out_sizes, shuffled_order
from imle.data.schema import Schema
from imle.data.split import Split
from imle.memory import require_memory


def split_rows(frame: pd.DataFrame, schema: Schema, by_count: bool) -> list[Split]:
    rows = _Rows(frame, schema, by_count)
    return [_Part(rows, index) for index in range(3)]


@dataclass
class _Rows:
    frame: pd.DataFrame
    schema: Schema
    by_count: bool

    @cached_property
    def parts(self) -> list[Split]:
        frame, schema, count = self.frame, self.schema, len(self.frame)
        if self.by_count:
            order, cuts = Split(torch.empty(count)).some_rows(count).numpy(), (count * 8 // 10, count * 9 // 10)
            parts = slice(cuts[0]), slice(*cuts), slice(cuts[1], None)
        else:
            order, keys = shuffled_order(row_hashes(frame))
            validation, test = held_out_sizes(keys)
            parts = slice(test, count - validation), slice(count - validation, None), slice(test)
        given = _encoded(frame, schema.given, order) if schema.given else None
        return list(map(Split(_encoded(frame, schema, order), conditions=given).subset, parts))


class _Part(Split):
    def __init__(self, rows: _Rows, index: int) -> None:
        self.rows, self.index = rows, index

    values: Any = property(lambda self: self.rows.parts[self.index].values)
    conditions: Any = property(lambda self: self.rows.parts[self.index].conditions)


def row_hashes(frame: pd.DataFrame) -> Any:
    """They depend neither on the columns' order nor on the other rows."""
    return sum(_hashes(values) for _, values in frame.items())


def _hashes(values: pd.Series) -> Any:
    if values.dtype == "category":
        bits = pd.util.hash_pandas_object(values, index=False).to_numpy()
    else:
        bits = (values.to_numpy(float) + 0.0).view(np.uint64)  # the sum turns -0 into 0
    return pd.util.hash_array(bits ^ np.uint64(zlib.crc32(name_key(values.name).encode())))


def _encoded(frame: pd.DataFrame, schema: Schema, order: np.ndarray) -> torch.Tensor:
    """In pieces, which in float64 would together be the largest thing held."""
    require_memory({"leave out columns of many categories with data.exclude": 4 * len(frame) * schema.size})
    encoded, places, step = torch.empty(len(frame), *schema.shape), np.empty_like(order), max(256, 2**19 // schema.size)
    places[order] = np.arange(len(order))
    for start in range(0, len(frame), step):
        values = torch.from_numpy(schema.values(frame.iloc[start : start + step]))
        encoded[places[start : start + step]] = schema.encode(values).float()
    return encoded
