"""A regression's covariates as the solver sees them: free of their units, and of columns that add nothing."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.special import chdtri

from imle.errors import UserError
from imle.models.families.gaussian import concentrate, moments, squared_mahalanobis
from imle.objectives.kernels import column_spreads, subsample

_BLOCK = 2**15
_COLLINEAR = 1e-6  # the share of a column's length that the ones before it may leave
_CLOUD_ROWS = 2000


class Design:
    """`values @ v` is the predictor whose intercept and coefficients are `basis @ v`. Its columns are orthogonal.

    standard: the columns, less their medians and over their robust spreads.
    dropped: what is wrong with each column that was left out, by its position.
    """

    def __init__(self, x: np.ndarray, names: Sequence[str], fit_intercept: bool, is_counted: np.ndarray) -> None:
        count, width = x.shape
        if count <= width + fit_intercept:
            raise UserError(
                f"too few rows: {width + fit_intercept} coefficients need more rows than that, "
                f"and the data have {count} sample{'s' * (count != 1)}"
            )
        centre, spread = np.median(x, axis=0), column_spreads(torch.from_numpy(x)).numpy()
        self.spread, self.values = spread, np.ones((count, 1 + width))
        # Clipped so that the squares of markers such as 1e300 stay finite.
        self.values[:, 1:] = self.standard = (x - centre).clip(-1e50 * spread, 1e50 * spread) / spread
        self.basis = np.diag(np.append(1, 1 / spread))
        if fit_intercept:
            self.basis[0, 1:] = -centre / spread
        else:
            self.values += np.append(-1, centre / spread)
        # Far rows are shortened, which keeps the rank. One of them alone would make all columns look alike.
        lengths = np.sqrt(np.einsum("ij,ij->i", self.values, self.values))
        self.damping = is_counted / np.maximum(1, lengths / (3 * np.median(lengths) or 1))
        root = self._root(self.damping)
        self.dropped = _dependent_columns(root, names, fit_intercept)
        kept = [0] * fit_intercept + [1 + column for column in range(width) if column not in self.dropped]
        if not kept:
            raise UserError("every column is 0 and there is no intercept, so there is nothing to fit")
        self._rotate(np.eye(1 + width)[:, kept] @ np.linalg.inv(np.linalg.qr(root[:, kept], "r")))

    def balance(self, slopes: np.ndarray, vector: np.ndarray) -> np.ndarray:
        """Makes the columns orthogonal where each row counts by its slope squared. Returns `vector` in them."""
        root = self._root(slopes + 0.03 * slopes.mean() * self.damping)
        self._rotate(np.linalg.inv(root))
        return root @ vector

    def _root(self, factors: np.ndarray) -> np.ndarray:
        """R of the QR decomposition of the scaled rows, over √n."""
        blocks = (slice(start, start + _BLOCK) for start in range(0, len(factors), _BLOCK))
        scaled = (self.values[block] * factors[block, None] for block in blocks)
        roots = [np.linalg.qr(rows, "r") for rows in scaled]
        return np.linalg.qr(np.concatenate(roots), "r") / len(factors) ** 0.5

    def _rotate(self, matrix: np.ndarray) -> None:
        self.values, self.basis = self.values @ matrix, self.basis @ matrix


def _dependent_columns(root: np.ndarray, names: Sequence[str], fit_intercept: bool) -> dict[int, str]:
    lengths = np.linalg.norm(root, axis=0)
    kept, dropped = [0] * fit_intercept, {}
    span = root[:, kept] / lengths[kept]
    for column, name in enumerate(names, 1):
        rest = root[:, column] - span @ (span.T @ root[:, column])
        rest -= span @ (span.T @ rest)
        if np.linalg.norm(rest) > _COLLINEAR * lengths[column]:
            kept, span = [*kept, column], np.column_stack([span, rest / np.linalg.norm(rest)])
            continue
        parts = np.abs(np.linalg.lstsq(root[:, kept], root[:, column])[0]) * lengths[kept]
        others = [names[k - 1] for k, part in zip(kept, parts, strict=True) if k and part > 1e-4 * lengths[column]]
        dropped[column - 1] = f"column {name} is " + (f"collinear with {', '.join(others)}" if others else "constant")
    return dropped


def leverage_weights(standard: np.ndarray, members: np.ndarray | None = None) -> np.ndarray:
    """1 for rows within the cloud of the covariates, falling to 0 outside it, by robust Mahalanobis distance.

    The cloud is that of the rows `members`, by default all.
    """
    some = subsample(torch.from_numpy(standard if members is None else standard[members]), _CLOUD_ROWS)
    centre, spread = np.median(some, axis=0), column_spreads(some).numpy()
    cloud = some.numpy()
    # A column that is mostly one value, as a category's is, would make the cloud flat. It is judged alone.
    ordered, most = np.sort(cloud, axis=0), (len(cloud) - 1) * 2 // 5
    is_spread = (ordered[most:] != ordered[: len(cloud) - most]).all(0) & (len(cloud) > 5 * cloud.shape[1])
    width = max(1, is_spread.sum())
    near, far = chdtri(width, 0.01), chdtri(width, 1e-6)
    distances = np.square((standard[:, ~is_spread] - centre[~is_spread]) / np.maximum(1, spread[~is_spread]))
    distances = distances.max(1, initial=0)
    if is_spread.any():
        cloud, spread = cloud[:, is_spread], spread[is_spread]
        loc, cov = concentrate(cloud, centre[is_spread], spread)
        for _ in range(3):  # the tight majority is too small a sample, so the rows near it join
            own = squared_mahalanobis(cloud, loc, cov)
            loc, cov = moments(cloud[own * chdtri(width, 0.5) <= near * np.median(own)], spread)
        distances = np.maximum(distances, squared_mahalanobis(standard[:, is_spread], loc, cov))
    return np.square(1 - np.square(((distances - near) / (far - near)).clip(0, 1)))
