from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from imle.pairwise.points import as_rows


class SampleMetric(Metric):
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

    def score(self, samples: Tensor) -> dict[str, Tensor]:
        raise NotImplementedError
