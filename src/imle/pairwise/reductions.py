"""Reductions over each query's distances to all candidates, a block of queries at a time."""

from collections.abc import Callable

import torch
from torch import Tensor

from imle.errors import UserError
from imle.pairwise.points import as_rows, check_comparable, finite, spread
from imle.pairwise.products import rounding_of_sum

_TILE_SCORES = {"cpu": 2**21, "cuda": 2**26}
TIE = 1e-9  # distances this close, relatively, differ by rounding only


def kth_distance(queries: Tensor, candidates: Tensor, k: int) -> Tensor:
    """The squared distance (n,) from each query to its k-th nearest candidate, counting from 1."""
    if not 1 <= k <= len(candidates):
        raise UserError(f"cannot find neighbour number {k} among {len(candidates)} points")
    return _reduce(queries, candidates, lambda squared: squared.topk(k, largest=False).values[:, -1])


def nearest_few(queries: Tensor, candidates: Tensor, k: int) -> Tensor:
    """The indices (n, k) of each query's k nearest candidates, the nearest first."""
    return _reduce(queries, candidates, lambda squared: squared.topk(k, largest=False).indices)


def count_within(queries: Tensor, centres: Tensor, squared_radii: Tensor) -> Tensor:
    """For each query (n,), the number of open balls that hold it. Each centre (m, d) has its own radius."""
    limits = squared_radii.double() * (1 - TIE)
    return _reduce(queries, centres, lambda squared: (squared < limits).sum(1))


def logsumexp(queries: Tensor, candidates: Tensor, bandwidths: Tensor) -> Tensor:
    """log Σ_j exp(-‖x - y_j‖² / γ²) for each query x and each bandwidth γ: (n, bandwidths)."""
    rates = bandwidths.double().pow(-2).tolist()

    def reduce(squared: Tensor) -> Tensor:
        least = squared.amin(1, keepdim=True)
        # What is left after the largest term is taken out needs only float32; far tails are slow in exp.
        excess = squared.sub_(least).mul_(-rates[0]).float()
        sums = [(excess * (rate / rates[0])).clamp_min_(-80).exp_().sum(1) for rate in rates]
        return torch.stack(sums, 1).double().log() - least * least.new_tensor(rates)

    return _reduce(queries, candidates, reduce)


def _reduce(queries: Tensor, candidates: Tensor, reduce: Callable[[Tensor], Tensor]) -> Tensor:
    """Applies `reduce` to blocks of squared distances. float64 is safe from autocast and TF32."""
    x, y = (
        finite(as_rows(queries, "queries"), "queries"),
        finite(as_rows(candidates, "candidates"), "candidates"),
    )
    check_comparable(x, y)
    centre = spread(y, 512).double().mean(0)
    y = y.to(torch.float64, copy=True).sub_(centre)
    y_norms = torch.linalg.vector_norm(y, dim=1).square()
    rounding = 4 * rounding_of_sum(x.shape[1], torch.float64)
    results = []
    for block in x.split(max(32, _TILE_SCORES[x.device.type] // len(y))):
        block = block - centre
        x_norms = block.square().sum(1, keepdim=True)
        # Less the worst rounding, so that equal points come out at exactly 0.
        squared = torch.addmm(y_norms, block, y.T, alpha=-2).add_(x_norms * (1 - rounding)).clamp_min_(0)
        results.append(reduce(squared).clone())
    return torch.cat(results)
