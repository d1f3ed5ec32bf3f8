"""The Fréchet and kernel distances, on features that are already extracted."""

import warnings

import torch
from torch import Tensor, nn
from torchmetrics.image.kid import KernelInceptionDistance

from imle.metrics.base import SampleMetric
from imle.pairwise.points import as_rows


class _Extracted(nn.Identity):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.num_features = width


class _DistributionMetric(SampleMetric):
    higher_is_better = False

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
        size = min(1000, len(samples), len(self.real))
        with warnings.catch_warnings(action="ignore"):  # that it keeps all features
            metric = KernelInceptionDistance(_Extracted(samples.shape[1]), subsets=20, subset_size=size)
        metric.to(samples.device)
        metric.update(self.real.to(samples.device, torch.float64), real=True)
        metric.update(samples.double(), real=False)
        with torch.random.fork_rng(devices=[]):  # its subsets come from the global stream
            torch.default_generator.manual_seed(0)
            return {"kernel": metric.compute()[0]}
