"""Whole numbers beyond 2⁵³, whose last digits float64 would round away."""

from collections.abc import Callable

import torch
from torch import Tensor

from imle.pairwise.points import as_rows

_LOW_BITS = 2**11 - 1  # without them, any 64-bit number fits in float64


def nearest_of_large(
    queries: Tensor, candidates: Tensor, search: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
) -> tuple[Tensor, Tensor]:
    """Searches around a candidate, which is exact if all lie within 2⁵³ of it. What is left in doubt is measured."""
    (x, x_rest), (y, y_rest) = _in_two_parts(queries, "queries"), _in_two_parts(candidates, "candidates")
    origin = y[:1] if len(y) and x.shape[1] == y.shape[1] else 0  # else the search says what is wrong
    moved = x - origin + x_rest, y - origin + y_rest
    distances, indices = search(*moved)
    if (largest := torch.cat(moved).abs().max()) >= 2**53 and len(x):
        table, places = distances.view(len(x), -1), indices.view(len(x), -1)
        for row in (table[:, 0] < x.shape[1] * (1e-9 * largest) ** 2).nonzero()[:, 0]:
            exact = (y - x[row] + (y_rest - x_rest[row])).square().sum(1)
            table[row], places[row] = exact.topk(table.shape[1], largest=False)
    return distances, indices


def _in_two_parts(points: Tensor, name: str) -> tuple[Tensor, Tensor]:
    """Rows in float64 whose sum is exactly the points."""
    if points.dtype not in (torch.int64, torch.uint64):
        return (rows := as_rows(points, name).double()), torch.zeros_like(rows)
    bits = points.view(torch.int64)
    return as_rows((bits & ~_LOW_BITS).view(points.dtype).double(), name), as_rows(bits & _LOW_BITS, name)
