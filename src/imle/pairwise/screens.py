"""Screens: lower bounds on squared distances that cost one matrix product.

‖x-y‖² = ‖x‖² + ‖y‖² - 2x·y. A screen overestimates x·y by all that it left out or rounded, so
`floors[i] + scale * scores[i, j]` never exceeds the true squared distance of query i and candidate j.
"""

import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from imle.pairwise.embedding import Embedding
from imle.pairwise.products import known_precision, product

# Scores come in whole groups of columns, padded with ones that never survive. A GPU is slow on short minima.
GROUP = {"cpu": 32, "cuda": 1024}
_CPU_TILE_SCORES = 2**21
_GPU_BYTES_A_SCORE = 64  # of all its memory: larger tiles mean fewer waits
_LONGEST_HALF = 2**14  # squared. A score is at most three times that, and float16 ends at 65,504


class Bounds(NamedTuple):
    floors: Tensor  # (queries,), in float64
    scores: Callable[[Tensor], Tensor]  # query rows (r,) -> (r, columns)
    dtype: torch.dtype  # of the scores
    scale: float
    tile_rows: int  # queries to score at once
    # The positions of the scores under each row's limit, by a quicker way than through them; None if they are many.
    passing: Callable[[Tensor, Tensor], tuple[Tensor, Tensor] | None] = lambda _rows, _limits: None


class Screen:
    """Multiplies the embedded points as floats. The queries are prepared once, when first needed."""

    def __init__(self, queries: Tensor, embedding: Embedding) -> None:
        self.queries, self.embedding = queries, embedding

    def against(self, chunk: Tensor) -> Bounds | None:
        """None if some point is too long for the embedding's type."""
        (left, floors), scale = self._float_queries, self.embedding.unit**2
        right, norms = self.embedding(chunk, padded(chunk))
        if right.dtype == torch.float16 and norms.max().maximum(floors.max()) > _LONGEST_HALF * scale:
            return None
        right[:, -1] = math.inf
        right[: len(chunk), -1] = norms * ((1 - self.embedding.rounding) / scale)

        def scores(rows: Tensor) -> Tensor:
            with known_precision(left.device):
                if left.is_cpu:
                    # Threads split the longer side. With it outermost, each reads back what it wrote itself.
                    return product(right, left.index_select(0, rows)).T
                return product(left.index_select(0, rows), right)

        return Bounds(floors, scores, right.dtype, scale, max(1, _tile_scores(chunk.device) // len(chunk)))

    @cached_property
    def _float_queries(self) -> tuple[Tensor, Tensor]:
        left, norms = self.embedding(self.queries)
        left.mul_(-2)[:, -1] = 1
        return left, self._floors(norms)

    def _floors(self, norms: Tensor) -> Tensor:
        """‖x‖², less its own rounding. torch sums pairwise, so that does not grow with the width."""
        return norms.double() * (1 - 16 * torch.finfo(norms.dtype).eps) - self.embedding.underflow


def _tile_scores(device: torch.device) -> int:
    if device.type == "cpu":
        return _CPU_TILE_SCORES
    return min(2**30, torch.cuda.get_device_properties(device).total_memory // _GPU_BYTES_A_SCORE)


def padded(chunk: Tensor) -> int:
    return len(chunk) + -len(chunk) % GROUP[chunk.device.type]
