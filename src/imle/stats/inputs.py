"""What the estimators are given: rows of numbers, and a family."""

from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from imle import models
from imle.errors import UserError
from imle.models.family import Family

FAMILIES: dict[str, type[Family]] = {
    "gaussian": models.Gaussian,
    "gaussian_mixture": models.GaussianMixture,
    "cauchy": models.Cauchy,
    "uniform": models.Uniform,
    "exponential": models.Exponential,
    "gamma": models.Gamma,
    "beta": models.Beta,
    "pareto": models.Pareto,
    "poisson": models.Poisson,
    "binomial": models.Binomial,
    "geometric": models.Geometric,
    "g_and_k": models.GAndK,
    "spike": models.Spike,
}


def as_family(model: str | Family) -> Family:
    if isinstance(model, Family):
        return model
    if callable(model):
        raise UserError("wrap your function with its starting values: Simulator(function, {'name': value})")
    name = str(model).lower().replace("-", "_").replace(" ", "_")
    if name not in FAMILIES:
        raise UserError(f"there is no model {model!r}: choose from {', '.join(FAMILIES)}, or pass a Simulator")
    return FAMILIES[name]()


def as_matrix(data: Any) -> np.ndarray:
    """A float64 copy (n, d) of an array, list, tensor, Series or DataFrame, with every value finite."""
    if isinstance(data, Tensor):
        data = data.numpy(force=True)
    if isinstance(data, pd.Series | pd.DataFrame):
        frame = pd.DataFrame(data)
        for name, kind in frame.infer_objects().dtypes.items():
            if not pd.api.types.is_numeric_dtype(kind):
                raise UserError(f"column {name!r} is not numeric, but {kind}")
        data = frame.to_numpy(float, na_value=np.nan)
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


def column_names(data: Any) -> list[Any] | None:
    if isinstance(data, pd.DataFrame):
        return list(data.columns)
    return [data.name] if isinstance(data, pd.Series) and data.name is not None else None
