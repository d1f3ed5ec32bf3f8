"""MMD²(P, data) = mean_i ℓ(x_i) + a constant, with ℓ(x) = E k(Y,Y') - 2 E k(Y,x) for independent Y, Y' ~ P."""

import torch
from torch import Tensor

from imle.models.families.family import NormalComponents, Points
from imle.objectives.kernels import Kernel

MASS = "inlier mass"  # fitted beside a model's own parameters, where outliers are set aside


def mmd_losses(kernel: Kernel, model: Points | NormalComponents, x: Tensor) -> Tensor:
    """ℓ for each row of x: (n, d) -> (n,)"""
    if isinstance(model, NormalComponents):
        terms = [_closed_form(gamma * kernel.units, model, x) for gamma in kernel.bandwidths]
        return terms[0] if len(terms) == 1 else torch.stack(terms).mean(0)
    return mean_kernel(kernel, model) - 2 * (kernel.along if model.is_curve else kernel.mean)(
        x, model.values, model.weights
    )


def mean_kernel(kernel: Kernel, model: Points) -> Tensor:
    """E k(Y,Y'). For the data themselves, it is the constant that completes MMD²."""
    if model.is_random:  # pairing a point with itself would bias it, so one half meets the other
        halves, weights = model.values.chunk(2), [2 * half for half in model.weights.chunk(2)]
        return kernel.mean(halves[0], halves[1], weights[1]) @ weights[0]
    mean = kernel.along if model.is_curve else kernel.mean
    return (mean(model.values, model.values, model.weights) * model.weights).sum()


def _closed_form(gammas: Tensor, model: NormalComponents, x: Tensor) -> Tensor:
    """For the Gaussian kernel: the difference of two Gaussian variables is one too."""
    weights, locs, covs = model.weights, model.locs / gammas, model.covs / (gammas[:, None] * gammas)
    between = expected_kernel((locs[:, None] - locs)[..., None], covs[:, None] + covs)[..., 0]
    to_data = expected_kernel((x / gammas).T - locs[..., None], covs)
    return (weights[:, None] * torch.sub((between * weights).sum(1, keepdim=True), to_data, alpha=2)).sum(0)


def expected_kernel(means: Tensor, cov: Tensor) -> Tensor:
    """E exp(-‖Z‖²) = det(I + 2S)^(-1/2) exp(-aᵀ(I + 2S)⁻¹a) for Z ~ N(a, S): (..., d, n), (..., d, d) -> (..., n)"""
    if cov.shape[-1] == 1:
        rate = (-1 - 2 * cov).reciprocal()
        return ((means * means * rate).exp() * rate.neg().sqrt()).squeeze(-2)
    root = torch.linalg.cholesky_ex(torch.eye(cov.shape[-1], dtype=cov.dtype) + 2 * cov).L
    whitened = torch.linalg.solve_triangular(root, means, upper=False)
    return (-whitened.square().sum(-2)).exp() / root.diagonal(dim1=-2, dim2=-1).prod(-1, keepdim=True)
