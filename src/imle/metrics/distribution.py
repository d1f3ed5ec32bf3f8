"""The Fréchet and kernel distances, on features that are already extracted."""

import torch
from torch import Tensor

from imle.metrics.scorer import Scorer
from imle.pairwise.points import as_rows


class _DistributionMetric(Scorer):
    def __init__(self, real: Tensor) -> None:
        super().__init__()
        self.real = as_rows(real, "real examples")


class FrechetDistance(_DistributionMetric):
    """‖μ₁ - μ₂‖² + tr(Σ₁ + Σ₂ - 2√(Σ₁Σ₂)) between the two sets' means and covariances."""

    def score(self, samples: Tensor) -> dict[str, Tensor]:
        real, samples = self.real.to(samples.device, torch.float64), samples.double()
        ours, theirs = _root_of_covariance(samples), _root_of_covariance(real)
        # Σ₁Σ₂ has the eigenvalues of this symmetric matrix, where they are several times quicker to find.
        cross = ours @ theirs.T
        shared = torch.linalg.eigvalsh(cross @ cross.T).clamp_min(0).sqrt().sum()
        apart = (samples.mean(0) - real.mean(0)).square().sum() + ours.square().sum() + theirs.square().sum()
        return {"frechet": (apart - 2 * shared).clamp_min(0).float()}  # rounding can take it below


def _root_of_covariance(points: Tensor) -> Tensor:
    """R with RᵀR = Σ, and no more rows than there are points or features."""
    if len(points) <= points.shape[1]:
        return (points - points.mean(0)) / (len(points) - 1) ** 0.5
    variances, directions = torch.linalg.eigh(torch.atleast_2d(points.T.cov()))
    return (directions * variances.clamp_min(0).sqrt()).T


class KernelDistance(_DistributionMetric):
    """The unbiased MMD² for the kernel (x·y/d + 1)³, averaged over 20 subsets of up to 1,000 points."""

    def score(self, samples: Tensor) -> dict[str, Tensor]:
        size, rng = min(1000, len(samples), len(self.real)), torch.Generator().manual_seed(0)

        def some(points: Tensor) -> Tensor:
            return points[torch.randperm(len(points), generator=rng)[:size]].to(samples.device, torch.float64)

        def mean_kernel(x: Tensor, y: Tensor) -> Tensor:
            values = (x @ y.T).div_(x.shape[1]).add_(1).pow_(3)
            return (values.sum() - values.trace()) / (size * (size - 1)) if x is y else values.mean()

        subsets = ((some(self.real), some(samples)) for _ in range(20))
        return {
            "kernel": torch.stack(
                [mean_kernel(x, x) + mean_kernel(y, y) - 2 * mean_kernel(x, y) for x, y in subsets]
            ).mean()
        }
