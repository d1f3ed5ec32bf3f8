"""Points as vectors whose dot products are at least those of the points, rounding included."""

from dataclasses import dataclass

import torch
from torch import Tensor

from imle.pairwise.products import product, rounding_of_sum

_BLOCK_VALUES = {"cpu": 2**20, "cuda": 2**27}


@dataclass(frozen=True)
class Embedding:
    """With x and y centred, x·y ≤ Px·Py + s(x)·s(y) for s(x)² = (1 + ε)‖x‖² - ‖Px‖², by Cauchy-Schwarz.

    P projects on the orthonormal rows of `basis`, or is the identity. ε covers the rounding, here and in
    the product that follows. Lengths are counted in `unit`, a power of two that brings them into float16's range.
    """

    centre: Tensor
    dtype: torch.dtype = torch.float32
    basis: Tensor | None = None
    unit: float = 1.0

    @property
    def summed_in(self) -> torch.dtype:
        return torch.promote_types(self.dtype, torch.float32)

    @property
    def rounding(self) -> float:
        sums = rounding_of_sum(len(self.centre), self.summed_in) * (1 if self.basis is None else 4)
        # Both factors and the result are rounded to 11 bits, and tensor cores truncate as they add.
        return 2 * sums + 3.5 * 2**-11 if self.dtype == torch.float16 else sums

    @property
    def underflow(self) -> float:
        """More than a sum can lose by terms too small to represent."""
        of_sums = torch.finfo(self.summed_in).tiny * 1e8
        return of_sums + (self.dtype == torch.float16) * (2**-22 + len(self.centre) * 2**-36) * self.unit**2

    def __call__(self, points: Tensor, rows: int = 0) -> tuple[Tensor, Tensor]:
        """The vectors (Px, s(x), 0) in `unit`, with rows of zeros to make up `rows`; and ‖x‖²."""
        width = points.shape[1] if self.basis is None else len(self.basis)
        # At least one spare column, and whole 16-byte words, as tensor cores need.
        word = max(4, 16 // self.dtype.itemsize)
        vectors = points.new_empty(max(rows, len(points)), width + 2 + -(width + 2) % word, dtype=self.dtype)
        vectors[:, width:] = vectors[len(points) :] = 0
        norms = points.new_empty(len(points), dtype=self.summed_in)
        centre = self.centre.to(torch.promote_types(self.summed_in, points.dtype))
        step = max(512, _BLOCK_VALUES[points.device.type] // points.shape[1])
        for start in range(0, len(points), step):
            block = slice(start, min(start + step, len(points)))
            centred = (points[block] - centre).to(self.summed_in)
            kept = centred if self.basis is None else product(centred, self.basis)
            torch.mul(kept, 1 / self.unit, out=vectors[block, :width])
            norms[block] = _squared_lengths(centred)
            left_out = 0 if self.basis is None else (norms[block] - _squared_lengths(kept)).clamp_min(0)
            vectors[block, width] = (left_out + self.rounding * norms[block] + self.underflow).sqrt() / self.unit
        return vectors, norms


def _squared_lengths(rows: Tensor) -> Tensor:
    """It may overwrite `rows`. A norm takes one pass, but on a CPU only a sum is added up pairwise."""
    return rows.square_().sum(1) if rows.is_cpu else torch.linalg.vector_norm(rows, dim=1).square()
