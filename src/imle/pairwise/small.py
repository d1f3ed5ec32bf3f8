"""A few hundred points, where torch's cost per call would exceed the arithmetic."""

import numpy as np
import torch
from torch import Tensor

from imle.pairwise.best import UNDERFLOW
from imle.pairwise.screens import rounding_of_sum

MOST_SCORES = 2**20


def nearest_if_clear(queries: Tensor, candidates: Tensor) -> tuple[Tensor, Tensor, Tensor] | None:
    """One product, and a check that each runner-up trails by more than the product's rounding.

    Returns distances, indices and the rows that were too close to call; or None for values out of range.
    """
    x, y = queries.numpy(), candidates.numpy()
    with np.errstate(all="ignore"):
        norms = np.einsum("ij,ij->i", y, y)
        scores = x @ y.T
        scores -= 0.5 * norms
        indices = scores.argmax(1)
        difference = y.take(indices, 0)
        difference -= x
        distances = np.einsum("ij,ij->i", difference, difference)
        longest = norms.max()
        if not longest + distances.max() < 1e28:
            return None
    flat, winners = scores.ravel(), np.arange(0, scores.size, len(y))
    leads = flat[winners + indices]
    flat[winners + indices] = -np.inf
    leads -= flat[winners + scores.argmax(1)]
    # ‖x‖ is at most the longest ‖y‖ plus the distance, so ‖x‖‖y‖ + ‖y‖²/2 ≤ 2·longest + distance/2.
    margins = (4 * longest + UNDERFLOW + distances) * rounding_of_sum(x.shape[1], queries.dtype)
    unclear = (leads <= margins).nonzero()[0]
    return torch.from_numpy(distances), torch.from_numpy(indices), torch.from_numpy(unclear)
