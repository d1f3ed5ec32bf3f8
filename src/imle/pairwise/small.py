"""A few hundred points, in NumPy: torch's cost per call would exceed the arithmetic."""

import numpy as np
import torch
from torch import Tensor

from imle.pairwise.best import TOLERANCE, UNDERFLOW
from imle.pairwise.products import rounding_of_sum

MOST_SCORES = 2**20
_MOST_RIVAL_VALUES = 2**20
_FLOAT64_WIDTH = 4  # up to here, a product in float64 is cheaper than checking one in float32
_COPY_WIDTH = 32  # up to here, copying the points is cheaper than another pass over the scores


@np.errstate(all="ignore")
def nearest_if_clear(queries: Tensor, candidates: Tensor) -> tuple[Tensor, Tensor] | None:
    """One product, and direct differences where its rounding could have picked the wrong candidate.

    None if there are many such rivals, or if values are out of range.
    """
    x, y = queries.numpy(), candidates.numpy()
    (count, width), given = x.shape, x.dtype
    dtype, kind = (torch.float64, np.float64) if width <= _FLOAT64_WIDTH else (queries.dtype, given)
    if width <= _COPY_WIDTH:
        left, right = np.empty((count, width + 1), kind), np.empty((width + 1, len(y)), kind)
        left[:, :-1], left[:, -1], right[:-1] = x, -0.5, y.T
        norms = np.einsum("ij,ij->j", right[:-1], right[:-1], out=right[-1])
        x, y, scores = x.astype(kind, copy=False), y.astype(kind, copy=False), left @ right
    else:
        norms, scores = np.einsum("ij,ij->i", y, y), x @ y.T
        scores -= 0.5 * norms
    indices = scores.argmax(1)
    distances, longest = _squared(y.take(indices, 0), x), norms.max()
    if not 1e-20 < longest + distances.max() < 1e28:
        return None
    # ‖x‖ is at most the longest ‖y‖ plus the distance, so ‖x‖‖y‖ + ‖y‖²/2 ≤ 2·longest + distance/2.
    reach, rounding = 4 * longest + UNDERFLOW, rounding_of_sum(width, dtype)
    is_certain = 2 * rounding * (reach + (least := distances.min())) < TOLERANCE * least
    if not (is_certain or _settle_rivals(x, y, scores, (distances + reach) * rounding, distances, indices)):
        return None
    return torch.from_numpy(distances.astype(given, copy=False)), torch.from_numpy(indices)


def _settle_rivals(
    x: np.ndarray, y: np.ndarray, scores: np.ndarray, margins: np.ndarray, distances: np.ndarray, indices: np.ndarray
) -> bool:
    """Corrects `distances` and `indices` where a runner-up is within the margin, unless too many are."""
    flat, starts = scores.ravel(), np.arange(0, scores.size, len(y))
    winners = starts + indices
    limits = flat.take(winners) - margins
    flat[winners] = -np.inf
    unclear = (flat.take(starts + scores.argmax(1)) >= limits).nonzero()[0]
    if unclear.size:
        flat[winners[unclear]] = np.inf
        rivals = scores.take(unclear, 0) >= limits.take(unclear)[:, None]
        rows, columns = np.divmod(rivals.ravel().nonzero()[0], len(y))
        if rows.size * x.shape[1] > _MOST_RIVAL_VALUES:
            return False
        exact = np.full(rivals.shape, np.inf)
        exact[rows, columns] = _squared(y[columns].astype(np.float64), x[unclear.take(rows)])
        indices[unclear], distances[unclear] = exact.argmin(1), exact.min(1)
    return True


def _squared(copy: np.ndarray, others: np.ndarray) -> np.ndarray:
    copy -= others
    return np.einsum("ij,ij->i", copy, copy)
