"""From raw columns to the normal scores of their ranks."""

import numpy as np
from scipy.special import ndtr, ndtri

_SWEEPS = 20


def has_many_ties(x: np.ndarray) -> bool:
    """Whether in some column of x (n, d) two rows tie over once in a hundred times."""
    pairs = max(np.square(np.unique(column, return_counts=True)[1]).sum() - len(x) for column in x.T)
    return bool(pairs > 0.01 * len(x) ** 2)


def normal_scores(x: np.ndarray, rng: np.random.Generator | None = None) -> np.ndarray:
    """Φ⁻¹(rank / (n + 1)). Tied values share the mean of their ranks or, with `rng`, are spread over them.

    Shared ranks overstate the dependence, and ranks at random understate it. So each tied value is drawn given the
    other columns, as a Gaussian copula would place it, in turns with estimating that copula.
    """
    count, width = x.shape
    below, upto = np.stack([_counts_below(column) for column in x.T], -1)
    scores = ndtri((below + upto + 1) / 2 / (count + 1))
    if rng is None:
        return scores
    low, high = (ndtri((rank + 0.5) / (count + 1)) for rank in (below, upto))
    for _ in range(_SWEEPS):
        precision = np.linalg.inv(np.cov(scores.T) + 1e-4 * np.eye(width))
        for column, row in enumerate(precision):
            mean, deviation = scores[:, column] - scores @ row / row[column], row[column] ** -0.5
            bounds = low[:, column], high[:, column]
            first, last = (ndtr((bound - mean) / deviation) for bound in bounds)
            scores[:, column] = (mean + deviation * ndtri(first + (last - first) * rng.random(count))).clip(*bounds)
    return normal_scores(scores)


def _counts_below(column: np.ndarray) -> np.ndarray:
    """(2, n): how many values are less than each, and how many are at most it."""
    _, places, counts = np.unique(column, return_inverse=True, return_counts=True)
    upto = counts.cumsum()
    return np.array([upto - counts, upto]).take(places, 1)
