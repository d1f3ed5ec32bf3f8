"""torchmetrics Metrics. Each is built on real examples, is updated with samples, and computes named scores."""

from imle.metrics.distribution import FrechetDistance, KernelDistance
from imle.metrics.manifold import PrecisionRecall
from imle.metrics.neighbours import Copying, MatchDistance, ModeCoverage
from imle.metrics.parzen import ParzenScore

__all__ = [
    "Copying",
    "FrechetDistance",
    "KernelDistance",
    "MatchDistance",
    "ModeCoverage",
    "ParzenScore",
    "PrecisionRecall",
]
