"""Sums of a kernel over all candidates, with gradients, in blocks both forwards and backwards."""

from collections.abc import Callable
from typing import Any, Literal

import torch
from torch import Tensor

from imle.pairwise import keops
from imle.pairwise.products import known_precision

Profile = Callable[[Any], Any]  # squared distances -> kernel values, for tensors and KeOps' LazyTensors alike

_TILE_SCORES = {"cpu": 2**20, "cuda": 2**26, "mps": 2**22}
_DIRECT_WIDTH = 3  # up to here, differences are as cheap as a product and lose nothing


def kernel_sum(
    queries: Tensor,
    candidates: Tensor,
    profile: Profile,
    weights: Tensor | None = None,
    backend: Literal["auto", "blocks", "keops"] = "auto",
) -> Tensor:
    """Σ_j w_j · profile(‖x - y_j‖²) for each query x: (n, d), (m, d) -> (n,). The weights default to 1/m.

    On a CPU, weights (m, k) give k sums for each query.
    """
    if weights is None:
        weights = candidates.new_full((len(candidates),), 1 / len(candidates))
    if backend == "keops" or (backend == "auto" and keops.is_faster(queries, len(candidates))):
        return keops.kernel_sum(queries, candidates, profile, weights)
    rows = max(1, _TILE_SCORES[queries.device.type] // len(candidates))
    if len(queries) <= rows:
        return _block_sum(queries, candidates, weights, profile)
    return _Recomputed.apply(queries, candidates, weights, profile, rows)


def stretched_sum(queries: Tensor, candidates: Tensor, profile: Profile, weights: Tensor, stretch: Tensor) -> Tensor:
    """`kernel_sum` for one block of one column, in which each candidate's kernel is that much wider and lower."""
    return profile(((queries - candidates.T) / stretch).square()) @ (weights / stretch)


def _block_sum(x: Tensor, y: Tensor, weights: Tensor, profile: Profile) -> Tensor:
    if x.shape[1] <= _DIRECT_WIDTH:
        first, *others = (a[:, None] - b for a, b in zip(x.T.contiguous(), y.T.contiguous(), strict=True))
        squared = first.square()
        for difference in others:
            squared = squared.addcmul(difference, difference)
    else:
        with known_precision(x.device):
            centre = y.detach().mean(0)
            x, y = x - centre, y - centre
            squared = torch.addmm(y.square().sum(1), x, y.T, alpha=-2).add(x.square().sum(1, keepdim=True)).relu()
    return (profile(squared) * weights).sum(1) if weights.ndim == 1 else profile(squared) @ weights


class _Recomputed(torch.autograd.Function):
    """Keeps no block: the backward pass computes each again.

    `torch.utils.checkpoint` would do, but it takes most of a second to load, and a quarter longer on one column.
    """

    @staticmethod
    def forward(context: Any, x: Tensor, y: Tensor, weights: Tensor, profile: Profile, rows: int) -> Tensor:
        context.save_for_backward(x, y, weights)
        context.profile, context.rows = profile, rows
        return torch.cat([_block_sum(block, y, weights, profile) for block in x.split(rows)])

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        needed = context.needs_input_grad[:3]
        x, y, weights = (
            saved.detach().requires_grad_(flag) for saved, flag in zip(context.saved_tensors, needed, strict=True)
        )
        x_gradients = []
        for block, block_upstream in zip(x.split(context.rows), upstream.split(context.rows), strict=True):
            block = block.detach().requires_grad_(needed[0])
            with torch.enable_grad():
                _block_sum(block, y, weights, context.profile).backward(block_upstream)
            x_gradients.append(block.grad)
        return torch.cat(x_gradients) if needed[0] else None, y.grad, weights.grad, None, None
