"""A few hundred points, in NumPy: torch's cost per call would exceed the arithmetic."""

import numpy as np
import torch
from torch import Tensor

from imle.pairwise.best import UNDERFLOW
from imle.pairwise.products import rounding_of_sum

MOST_SCORES = 2**20
_MOST_RIVAL_VALUES = 2**20
_NARROW = 32  # up to here, copying the points is cheaper than another pass over the scores


@np.errstate(all="ignore")
def nearest_if_clear(queries: Tensor, candidates: Tensor) -> tuple[Tensor, Tensor] | None:
    """One product, and direct differences where a runner-up trails by less than the product's rounding.

    None if there are many such, or if values are out of range.
    """
    x, y = queries.numpy(), candidates.numpy()
    (count, width), norms = x.shape, np.einsum("ij,ij->i", y, y)
    if width <= _NARROW:
        left, right = np.empty((count, width + 1), x.dtype), np.empty((width + 1, len(y)), x.dtype)
        left[:, :-1], left[:, -1], right[:-1], right[-1] = x, -0.5, y.T, norms
        scores = left @ right
    else:
        scores = x @ y.T
        scores -= 0.5 * norms
    indices = scores.argmax(1)
    distances, longest = _squared(y.take(indices, 0), x), norms.max()
    if not longest + distances.max() < 1e28:
        return None

    flat, starts = scores.ravel(), np.arange(0, scores.size, len(y))
    winners = starts + indices
    # ‖x‖ is at most the longest ‖y‖ plus the distance, so ‖x‖‖y‖ + ‖y‖²/2 ≤ 2·longest + distance/2.
    limits = flat.take(winners) - (distances + (4 * longest + UNDERFLOW)) * rounding_of_sum(width, queries.dtype)
    flat[winners] = -np.inf
    unclear = (flat.take(starts + scores.argmax(1)) >= limits).nonzero()[0]
    if unclear.size:
        flat[winners[unclear]] = np.inf
        rivals = scores.take(unclear, 0) >= limits.take(unclear)[:, None]
        positions = rivals.ravel().nonzero()[0]
        if positions.size * width > _MOST_RIVAL_VALUES:
            return None
        rows, columns = np.divmod(positions, len(y))
        exact = np.full(rivals.shape, np.inf)
        exact[rows, columns] = _squared(y.take(columns, 0).astype(np.float64), x.take(unclear.take(rows), 0))
        indices[unclear], distances[unclear] = exact.argmin(1), exact.min(1)
    return torch.from_numpy(distances), torch.from_numpy(indices)


def _squared(copy: np.ndarray, others: np.ndarray) -> np.ndarray:
    copy -= others
    return np.einsum("ij,ij->i", copy, copy)
