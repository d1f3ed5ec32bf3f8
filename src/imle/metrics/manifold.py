"""Precision and recall (Kynkäänniemi et al., 2019), density and coverage (Naeem et al., 2020)."""

from torch import Tensor

from imle.metrics.base import SampleMetric
from imle.pairwise import count_within, kth_distance
from imle.pairwise.reductions import TIE


class PrecisionRecall(SampleMetric):
    """Each point has a ball that reaches to the k-th nearest other point of its own set.

    precision: the share of samples in a real ball. recall: the share of real points in a sample's ball.
    density: the real balls that a sample is in, over k. coverage: the share of real balls with a sample.
    """

    higher_is_better = True

    def __init__(self, real: Tensor, k: int = 3) -> None:
        super().__init__()
        self.real, self.k = real, k
        self.real_radii = kth_distance(real, real, k + 1)

    def score(self, samples: Tensor) -> dict[str, Tensor]:
        real, real_radii = self.real.to(samples.device), self.real_radii.to(samples.device)
        real_balls = count_within(samples, real, real_radii).double()
        sample_balls = count_within(real, samples, kth_distance(samples, samples, self.k + 1))
        return {
            "precision": (real_balls > 0).double().mean(),
            "recall": (sample_balls > 0).double().mean(),
            "density": real_balls.mean() / self.k,
            "coverage": (kth_distance(real, samples, 1) < real_radii * (1 - TIE)).double().mean(),
        }
