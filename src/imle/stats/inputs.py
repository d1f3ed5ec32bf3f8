"""What the estimators are given: rows of numbers, and a family."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from imle.errors import UserError
from imle.models.families import built_in
from imle.models.families.black_box import BlackBox
from imle.models.families.family import Counts, Family
from imle.models.families.simulator import Simulator

FAMILIES: dict[str, type[Family]] = {
    name: kind
    for name, kind in built_in(Family).items()
    if kind.fitted_as == "family" and kind not in (Counts, Simulator, BlackBox)
}


def as_family(model: str | Family) -> Family:
    if isinstance(model, Family):
        return model
    if callable(model):
        raise UserError(
            "wrap your function: BlackBox(function, bounds={'name': (low, high)}), or Simulator if it is in torch"
        )
    return named(model, FAMILIES, ", or pass a Simulator or a BlackBox")()


def named[Kind](model: object, kinds: Mapping[str, Kind], advice: str = "") -> Kind:
    name = str(model).lower().replace("-", "_").replace(" ", "_")
    if name not in kinds:
        raise UserError(f"there is no model {model!r}: choose from {', '.join(kinds)}{advice}")
    return kinds[name]


def check_numeric(data: Any) -> None:
    if isinstance(data, pd.Series | pd.DataFrame):
        for name, kind in pd.DataFrame(data).infer_objects().dtypes.items():
            if not pd.api.types.is_numeric_dtype(kind):
                raise UserError(f"column {name!r} is not numeric, but {kind}")


def as_matrix(data: Any) -> np.ndarray:
    """A float64 copy (n, d) of an array, list, tensor, Series or DataFrame, with every value finite."""
    if isinstance(data, Tensor):
        data = data.numpy(force=True)
    check_numeric(data)
    if isinstance(data, pd.Series | pd.DataFrame):
        data = data.to_numpy(float, na_value=np.nan)
    try:
        if np.iscomplexobj(data):
            raise TypeError("they are complex")
        x: np.ndarray = np.array(np.ma.asarray(data, dtype=float).filled(np.nan), order="C")
    except (TypeError, ValueError) as error:
        raise UserError(f"the data must be real numbers in rows of equal length: {error}") from error
    if x.ndim not in (1, 2) or x.size == 0:
        raise UserError(f"the data must have shape (rows,) or (rows, columns) and not be empty, but have {x.shape}")
    x = x.reshape(len(x), -1)
    if len(bad := np.flatnonzero(~np.isfinite(x).all(1))):
        raise UserError(f"{len(bad):,} rows hold NaN or infinity, first row {bad[0]}: drop or fill them yourself")
    return x


def check_draws(draws: object, name: str = "draws") -> None:
    if not isinstance(draws, Integral) or not 2 <= int(draws) <= 10**6:
        raise UserError(f"{name} must be a whole number from 2 to 1,000,000, not {draws!r}")


def column_names(data: Any) -> list[Any] | None:
    if isinstance(data, pd.DataFrame):
        return list(data.columns)
    return [data.name] if isinstance(data, pd.Series) and data.name is not None else None
