"""The sandwich H⁻¹JH⁻¹/n, and the standard errors that follow from it.

Where few rows bear on a parameter, their own H and J are noisy and too small. So both are mixed with what the
fitted model expects, which counts as much as `PRIOR_ROWS` rows for each parameter.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
import torch
from torch.distributions import constraints

from imle.models.families.family import INVERSE, Params
from imle.objectives.mmd import MASS
from imle.stats.coordinates import Coordinates, bounds
from imle.stats.intervals import RECIPROCAL

PRIOR_ROWS = 10


def expected_share(leverage: np.ndarray) -> np.ndarray:
    """The model's share in H and J, for a row of this leverage. It is 0 where it would be too small to matter."""
    leverage = np.minimum(leverage, 1)
    return ((PRIOR_ROWS * leverage / (PRIOR_ROWS * leverage + 1 - leverage) - 0.05) / 0.95).clip(0, 1)


def freedom(rows: float, fitted: int) -> float:
    """Of Student's t. A robust spread is about as steady as a classical one of 0.6 times the rows."""
    return max(1, 0.6 * (rows - fitted))


def variance_of_sum(terms: np.ndarray, dependent: bool = False) -> np.ndarray:
    """From the terms (n, p), in their order."""
    terms = terms - terms.mean(0)
    return len(terms) * _long_run_covariance(terms) if dependent else terms.T @ terms


def sandwich(hessian: np.ndarray, meat: np.ndarray) -> np.ndarray:
    """The covariance of an estimate, from that of the loss's gradient."""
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
) -> tuple[pd.DataFrame, np.ndarray]:
    """The values of a `Wald` and their covariance, by the delta method. That of the vector is `off_the_fold`."""
    free = [name for name in coordinates.transforms if name != MASS]

    def values(at: torch.Tensor) -> tuple[torch.Tensor, ...]:
        params = coordinates.params(at)
        return tuple(params[name] for name in free)

    point, rows, slopes = torch.from_numpy(coordinates.off_the_fold(vector)), {}, []
    found = values(torch.from_numpy(vector)), values(point), torch.autograd.functional.jacobian(values, point)
    for name, estimate, moved, jacobian in zip(free, *found, strict=True):
        if (domain := coordinates.domains[name]) is INVERSE:  # whose reciprocal keeps its error
            jacobian = jacobian * (estimate / moved) ** 2
        ends = (0, 1) if domain is constraints.simplex else bounds(domain)
        is_linked = not coordinates.transforms[name].codomain.event_dim  # else its values share coordinates
        for label, index in _labels(name, estimate.shape, columns):
            rows[label] = [estimate[index].item(), np.nan, *ends, RECIPROCAL if domain is INVERSE else is_linked]
            slopes.append(jacobian[index].numpy())
    table = pd.DataFrame.from_dict(rows, "index", float, ["estimate", "std_error", "low", "high", "is_linked"])
    covariance = np.array(slopes) @ covariance @ np.array(slopes).T
    return table.assign(std_error=np.sqrt(covariance.diagonal())), covariance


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
