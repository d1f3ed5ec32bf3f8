"""Derivatives from a function's values at a few points around each place."""

from functools import cache
from itertools import combinations

import numpy as np


@cache
def stencil(width: int) -> np.ndarray:
    """The offsets 0, ±e_i and ±(e_i + e_j)."""
    axes = np.eye(width)
    ahead = np.array([*axes, *(a + b for a, b in combinations(axes, 2))])
    return np.r_[np.zeros((1, width)), ahead, -ahead]


def derivatives(around: np.ndarray, width: int, step: float = 1) -> tuple[np.ndarray, np.ndarray]:
    """Gradients (k, width) and Hessians (k, width, width), from values (k, offsets) on a stencil of that step."""
    rises, (to_gradient, to_hessian) = around - around[:, :1], _differences(width)
    return rises @ (to_gradient / step), (rises @ (to_hessian / step**2)).reshape(-1, width, width)


@cache
def _differences(width: int) -> tuple[np.ndarray, np.ndarray]:
    offsets = stencil(width)
    squares = (offsets[:, :, None] * offsets[:, None]).reshape(len(offsets), -1)
    return offsets * (np.abs(offsets).sum(1, keepdims=True) == 1) / 2, np.linalg.pinv(squares / 2).T
