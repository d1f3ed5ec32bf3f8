"""The sandwich H⁻¹JH⁻¹/n, and the table of estimates that follows from it."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
import torch
from scipy.special import ndtri
from torch.distributions import constraints

from imle.errors import UserError
from imle.models.families.family import Params
from imle.stats.coordinates import Coordinates


def sandwich(hessian: np.ndarray, gradients: np.ndarray, dependent: bool, simulated: np.ndarray | None) -> np.ndarray:
    """The covariance of an estimate.

    Args:
        gradients: (n, p), of each row's loss, in the rows' order.
        simulated: (draws, p), the mean gradient under other draws of the model's noise, if it has any.
    """
    gradients = gradients - gradients.mean(0)
    count = len(gradients)
    meat = (_long_run_covariance(gradients) if dependent else gradients.T @ gradients / count) / (count - len(hessian))
    if simulated is not None:
        meat += np.cov(simulated.T)
    bread = np.linalg.inv(hessian)
    return bread @ meat @ bread


def _long_run_covariance(series: np.ndarray) -> np.ndarray:
    """Newey and West's, after an AR(1) filter (Andrews and Monahan, 1992): alone it comes out too small."""
    persistence = _autocorrelation(series)
    rest = series[1:] - persistence * series[:-1]
    count, rho = len(rest), np.abs(_autocorrelation(rest)).max()
    lags = min(count - 1, int(1.1447 * (4 * rho**2 / (1 - rho**2) ** 2 * count) ** (1 / 3)) + 1)  # Andrews' rule
    total = rest.T @ rest
    for lag in range(1, lags + 1):
        products = rest[lag:].T @ rest[:-lag]
        total += (1 - lag / (lags + 1)) * (products + products.T)
    return total / count / np.outer(1 - persistence, 1 - persistence)


def _autocorrelation(series: np.ndarray) -> np.ndarray:
    return ((series[1:] * series[:-1]).sum(0) / (np.square(series).sum(0) + 1e-300)).clip(-0.97, 0.97)


def estimates_table(
    coordinates: Coordinates, vector: np.ndarray, covariance: np.ndarray, level: float, columns: Sequence[str]
) -> pd.DataFrame:
    """A row for each free value: estimate, std_error, lower, upper. Intervals stay within the value's range."""
    check_level(level)
    free = list(coordinates.transforms)

    def values(at: torch.Tensor) -> tuple[torch.Tensor, ...]:
        params = coordinates.params(at)
        return tuple(params[name] for name in free)

    point, quantile = torch.from_numpy(vector), ndtri((1 + level) / 2)
    margin = torch.from_numpy(quantile * np.sqrt(covariance.diagonal()))
    parts = (
        values(point),
        torch.autograd.functional.jacobian(values, point),
        values(point - margin),
        values(point + margin),
    )
    rows = {}
    for name, estimate, jacobian, lower, upper in zip(free, *parts, strict=True):
        error = ((jacobian @ torch.from_numpy(covariance)) * jacobian).sum(-1).sqrt()
        codomain = coordinates.transforms[name].codomain
        if codomain.event_dim:  # its values share coordinates, so the delta method serves
            lower, upper = estimate - quantile * error, estimate + quantile * error
        if codomain is constraints.simplex:
            lower, upper = lower.clamp(0, 1), upper.clamp(0, 1)
        for label, index in _labels(name, estimate.shape, columns):
            rows[label] = [value[index].item() for value in (estimate, error, lower, upper)]
    return pd.DataFrame.from_dict(rows, orient="index", columns=["estimate", "std_error", "lower", "upper"])


def draws_table(draws: pd.DataFrame, level: float) -> pd.DataFrame:
    """The same table from draws of a posterior or a bootstrap, with their mean as the estimate."""
    check_level(level)
    lower, upper = draws.quantile((1 - level) / 2), draws.quantile((1 + level) / 2)
    return pd.DataFrame({"estimate": draws.mean(), "std_error": draws.std(), "lower": lower, "upper": upper})


def labelled(draws: Sequence[Params], columns: Sequence[str]) -> pd.DataFrame:
    """A row for each draw, and a column for each value."""
    stacked = {name: torch.stack([draw[name] for draw in draws], -1).numpy() for name in draws[0]}
    return pd.DataFrame(
        {label: row[index] for name, row in stacked.items() for label, index in _labels(name, row.shape[:-1], columns)}
    )


def check_level(level: float) -> None:
    if not 0 < level < 1:
        raise UserError(f"level must lie between 0 and 1, such as 0.95, not {level}")


def _labels(name: str, shape: Sequence[int], columns: Sequence[str]) -> Iterator[tuple[str, tuple[int, ...]]]:
    """`scale`, `loc[waiting]`, `cov[0, eruptions, waiting]`: trailing indices that run over columns are named."""
    named = {"loc": 1, "cov": 2, "rho": 2}.get(name, 0) if len(columns) > 1 and shape[-1:] == (len(columns),) else 0
    for index in np.ndindex(*shape):
        if named < 2 or index[-2] + (name == "rho") <= index[-1]:
            parts = [*map(str, index[: len(index) - named]), *(columns[i] for i in index[len(index) - named :])]
            yield name + (f"[{', '.join(parts)}]" if parts else ""), index
