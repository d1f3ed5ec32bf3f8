"""So few points that the calls of a screened search would cost more than its arithmetic."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from imle.pairwise.best import TOLERANCE, UNDERFLOW
from imle.pairwise.products import known_precision, product, rounding_of_sum

_MOST_CPU_SCORES, _MOST_GPU_SCORES = 2**20, 2**25
_MOST_CPU_TERMS, _MOST_GPU_TERMS = 2**27, 2**30  # a few milliseconds, even on the cards that are slowest in float64
_MOST_DIFFERENCES = 2**23
_MOST_RIVAL_VALUES = 2**22
_FEW_ON_ONE_SIDE, _NARROW = 256, 64
_FLOAT64_WIDTH = 4  # up to here, a product in float64 is cheaper than checking one in float32
_COPY_WIDTH = 32  # up to here, copying the points is cheaper than another pass over the scores


def is_few(count: int, size: int, width: int) -> bool:
    """For one neighbour on a CPU. With few points on one side, preparing the other would cost more than the product."""
    is_lopsided = min(count, size) <= _FEW_ON_ONE_SIDE
    blocks = 1 if width <= _FLOAT64_WIDTH else 16 if is_lopsided or width <= _NARROW else 4
    return 0 < count * size <= blocks * _MOST_CPU_SCORES


def nearest_if_clear(queries: Tensor, candidates: Tensor, k: int | None) -> tuple[Tensor, Tensor] | None:
    """By one product. None if the points are too many or out of range, or its rounding leaves too much in doubt."""
    (count, width), size = queries.shape, candidates.shape[0]
    if not queries.is_cpu:
        is_small = count * size <= min(_MOST_GPU_SCORES, _MOST_GPU_TERMS // width)
    elif k is None:
        return _in_blocks(queries, candidates) if is_few(count, size, width) else None
    else:
        is_small = count * size <= min(_MOST_CPU_SCORES, _MOST_CPU_TERMS // width)
    is_small = is_small and 0 < count * (k or 1) * width <= _MOST_DIFFERENCES
    return _in_float64(queries, candidates, k) if is_small else None


def _in_float64(queries: Tensor, candidates: Tensor, k: int | None) -> tuple[Tensor, Tensor] | None:
    """It waits for a GPU once."""
    x, y = queries.double(), candidates.double()
    norms = y.square().sum(1)
    indices = torch.addmm(norms, x, y.T, alpha=-2).topk(k or 1, largest=False).indices
    distances, order = y[indices].sub_(x[:, None]).square_().sum(2).sort()
    distances, indices = (found if k else found[:, 0] for found in (distances, indices.gather(1, order)))
    extremes = norms.max(), distances.max(), distances.masked_fill(distances == 0, torch.inf).min()
    longest, most, least = torch.stack(extremes).tolist()
    is_clear = least > UNDERFLOW and _is_certain(longest, least, x.shape[1], torch.float64)
    is_clear = is_clear or least == torch.inf  # 0 cannot be beaten
    return (distances.to(queries.dtype), indices) if is_clear and _is_in_range(longest + most) else None


def _in_blocks(queries: Tensor, candidates: Tensor) -> tuple[Tensor, Tensor] | None:
    size, width = candidates.shape
    if queries.shape[0] * size <= _MOST_CPU_SCORES:
        return _in_numpy(queries, candidates, np.matmul)
    blocks = queries.split(max(_FEW_ON_ONE_SIDE * (1 + (width > _NARROW)), _MOST_CPU_SCORES // max(size, width)))
    found = []
    for block in blocks:
        if not (nearest := _in_numpy(block, candidates, _product)):
            return None
        found.append(nearest)
    distances, indices = map(torch.cat, zip(*found, strict=True))
    return distances, indices


@np.errstate(all="ignore")
def _in_numpy(queries: Tensor, candidates: Tensor, multiply: Callable[..., np.ndarray]) -> tuple[Tensor, Tensor] | None:
    """With direct differences where the product's rounding could have picked the wrong candidate."""
    x, y = queries.numpy(), candidates.numpy()
    (count, width), given = x.shape, x.dtype
    dtype, kind = (torch.float64, np.float64) if width <= _FLOAT64_WIDTH else (queries.dtype, given)
    if width <= _COPY_WIDTH:
        left, right = np.empty((count, width + 1), kind), np.empty((width + 1, len(y)), kind)
        left[:, :-1], left[:, -1], right[:-1] = x, -0.5, y.T
        norms = np.einsum("ij,ij->j", right[:-1], right[:-1], out=right[-1])
        x, y, scores = x.astype(kind, copy=False), y.astype(kind, copy=False), multiply(left, right)
    else:
        norms, scores = np.einsum("ij,ij->i", y, y), multiply(x, y.T)
        scores -= 0.5 * norms
    indices = scores.argmax(1)
    distances, longest = _squared(y.take(indices, 0), x), norms.max()
    if not _is_in_range(longest + distances.max()):
        return None
    if not _is_certain(longest, distances.min(), width, dtype):
        margins = _margin(longest, distances, width, dtype)
        if not _settle_rivals(x, y, scores, margins, distances, indices):
            return None
    return torch.from_numpy(distances.astype(given, copy=False)), torch.from_numpy(indices)


def _product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """NumPy's threads spin for a while after they are done, which would slow the torch work around a larger search."""
    with known_precision(torch.device("cpu")):
        return product(torch.from_numpy(left), torch.from_numpy(right).T).numpy()


def _is_in_range(square: float) -> bool:
    return 1e-20 < square < 1e28


def _is_certain(longest: float, least: float, width: int, dtype: torch.dtype) -> bool:
    return 2 * _margin(longest, least, width, dtype) < TOLERANCE * least


def _margin(longest: float, distances: Any, width: int, dtype: torch.dtype) -> Any:
    """‖x‖ is at most the longest ‖y‖ plus the distance, so ‖x‖‖y‖ + ‖y‖²/2 ≤ 2·longest + distance/2."""
    return (distances + (4 * longest + UNDERFLOW)) * rounding_of_sum(width, dtype)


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
