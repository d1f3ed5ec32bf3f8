"""Precision and recall (Kynkäänniemi et al., 2019), density and coverage (Naeem et al., 2020)."""

from torch import Tensor

from imle.metrics.scorer import Scorer
from imle.pairwise import kth_distance, overlaps


class PrecisionRecall(Scorer):
    """Each point has a ball that reaches to the k-th nearest other point of its own set.

    precision: the share of samples in a real ball. recall: the share of real points in a sample's ball.
    density: the real balls that a sample is in, over k. coverage: the share of real balls with a sample.
    """

    def __init__(self, real: Tensor, k: int = 3) -> None:
        super().__init__()
        self.real, self.k = real, k
        self.real_radii = kth_distance(real, real, k + 1)

    def score(self, samples: Tensor) -> dict[str, Tensor]:
        real, real_radii = self.real.to(samples.device), self.real_radii.to(samples.device)
        found = overlaps(real, samples, real_radii, kth_distance(samples, samples, self.k + 1))
        return {
            "precision": found.candidates_inside.double().mean(),
            "recall": found.queries_inside.double().mean(),
            "density": found.held.sum() / (self.k * len(samples)),
            "coverage": (found.held > 0).double().mean(),
        }
