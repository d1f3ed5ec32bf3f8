"""torchmetrics' Fréchet and kernel distances, on features that are already extracted."""

import warnings

import torch
from torch import Tensor, nn
from torchmetrics.image.fid import FrechetInceptionDistance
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

    def compare(self, metric: FrechetInceptionDistance | KernelInceptionDistance, samples: Tensor) -> None:
        metric.to(samples.device)
        metric.update(self.real.to(samples.device, torch.float64), real=True)
        metric.update(samples.double(), real=False)


class FrechetDistance(_DistributionMetric):
    """‖μ₁ - μ₂‖² + tr(Σ₁ + Σ₂ - 2√(Σ₁Σ₂)) between the two sets' means and covariances."""

    def score(self, samples: Tensor) -> dict[str, Tensor]:
        metric = FrechetInceptionDistance(_Extracted(samples.shape[1]))
        self.compare(metric, samples)
        return {"frechet": metric.compute().clamp_min(0)}  # rounding can take it below


class KernelDistance(_DistributionMetric):
    """The unbiased MMD² for the kernel (x·y/d + 1)³, averaged over 20 subsets of up to 1,000 points."""

    def score(self, samples: Tensor) -> dict[str, Tensor]:
        size = min(1000, len(samples), len(self.real))
        with warnings.catch_warnings(action="ignore"):  # that it keeps all features
            metric = KernelInceptionDistance(_Extracted(samples.shape[1]), subsets=20, subset_size=size)
        self.compare(metric, samples)
        with torch.random.fork_rng(devices=[]):  # its subsets come from the global stream
            torch.default_generator.manual_seed(0)
            return {"kernel": metric.compute()[0]}
