"""Each scorer as a torchmetrics Metric. They are apart because that library takes seconds to load."""

from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from imle.metrics import distribution, manifold, neighbours, parzen
from imle.metrics.scorer import Scorer
from imle.pairwise.points import as_rows


class SampleMetric(Scorer, Metric):
    """A metric that needs all the samples at once."""

    is_differentiable = False
    full_state_update = False
    samples: list[Tensor]

    def __init__(self) -> None:
        super().__init__()
        self.add_state("samples", [], dist_reduce_fx="cat")

    def update(self, samples: Tensor) -> None:
        self.samples.append(as_rows(samples, "samples"))

    def compute(self) -> dict[str, Tensor]:
        return self.score(dim_zero_cat(self.samples))


class Copying(neighbours.Copying, SampleMetric):
    higher_is_better = False


class FrechetDistance(distribution.FrechetDistance, SampleMetric):
    higher_is_better = False


class KernelDistance(distribution.KernelDistance, SampleMetric):
    higher_is_better = False


class MatchDistance(neighbours.MatchDistance, SampleMetric):
    higher_is_better = False


class ModeCoverage(neighbours.ModeCoverage, SampleMetric):
    higher_is_better = True


class ParzenScore(parzen.ParzenScore, SampleMetric):
    higher_is_better = True


class PrecisionRecall(manifold.PrecisionRecall, SampleMetric):
    higher_is_better = True
