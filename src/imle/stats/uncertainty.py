"""The sandwich H⁻¹JH⁻¹/n, and the standard errors that follow from it."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
import torch
from torch.distributions import constraints

from imle.models.families.family import Params
from imle.stats.coordinates import Coordinates, bounds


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


def normal_estimates(
    coordinates: Coordinates, vector: np.ndarray, covariance: np.ndarray, columns: Sequence[str]
) -> pd.DataFrame:
    """The values of a `Wald`, by the delta method."""
    free = list(coordinates.transforms)

    def values(at: torch.Tensor) -> tuple[torch.Tensor, ...]:
        params = coordinates.params(at)
        return tuple(params[name] for name in free)

    point, rows = torch.from_numpy(vector), {}
    for name, estimate, jacobian in zip(
        free, values(point), torch.autograd.functional.jacobian(values, point), strict=True
    ):
        error = ((jacobian @ torch.from_numpy(covariance)) * jacobian).sum(-1).sqrt()
        ends = (0, 1) if coordinates.domains[name] is constraints.simplex else bounds(coordinates.domains[name])
        is_linked = not coordinates.transforms[name].codomain.event_dim  # else its values share coordinates
        for label, index in _labels(name, estimate.shape, columns):
            rows[label] = [estimate[index].item(), error[index].item(), *ends, is_linked]
    return pd.DataFrame.from_dict(rows, "index", float, ["estimate", "std_error", "low", "high", "is_linked"])


def sandwich_method(dependent: bool) -> str:
    return "sandwich, " + ("Newey-West for dependent rows" if dependent else "independent rows")


def labelled(draws: Sequence[Params], columns: Sequence[str]) -> pd.DataFrame:
    """A row for each draw, and a column for each value."""
    stacked = {name: torch.stack([draw[name] for draw in draws], -1).numpy() for name in draws[0]}
    return pd.DataFrame(
        {label: row[index] for name, row in stacked.items() for label, index in _labels(name, row.shape[:-1], columns)}
    )


def _labels(name: str, shape: Sequence[int], columns: Sequence[str]) -> Iterator[tuple[str, tuple[int, ...]]]:
    """`scale`, `loc[waiting]`, `cov[0, eruptions, waiting]`: trailing indices that run over columns are named."""
    named = {"loc": 1, "cov": 2, "rho": 2}.get(name, 0) if len(columns) > 1 and shape[-1:] == (len(columns),) else 0
    for index in np.ndindex(*shape):
        if named < 2 or index[-2] + (name == "rho") <= index[-1]:
            parts = [*map(str, index[: len(index) - named]), *(columns[i] for i in index[len(index) - named :])]
            yield name + (f"[{', '.join(parts)}]" if parts else ""), index
