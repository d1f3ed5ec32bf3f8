"""A user's own table as a data set, with its columns chosen and described."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd
from pydantic import PositiveInt, StrictBool

from imle.data.identifiers import MOST_CATEGORIES, empty_rare_numbers, without_free_text, without_identifiers
from imle.data.schema import Column, Dialect, Kind, Schema
from imle.data.splits import Splits
from imle.data.support import ANYTHING, Support
from imle.data.table_reader import Reader, Source, complete, naming, without_notes
from imle.data.table_splits import split_rows
from imle.data.text_tables import filled
from imle.data.totals import without_totals
from imle.errors import UserError

Names = Sequence[str | int] | str | int | None

_MOST_CATEGORIES, _SECONDS_A_DAY, _LARGEST = 200, 86_400, 1e30


def table(
    path: Source,
    columns: Names = None,
    missing: Literal["error", "drop"] | None = None,
    separator: str | None = None,
    decimal: Literal[".", ","] | None = None,
    header: StrictBool | PositiveInt | None = None,
    target: Names = None,
    exclude: Names = None,
    kinds: Mapping[str | int, Kind] | Sequence[tuple[str, Kind]] | None = None,
    totals: Literal["error", "drop", "keep"] = "error",
    missing_marks: Names = None,
    day_first: bool | None = None,
    match_case: bool | None = None,
    quotes: bool | None = None,
    sheet: str | None = None,
    synthetic: bool = False,
    like: Schema | None = None,
    format_1: bool = False,
    formula: str | None = None,
) -> Splits:
    """A family is fitted to all rows. For a network about 80% train, and 10% each validate and test.

    Args:
        path: CSV or TSV as people save them, .xlsx, Parquet or .npy; or a DataFrame.
        columns, exclude: names, in any letter case; all named columns by default. Those of an .npy are x0, x1, …
        target: the columns to model, given the others.
        formula: a regression's, which then says what the target and the columns are.
        kinds: for columns whose kind is not to be found from their cells.
        missing, totals: what to do about rows with a missing value, and about a row that is the sum of the others.
        synthetic: read it for a `Chain`, which models categories and missing values, and never sees identifiers; or
            with a target for a committee, which takes missing inputs and leaves out the rows that have no target.
        like: the schema of a run, whose columns, kinds and encoding then hold.
        format_1: split as runs of that format did, by the number of rows.

    The other arguments are a `Dialect`'s.
    """
    dialect = Dialect(separator, decimal, header, quotes, day_first, match_case, listed(missing_marks), sheet)
    if formula:
        if target is not None or columns is not None:
            raise UserError("a formula names its own columns: leave out data.target and data.columns")
        from imle.data.formulas import columns_of

        target, columns = columns_of(formula)
    targets, known = listed(target), like.all_columns if like else ()
    set_kinds = {str(name): kind for name, kind in dict(kinds or {}).items()}
    wanted = {column.name: column.kind for column in known} or dict.fromkeys(targets + listed(columns)) | set_kinds
    with naming(path):
        reader = Reader(path, dialect, wanted, like.dialect if like else None)
        chosen: dict[int, Any] = {reader.find(column.name): column for column in known}
        if not known:
            by_hand = {reader.find(name): kind for name, kind in set_kinds.items()}
            chosen = {index: by_hand.get(index) for index in choose(reader, targets, listed(columns), listed(exclude))}
        rows, found = reader.read(chosen)
        numeric = [column.name for column in found if column.kind in ("number", "integer")]
        rows = without_totals(rows, numeric, totals)
        predicts = synthetic and bool(targets)
        if synthetic and not predicts:
            found = found if known else without_identifiers(rows.frame, found, [*chosen.values()])
            rows = without_notes(rows)
            empty_rare_numbers(rows.frame)
        inputs = rows.frame.columns[len(targets) :]
        may_lack = () if missing else inputs if predicts else like.may_lack if like else inputs if synthetic else ()
        rows = complete(rows, missing or ("drop" if predicts else "error"), may_lack)
        if like and known:
            schema = like
        elif predicts:
            schema = _of_prediction(rows.frame, found, [*chosen.values()], len(targets), reader.dialect)
        elif synthetic:
            schema = Schema.of_columns([_with_support(rows.frame, column) for column in found], dialect=reader.dialect)
        else:
            schema = _schema(rows.frame, found, [*chosen.values()], len(targets), reader.dialect)
    train, validation, test = split_rows(rows.frame, schema, format_1)
    return Splits(train, validation, test, table=rows, schema=schema)


def listed(names: Names) -> list[str]:
    return [] if names is None else [str(names)] if isinstance(names, str | int) else list(map(str, names))


def choose(reader: Reader, targets: list[str], wanted: list[str], excluded: list[str]) -> list[int]:
    """The targets first. A column without a name is a row index if it comes first, and else may not be passed over."""
    for index, name in enumerate(() if wanted else reader.names):
        if index and not name and filled(reader.cells[index]).any():
            raise UserError(f"column {index + 1} has values but no name: name it, or choose with data.columns=[…]")
    first, left_out = list(map(reader.find, targets)), set(map(reader.find, excluded))
    chosen = [index for index in map(reader.find, wanted or filter(None, reader.names)) if index not in left_out]
    if not chosen or len(set(chosen)) < len(chosen) or len(set(first)) < len(first):
        raise UserError("choose at least one column, and each only once")
    return first + chosen


def _schema(frame: pd.DataFrame, found: list[Column], by_hand: list[Any], targets: int, dialect: Dialect) -> Schema:
    columns = []
    for index, column in enumerate(map(partial(_describe, frame), found, by_hand, strict=True)):
        if len(column.levels) != 1:
            columns.append(column)
        elif index < targets:
            raise UserError(f"the target {column.name} is the same in every row")
        else:
            logging.getLogger(__name__).warning(f"Left out column {column.name}, which is the same in every row.")
            del frame[column.name]
    if len(columns) == targets:
        raise UserError(f"it has no {'other column for the target to depend on' if targets else 'column that varies'}")
    given = Schema.of_columns(columns[targets:]) if targets else None
    return Schema.of_columns(columns[: targets or None], given=given, dialect=dialect)


def _of_prediction(
    frame: pd.DataFrame, found: list[Column], by_hand: list[Any], targets: int, dialect: Dialect
) -> Schema:
    responses = [_with_support(frame, column, is_response=True) for column in found[:targets]]
    for column in (
        column for column in responses if len(column.levels) > min(MOST_CATEGORIES, max(9, len(frame) // 2))
    ):
        raise UserError(f"the target {column.name} holds {len(column.levels):,} different texts, too many to predict")
    if not (inputs := without_free_text(frame, found[targets:], by_hand[targets:])):
        raise UserError("it has no other column for the target to depend on")
    given = [replace(_with_support(frame, column), support=ANYTHING) for column in inputs]
    return Schema.of_columns(responses, given=Schema.of_columns(given), dialect=dialect)


def _with_support(frame: pd.DataFrame, column: Column, is_response: bool = False) -> Column:
    if column.kind == "category":
        levels = _used_levels(frame, column.name)
        places = tuple(map(float, range(len(levels))))
        return replace(column, levels=levels, support=Support(places, None, (1, 1), frame[column.name].hasnans))
    values = frame[column.name].to_numpy()
    support = Support.of(values, _SECONDS_A_DAY if column.kind == "date" else 1, is_response)
    known = values[~np.isnan(values)]
    if (largest := np.abs(known).max(initial=0)) > _LARGEST:
        raise UserError(f"column {column.name} holds {largest:g}: if that marks a gap, list it in data.missing_marks")
    if column.kind == "number" and len(known) and _are_whole(known):
        column = replace(column, kind="integer")
    if len(known):
        # About the middle half's mean, so that a long tail does not cost the small values their digits in float32.
        centre = np.sort(known)[len(known) // 4 : len(known) - len(known) // 4].mean(dtype=float).item()
        column = replace(column.standardised(known), centre=centre)
    return replace(column, support=support)


def _used_levels(frame: pd.DataFrame, name: str) -> tuple[str, ...]:
    cells = frame[name].array
    if not (is_used := np.bincount(cells.codes + 1, minlength=len(cells.categories) + 1)[1:] > 0).all():
        frame[name] = cells.set_categories(cells.categories[is_used])
    return tuple(frame[name].cat.categories)


def _describe(frame: pd.DataFrame, column: Column, by_hand: Kind | None) -> Column:
    values, name = frame[column.name], column.name
    if column.kind == "category":
        levels = _used_levels(frame, name)
        if len(levels) > min(_MOST_CATEGORIES, max(2, len(values) // (1 if by_hand else 2))):
            raise UserError(
                f"column {name} holds text with {len(levels):,} different values in {len(values):,} rows, such as "
                f"{levels[0][:40]!r}, which are too many for categories. data.exclude=[{name}] leaves it out, and "
                f"data.kinds={{{name}:number}} reads it as numbers"
            )
        return replace(column, levels=levels)
    if column.kind == "number" and not by_hand and _are_whole(values.to_numpy()[:99]) and _are_whole(values.to_numpy()):
        column = replace(column, kind="integer")
    return column.standardised(values.to_numpy())


def _are_whole(values: np.ndarray) -> bool:
    return values.dtype.kind == "i" or bool(((values == values.round()) & (np.abs(values) < 2**63)).all())
