"""Demonstrations as a data set: at each step, the last few states and the next few actions."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd
import torch
from pydantic import PositiveInt, StrictBool, validate_call
from torch import Tensor

from imle.data.holding_out import FEWEST, shuffled_order
from imle.data.schema import Column, Dialect, Schema
from imle.data.split import Split
from imle.data.splits import Splits
from imle.data.table_reader import Reader, Source, complete, naming
from imle.data.table_splits import row_hashes
from imle.data.tables import Names, choose, listed
from imle.data.totals import without_totals
from imle.errors import UserError
from imle.memory import require_memory

_HELD_OUT = 2**64 // 20  # of the range of keys, for each split
_MOST_RADIANS = 50


@validate_call(config={"arbitrary_types_allowed": True})
def episodes(
    path: Source,
    target: Names,
    episode: str | int = "episode",
    seen: PositiveInt = 2,
    predicted: PositiveInt = 16,
    angles: Names = None,
    columns: Names = None,
    exclude: Names = None,
    separator: str | None = None,
    decimal: Literal[".", ","] | None = None,
    header: StrictBool | PositiveInt | None = None,
    sheet: str | None = None,
    totals: Literal["error", "drop", "keep"] = "error",
) -> Splits:
    """Actions (predicted, ·) given states (seen, ·). About a twentieth of the episodes each validate and test.

    A window never leaves its episode: it repeats the first state before it, and the last action after it.

    Args:
        path: a table, as for `table`, with a row for each step. They are in order within each episode.
        target: the actions' columns. A row's action is the one that was taken in its state.
        episode: the column that says which episode a row is of.
        angles: the states that are angles, in radians.
        columns, exclude: which of the other columns are states; all by default.
    """
    if not (first := [str(episode), *listed(target)])[1:]:
        raise UserError("name the actions' columns with data.target=[…]")
    with naming(path):
        dialect = Dialect(separator, decimal, header, match_case=True, sheet=sheet)
        reader = Reader(path, dialect, dict.fromkeys(first + listed(columns)), None)
        rows, found = reader.read(dict.fromkeys(choose(reader, first, listed(columns), listed(exclude))))
        rows = without_totals(rows, [column.name for column in found[1:] if column.kind == "number"], totals)
        frame, turning = complete(rows, None).frame, {reader.names[reader.find(name)] for name in listed(angles)}
        described = [_described(frame[column.name], column, column.name in turning) for column in found[1:]]
        actions, states = described[: len(first) - 1], described[len(first) - 1 :]
        if not states or turning - {column.name for column in states}:
            raise UserError("an angle must be one of the states" if states else "it has no column for the state")
        numbers = frame[found[0].name].factorize()[0]
        parts = _split(numbers, row_hashes(frame.iloc[:, 1:]))
    require_memory({"lower data.predicted": 16 * len(frame) * (predicted * len(actions) + seen * len(states))})
    past, future = range(1 - seen, 1), range(predicted)
    whole = Split(_windows(frame, actions, numbers, future), conditions=_windows(frame, states, numbers, past))
    schema = replace(_at_steps(actions, future), given=_at_steps(states, past), dialect=reader.dialect)
    train, validation, test = (whole.subset(torch.from_numpy(parts == part)) for part in range(3))
    return Splits(train, validation, test, table=rows, schema=schema)


def _described(cells: pd.Series, column: Column, is_angle: bool) -> Column:
    if column.kind not in ("number", "boolean"):
        raise UserError(f"column {column.name} is a {column.kind}, not a number: data.exclude=[{column.name}]")
    if is_angle and cells.abs().median() > _MOST_RADIANS:
        raise UserError(f"column {column.name} seems to be in degrees: give angles in radians")
    return replace(column.standardised(cells.to_numpy()), is_angle=is_angle)


def _split(numbers: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    """0, 1 or 2 for each row. An episode's own rows decide, and a held-out split is filled until it can be scored."""
    sums = np.zeros(numbers.max() + 1, np.uint64)
    np.add.at(sums, numbers, hashes)
    order, keys = shuffled_order(sums)
    lengths, parts = np.bincount(numbers)[order], np.zeros(len(order), int)
    validation, test = (
        max(int((ends < _HELD_OUT).sum()), 1 + int(steps.cumsum().searchsorted(FEWEST)))
        for ends, steps in ((~keys, lengths[::-1]), (keys, lengths))
    )
    if validation + test >= len(order):
        raise UserError(f"it has {len(order)} episodes, which are too few to hold some out: is data.episode right?")
    parts[order[-validation:]], parts[order[:test]] = 1, 2
    return parts[numbers]


def _windows(frame: pd.DataFrame, columns: Sequence[Column], numbers: np.ndarray, offsets: range) -> Tensor:
    """Encoded, for each row: (rows, offsets, columns)"""
    schema, order, lengths = Schema.of_columns(columns), numbers.argsort(stable=True), np.bincount(numbers)
    ends = lengths.cumsum()[numbers, None]
    places = (order.argsort()[:, None] + offsets).clip(ends - lengths[numbers, None], ends - 1)
    return schema.encode(torch.from_numpy(schema.values(frame))).float()[order[places]]


def _at_steps(columns: Sequence[Column], offsets: range) -> Schema:
    named = (replace(column, name=f"{column.name}[{offset}]") for offset in offsets for column in columns)
    return Schema((len(offsets), len(columns)), tuple(named))
