"""What a regression is given beside its response: columns of numbers and categories, and a value for each row."""

from typing import Any

import numpy as np
import pandas as pd

from imle.errors import UserError
from imle.stats.inputs import as_matrix

_MOST_REPEATED = 200_000


def with_indicators(X: Any, states: dict[str, Any]) -> Any:
    """A DataFrame's columns of text or categories become one such as `site=b` for each level but the first."""
    if not isinstance(X, pd.DataFrame):
        return X
    X = X.infer_objects()
    if not (texts := [name for name, kind in X.dtypes.items() if kind.kind == "O" or str(name) in states]):
        return X
    from imle.data.expressions import as_category
    from imle.data.formulas import check_width

    parts = {str(name): X[name].to_numpy() for name in X}
    for name in texts:
        try:
            parts[str(name)] = as_category(X[name], states.setdefault(str(name), {}))
        except (TypeError, UserError) as error:
            raise UserError(f"column {name}: {error}") from error
    check_width(sum(len(state["levels"]) for state in states.values()))
    columns = (
        pd.get_dummies(pd.DataFrame({name: part}), prefix_sep="=", drop_first=True) for name, part in parts.items()
    )
    return pd.concat(columns, axis=1)


def for_each_row(values: Any, count: int, name: str) -> np.ndarray:
    """One number for all rows, or one for each."""
    try:
        column = as_matrix(np.full(count, values) if np.isscalar(values) else np.asarray(values))
    except UserError as error:
        raise UserError(f"{name}: {error}") from error
    if column.shape != (count, 1):
        raise UserError(f"{name} must have a number for each of the {count:,} rows, but has shape {np.shape(values)}")
    if name != "offset" and (column < 0).any():
        raise UserError(f"{name} cannot be negative, as it is in row {(column < 0).argmax()}")
    if name == "trials" and (is_odd := column != column.round()).any():
        raise UserError(f"trials must be whole numbers, but row {is_odd.argmax()} has {column[is_odd][0]:g}")
    return column[:, 0]


def repeated(counts: np.ndarray) -> np.ndarray:
    """Each row's number as often as it counts, or in that proportion if the counts are very large."""
    total = counts.sum()
    ends = np.cumsum(counts * (np.clip(total, len(counts), max(len(counts), _MOST_REPEATED)) / total))
    return np.repeat(np.arange(len(counts)), np.diff(np.floor(ends + 0.5), prepend=0).astype(int))
