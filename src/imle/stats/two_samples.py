"""Whether two samples come from one distribution (Gretton et al., 2012)."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from imle.errors import UserError
from imle.objectives.kernels import Kernel, KernelName, column_spreads, median_distance
from imle.stats.inputs import as_matrix, check_draws

_LANDMARKS, _MOST_SIGNS, _BLOCK = 1000, 2**26, 2**14


class MMDTest(NamedTuple):
    statistic: float  # MMD² between the two sets of rows
    pvalue: float


def mmd_test(
    x: Any,
    y: Any,
    *,
    kernel: KernelName = "gaussian",
    bandwidth: float | Sequence[float] | None = None,
    permutations: int = 999,
    random_state: int | None = 0,
) -> MMDTest:
    """A permutation test for independent rows, (n,) or (n, d). The kernel is as for `MMDEstimator`, on both together.

    Past 1,000 rows the MMD is projected on that many of them, so the cost is linear. The level stays exact.

    >>> mmd_test(range(30), range(20, 50)).pvalue
    0.001
    """
    check_draws(permutations, "permutations")
    if isinstance(x, pd.DataFrame) and isinstance(y, pd.DataFrame):
        if set(x) != set(y):
            raise UserError(f"the samples must have the same columns, but only one has {(set(x) ^ set(y)).pop()!r}")
        y = y[x.columns]
    x, y, rng = as_matrix(x), as_matrix(y), np.random.default_rng(random_state)
    if x.shape[1] != y.shape[1]:
        raise UserError(f"the samples must have the same columns, but have {x.shape[1]} and {y.shape[1]}")
    order = rng.permutation(len(x) + len(y))  # so that nothing but the signs knows the groups
    rows, signs = torch.from_numpy(np.r_[x, y][order]), np.where(order < len(x), 1 / len(x), -1 / len(y))
    spreads = column_spreads(rows)
    rows = (rows - rows.median(0).values).clamp(-1e100 * spreads, 1e100 * spreads)
    units = spreads if bandwidth is None else torch.ones_like(spreads)
    chosen, landmarks = (
        Kernel(kernel, median_distance(rows / units) if bandwidth is None else bandwidth, units),
        rows[:_LANDMARKS],
    )
    sizes, axes = torch.linalg.eigh(chosen.mean(landmarks, landmarks, torch.eye(len(landmarks), dtype=rows.dtype)))
    is_kept = sizes > 1e-10 * sizes[-1]

    whitening = axes[:, is_kept] / sizes[is_kept].sqrt()

    def statistics(signs: np.ndarray) -> torch.Tensor:
        blocks = zip(torch.from_numpy(signs).split(_BLOCK, 1), rows.split(_BLOCK), strict=True)
        return (
            torch.stack([own @ chosen.mean(block, landmarks, whitening) for own, block in blocks])
            .sum(0)
            .square()
            .sum(1)
        )

    observed, step, beyond = statistics(signs[None]).item(), max(1, _MOST_SIGNS // len(rows)), 0
    for start in range(0, permutations, step):
        shuffled = rng.permuted(np.tile(signs, (min(step, permutations - start), 1)), axis=1)
        beyond += int((statistics(shuffled) >= observed * (1 - 1e-9)).sum())
    return MMDTest(observed, (1 + beyond) / (1 + permutations))
