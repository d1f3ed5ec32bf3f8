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
from imle.pairwise.products import Int8Product, known_precision, product

# Scores come in whole groups of columns, padded with ones that never survive. A GPU is slow on short minima.
GROUP = {"cpu": 32, "cuda": 1024}
_QUERY_LEVELS, _CANDIDATE_LEVELS = 63, 127  # on either side of 0
_NEVER = {torch.float16: math.inf, torch.float32: 1e38, torch.float64: 1e300}
_LONGEST_HALF = 2**14  # squared. A score is at most three times that, and float16 ends at 65,504


class Bounds(NamedTuple):
    floors: Tensor  # (queries,), in float64
    scores: Callable[[Tensor], Tensor]  # query rows (r,) -> (r, columns)
    dtype: torch.dtype  # of the scores
    scale: float = 1.0


class Screen:
    """Multiplies the embedded points as floats. The queries are prepared once, when first needed."""

    def __init__(self, queries: Tensor, embedding: Embedding) -> None:
        self.queries, self.embedding = queries, embedding

    def against(self, chunk: Tensor) -> Bounds | None:
        """None if some point is too long for the embedding's type."""
        (left, floors), scale = self._float_queries, self.embedding.unit**2
        right, norms = self.embedding(chunk, _padded(chunk))
        if right.dtype == torch.float16 and norms.max().maximum(floors.max()) > _LONGEST_HALF * scale:
            return None
        right[:, -1] = _NEVER[right.dtype]
        right[: len(chunk), -1] = norms * ((1 - self.embedding.rounding) / scale)

        def scores(rows: Tensor) -> Tensor:
            with known_precision(left.device):
                if left.is_cpu:
                    # Threads split the longer side. With it outermost, each reads back what it wrote itself.
                    return product(right, left.index_select(0, rows)).T
                return product(left.index_select(0, rows), right)

        return Bounds(floors, scores, right.dtype, scale)

    @cached_property
    def _float_queries(self) -> tuple[Tensor, Tensor]:
        left, norms = self.embedding(self.queries)
        left.mul_(-2)[:, -1] = 1
        return left, self._floors(norms)

    def _floors(self, norms: Tensor) -> Tensor:
        """‖x‖², less its own rounding. torch sums pairwise, so that does not grow with the width."""
        return norms.double() * (1 - 16 * torch.finfo(norms.dtype).eps) - self.embedding.underflow


class Int8Screen(Screen):
    """Multiplies them as bytes, twice as fast or more: x·y ≤ x̂·ŷ + ‖x-x̂‖‖ŷ‖ + ‖x‖‖y-ŷ‖.

    Each product ab of norms is split as (λa² + b²/λ)/2, to become a term per row and a term per column.
    """

    def against(self, chunk: Tensor) -> Bounds:
        left, step, floors, x_lengths, x_errors = self._int8_queries
        vectors, norms = self.embedding(chunk, _padded(chunk))
        steps = _step(_reach(vectors), _CANDIDATE_LEVELS)
        levels, lengths, errors = _quantise(vectors, steps[:, None], _CANDIDATE_LEVELS)
        y_lengths, y_errors = lengths[: len(chunk)], errors[: len(chunk)]

        bias = norms.double() * (1 - 1e-5)
        for a, b in (x_errors, y_lengths + y_errors), (x_lengths, y_errors):
            balance = b.mean() / a.mean()
            floors, bias = floors - balance * a.square(), bias - b.square() / balance
        scales = -2 * step * steps
        shifted = torch.full_like(scales, _NEVER[torch.float32])
        shifted[: len(chunk)] = bias - (_QUERY_LEVELS * scales.double() * levels.sum(1))[: len(chunk)]
        multiply = Int8Product(levels.to(torch.int8), scales, shifted)
        return Bounds(floors, lambda rows: multiply(left.index_select(0, rows)), torch.float32)

    @cached_property
    def _int8_queries(self) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
        """The queries as unsigned bytes; their one common step; floors, ‖x‖ and ‖x-x̂‖."""
        vectors, norms = self.embedding(self.queries)
        count, width = vectors.shape
        # The few values beyond the range are clipped, which their rows' errors account for.
        step = _step(_reach(vectors).kthvalue(-(-9 * count // 10)).values, _QUERY_LEVELS)
        levels, lengths, errors = _quantise(vectors, step, _QUERY_LEVELS)
        # The integer sums are exact, but are then scaled and shifted in float32.
        errors += 2e-4 * step * width**0.5
        return levels.add_(_QUERY_LEVELS).byte(), step, self._floors(norms), lengths, errors


def _reach(vectors: Tensor) -> Tensor:
    return torch.maximum(vectors.amax(1), -vectors.amin(1))


def _step(reach: Tensor, levels: int) -> Tensor:
    return (reach / levels).clamp_min(1e-17)  # so that a product of two steps is a normal float


def _quantise(vectors: Tensor, step: Tensor, levels: int) -> tuple[Tensor, Tensor, Tensor]:
    """The nearest whole numbers of steps, and upper bounds on ‖x‖ and ‖x-x̂‖. It overwrites `vectors`."""
    rounded = (vectors / step).round_().clamp_(-levels, levels)
    lengths = torch.linalg.vector_norm(vectors, dim=1).double()
    errors = torch.linalg.vector_norm(vectors.addcmul_(rounded, step, value=-1), dim=1).double()
    return rounded, lengths * 1.01 + 1e-15, errors * 1.01 + 1e-6 * lengths + 1e-15


def _padded(chunk: Tensor) -> int:
    return len(chunk) + -len(chunk) % GROUP[chunk.device.type]
