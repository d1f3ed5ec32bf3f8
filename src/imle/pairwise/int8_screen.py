"""A screen that multiplies bytes, which is at least twice as fast as floats."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from imle.pairwise.embedding import Embedding
from imle.pairwise.points import spread
from imle.pairwise.products import Int8Product, product, rounding_of_sum
from imle.pairwise.screens import Bounds, Screen, padded

_QUERY_LEVELS, _CANDIDATE_LEVELS = 63, 127  # on either side of 0
_TILE_ROWS = 512
_UNCLIPPED = 0.995  # the share of points that lie wholly within the range
_NEVER = 2.0**30  # more than any sum


class _Rounded(NamedTuple):
    levels: Tensor  # v̂, in steps
    step: float
    terms: Tensor  # each point's own part of a bound
    lengths: Tensor  # at least ‖v‖
    errors: Tensor  # at least ‖v - v̂‖


class Int8Screen(Screen):
    """Clips the embedded points to one box, which brings none farther apart, and rounds them to whole steps.

    Then v·w ≤ v̂·ŵ + ‖v-v̂‖‖ŵ‖ + ‖v‖‖w-ŵ‖, and each product ab of norms is split as (λa² + b²/λ)/2, into a term for the
    query and one for the candidate. The first becomes the product's bias and the second a few more columns, so that
    a byte that is not 0 marks each survivor. The queries are packed once, in tiles: it must be the first screen.
    """

    def __init__(self, queries: Tensor, embedding: Embedding) -> None:
        super().__init__(queries, embedding)
        self.tiles: list[Int8Product] = []

    def against(self, chunk: Tensor) -> Bounds:
        vectors, norms = self._embedded(chunk)
        if not self.tiles:
            self._pack_queries(vectors)
        x, y = self.rounded, _rounded(vectors, norms, self.box, _CANDIDATE_LEVELS)
        floors, terms = x.terms, y.terms
        for a, b in (x.errors, y.lengths + y.errors), (x.lengths, y.errors):
            balance = b.mean() / a.mean()
            floors, terms = floors - balance * a.square(), terms - b.square() / balance

        unit, least, width = 2 * x.step * y.step, terms.min(), vectors.shape[1]
        extra = torch.arange(_extra_columns(width))
        left = torch.zeros(padded(chunk), width + len(extra), dtype=torch.uint8)
        left[: len(chunk), :width] = y.levels.add_(_CANDIDATE_LEVELS)
        # Whole numbers that add up to no more than the term.
        left[: len(chunk), width:] = (
            (((terms - least) / (unit * _QUERY_LEVELS))[:, None] + extra).div(len(extra)).clamp(max=255)
        )
        casting = 1 + 2**-8 * left.shape[1]  # the sums are exact, but are then shifted in float32
        floors = floors + least + unit * (_CANDIDATE_LEVELS * self.sums - casting)

        def multiply(rows: Tensor, sign: float, bias: Tensor, dtype: torch.dtype) -> Tensor:
            return self.tiles[rows[0] // _TILE_ROWS](left, torch.full_like(bias, sign), bias, dtype)

        def scores(rows: Tensor) -> Tensor:
            sums = multiply(rows, 1, torch.zeros(len(rows), dtype=torch.float32), torch.float32)
            sums[len(chunk) :] = math.inf
            return sums.T

        def passing(rows: Tensor, limits: Tensor) -> tuple[Tensor, Tensor] | None:
            if limits.max() >= _NEVER:
                return None
            marks = multiply(rows, -1, limits[:, 0].clamp_min(-_NEVER) + 1, torch.uint8)
            marks[len(chunk) :] = 0
            return _marked(marks)

        return Bounds(floors, scores, torch.float32, unit, _TILE_ROWS, passing)

    def _pack_queries(self, candidates: Tensor) -> None:
        vectors, norms = self._embedded(self.queries)
        self.box = max(_usual_reach(vectors), _usual_reach(candidates))
        rounded = _rounded(vectors, norms, self.box, _QUERY_LEVELS)
        self.sums, self.rounded = rounded.levels.sum(1).double(), rounded._replace(levels=torch.empty(0))
        for levels in rounded.levels.split(_TILE_ROWS):
            weights = torch.nn.functional.pad(-levels, (0, _extra_columns(levels.shape[1])), value=_QUERY_LEVELS)
            self.tiles.append(Int8Product(weights.to(torch.int8)))

    def _embedded(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Principal components are rotated, so that all columns use the range alike."""
        vectors, norms = self.embedding(points)
        if self.embedding.basis is not None:
            width = len(self.embedding.basis) + 1
            vectors = product(vectors[:, :width], _cosine_transform(width))
        return vectors, self._floors(norms)


def whole_width(directions: int) -> int:
    """The most directions, up to so many, with which the product has whole groups of 16 columns."""
    columns = max(16, directions // 16 * 16)
    return next(size for size in range(columns, 0, -1) if size + 1 + _extra_columns(size + 1) <= columns)


def _extra_columns(width: int) -> int:
    """Enough for squared lengths that vary by twice their mean, and to make up whole words of 4 bytes."""
    extra = 2 + width // 40
    return extra + -(width + extra) % 4


@cache
def _cosine_transform(width: int) -> Tensor:
    places = torch.arange(width, dtype=torch.float64) + 0.5
    return (places.outer(places) * (math.pi / width)).cos().mul(math.sqrt(2 / width)).float()


def _usual_reach(vectors: Tensor) -> float:
    return spread(vectors, 512).abs().amax(1).quantile(_UNCLIPPED).item()


def _rounded(vectors: Tensor, norms: Tensor, box: float, levels: int) -> _Rounded:
    """It overwrites `vectors`."""

    def lengths_of(rows: Tensor) -> Tensor:
        return torch.linalg.vector_norm(rows, dim=1).double()

    whole, (low, high) = lengths_of(vectors), vectors.clamp_(-box, box).aminmax()
    step = max(-low.item(), high.item(), 1e-15) / levels
    lengths, rounded = step * lengths_of(vectors.div_(step)), vectors.round()
    errors = step * lengths_of(vectors.sub_(rounded))
    rounding = 16 * rounding_of_sum(vectors.shape[1], torch.float32)  # of the rotation and the lengths
    terms = norms - (1 + rounding) * whole.square() + lengths.square() - 1e-30
    return _Rounded(rounded, step, terms, 1.01 * lengths + 1e-15, 1.01 * errors + 1e-6 * lengths + 1e-15)


def _marked(marks: Tensor) -> tuple[Tensor, Tensor] | None:
    """(column, row) of the bytes that are not 0, unless they are many. They are sought eight at a time."""
    words = marks.view(-1).view(torch.int64)
    found = np.flatnonzero(words.bool().numpy())
    if len(found) > len(words) // 8:
        return None
    within = np.flatnonzero(words.numpy().take(found).view(np.uint8) != 0)
    row, column = np.divmod(8 * found.take(within >> 3) + (within & 7), marks.shape[1])
    return torch.from_numpy(column), torch.from_numpy(row)
