"""A second look at a screen's survivors, several times quicker than their differences since it copies no point."""

import warnings
from functools import cache, cached_property

import torch
from torch import Tensor

from imle.pairwise.best import UNDERFLOW, Best
from imle.pairwise.products import rounding_of_sum

_FEWEST_VALUES = 2**18


class Sieve:
    """‖x‖² + ‖y‖² - 2x·y for chosen pairs, within its worst rounding. Far from the origin it rules nothing out."""

    def __init__(self, best: Best, chunk: Tensor) -> None:
        self.best, self.chunk = best, chunk

    def __call__(self, rows: Tensor, columns: Tensor) -> tuple[Tensor, Tensor]:
        """The pairs that could still win."""
        queries, chunk = self.best.queries, self.chunk
        if not chunk.is_cpu or len(rows) * chunk.shape[1] < max(_FEWEST_VALUES, chunk.numel() // 4):
            return rows, columns
        rows, order = rows.sort(stable=True)
        starts, columns = torch.searchsorted(rows, torch.arange(len(queries) + 1)), columns[order]
        sums = self.best.norms[rows] + self._norms[columns]
        _use_up_warning()
        pairs = torch.sparse_csr_tensor(starts, columns, sums, (len(queries), len(chunk)), check_invariants=False)
        distances = torch.sparse.sampled_addmm(pairs, queries, chunk.T, alpha=-2).values()
        errors, limits = (
            3 * rounding_of_sum(chunk.shape[1], chunk.dtype) * sums + UNDERFLOW,
            self.best.to_beat(slice(None)),
        )
        if self.best.k == 1:  # they also rule each other out
            limits.scatter_reduce_(0, rows, (distances + errors).double(), "amin")
        left = (distances - errors < limits[rows]).nonzero()[:, 0]
        return rows[left], columns[left]

    @cached_property
    def _norms(self) -> Tensor:
        return torch.linalg.vector_norm(self.chunk, dim=1).square()


@cache
def _use_up_warning() -> None:
    """torch says once that sparse tensors are in beta. A filter around every use would not be safe in threads."""
    with warnings.catch_warnings(action="ignore"):
        torch.sparse_csr_tensor([0, 1], [0], [1.0], check_invariants=False)
