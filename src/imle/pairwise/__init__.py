"""The one place that compares points: tensors in, tensors out, and never an n x m matrix."""

from imle.pairwise.kernel_sums import kernel_sum
from imle.pairwise.reductions import kth_distance, logsumexp, overlaps
from imle.pairwise.search import BACKENDS, Search, nearest, nearest_among

__all__ = ["BACKENDS", "Search", "kernel_sum", "kth_distance", "logsumexp", "nearest", "nearest_among", "overlaps"]
