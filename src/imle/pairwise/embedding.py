"""Points as vectors whose dot products are at least those of the points, rounding included."""

from dataclasses import dataclass

import torch
from torch import Tensor

from imle.pairwise.products import product, rounding_of_sum

_BLOCK_VALUES = {"cpu": 2**20, "cuda": 2**28}


@dataclass(frozen=True)
class Embedding:
    """With x and y centred, x·y ≤ Px·Py + s(x)·s(y) for s(x)² = (1 + ε)‖x‖² - ‖Px‖², by Cauchy-Schwarz.

    P projects on the orthonormal rows of `basis`, or is the identity. ε covers the rounding, here and in
    the product that follows.
    """

    centre: Tensor
    dtype: torch.dtype = torch.float32
    basis: Tensor | None = None
    tf32: bool = False

    @property
    def rounding(self) -> float:
        sums = rounding_of_sum(len(self.centre), self.dtype) * (1 if self.basis is None else 4)
        return sums + (2**-9 + 2**-12) * self.tf32  # TF32 keeps 10 bits of each factor

    def __call__(self, points: Tensor, rows: int = 0) -> tuple[Tensor, Tensor]:
        """The vectors (Px, s(x), 0), with rows of zeros to make up `rows`; and ‖x‖²."""
        width = points.shape[1] if self.basis is None else len(self.basis)
        # At least one spare column, and whole 16-byte words, as tensor cores need.
        vectors = points.new_empty(max(rows, len(points)), width + 2 + -(width + 2) % 4, dtype=self.dtype)
        vectors[:, width:] = vectors[len(points) :] = 0
        norms = points.new_empty(len(points), dtype=self.dtype)
        centre = self.centre.to(torch.promote_types(self.dtype, points.dtype))
        step = max(512, _BLOCK_VALUES[points.device.type] // points.shape[1])
        for start in range(0, len(points), step):
            block = slice(start, min(start + step, len(points)))
            centred = (points[block] - centre).to(self.dtype)
            kept = centred if self.basis is None else product(centred, self.basis)
            vectors[block, :width] = kept
            norms[block] = centred.square_().sum(1)
            left_out = 0 if self.basis is None else (norms[block] - kept.square_().sum(1)).clamp_min(0)
            vectors[block, width] = (left_out + self.rounding * norms[block] + self.underflow).sqrt()
        return vectors, norms

    @property
    def underflow(self) -> float:
        """More than a sum can lose by terms too small to represent."""
        return torch.finfo(self.dtype).tiny * 1e8
