"""Reductions over each query's distances to all candidates, a block of queries at a time."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from imle.pairwise.points import as_rows, check_comparable, finite, spread
from imle.pairwise.products import known_precision, product, rounding_of_sum
from imle.pairwise.search import nearest

_TILE_SCORES = {"cpu": 2**23, "cuda": 2**26}
_CACHED_SCORES = 2**18  # the product wants large tiles, and the passes over it pieces that stay in a cache
_TIE = 1e-9  # distances this close, relatively, differ by rounding only
_LOG_ERROR = 0.005  # the most that float32's rounding may move a term of a `logsumexp`


def kth_distance(queries: Tensor, candidates: Tensor, k: int) -> Tensor:
    """The squared distance (n,) in float64 from each query to its k-th nearest candidate, counting from 1."""
    x, y = _checked(queries, candidates)
    return (x.double() - y[nearest(x, y, k=k)[1][:, -1]]).square_().sum(1)


class Overlaps(NamedTuple):
    held: Tensor  # (n,) the number of candidates in each query's ball
    candidates_inside: Tensor  # (m,) whether each is in some query's ball
    queries_inside: Tensor  # (n,) whether each is in some candidate's


def overlaps(queries: Tensor, candidates: Tensor, query_radii: Tensor, candidate_radii: Tensor) -> Overlaps:
    """Each point is the centre of an open ball, whose squared radius is given."""
    x, y = _checked(queries, candidates)
    query_radii, candidate_radii = (radii.double() * (1 - _TIE) for radii in (query_radii, candidate_radii))
    found = Overlaps(query_radii.new_empty(len(x)), *(x.new_zeros(len(side), dtype=torch.bool) for side in (y, x)))
    for rows, squared in _blocks(x, y, torch.float64):
        # Sums and maxima of floats are several times quicker than those of booleans.
        inside = torch.lt(squared, query_radii[rows, None], out=torch.empty_like(squared))
        found.held[rows] = inside.sum(1)
        found.candidates_inside.logical_or_(inside.amax(0))
        found.queries_inside[rows] = squared.lt_(candidate_radii).amax(1)
    return found


def logsumexp(queries: Tensor, candidates: Tensor, bandwidths: Tensor) -> Tensor:
    """log Σ_j exp(-‖x - y_j‖² / γ²) for each query x and each bandwidth γ: (n, bandwidths)."""
    (x, y), rates = _checked(queries, candidates), bandwidths.double().pow(-2).tolist()
    some = torch.cat([spread(x, 512), spread(y, 512)]).double()
    longest = (some - some.mean(0)).square().sum(1).max().item()
    is_coarse = 1e-20 < longest < 1e20 and 2 * longest * max(rates) * torch.finfo().eps < _LOG_ERROR
    results = x.new_empty(len(x), len(rates), dtype=torch.float64)
    for rows, squared in _blocks(
        x, y, torch.float32 if is_coarse and x.dtype == y.dtype == torch.float32 else torch.float64
    ):
        least = squared.amin(1, keepdim=True)
        # What is left after the largest term is taken out needs only float32; far tails are slow in exp.
        excess = squared.sub_(least).mul_(-rates[0]).float()
        terms = torch.empty_like(excess)
        sums = [torch.mul(excess, rate / rates[0], out=terms).clamp_min_(-80).exp_().sum(1) for rate in rates]
        results[rows] = torch.stack(sums, 1).double().log() - least * results.new_tensor(rates)
    return results


def _checked(queries: Tensor, candidates: Tensor) -> tuple[Tensor, Tensor]:
    x, y = finite(as_rows(queries, "queries"), "queries"), finite(as_rows(candidates, "candidates"), "candidates")
    check_comparable(x, y)
    return x, y


def _blocks(x: Tensor, y: Tensor, dtype: torch.dtype) -> Iterator[tuple[slice, Tensor]]:
    """Rows of `x` and their squared distances. In float64, those of equal points are exactly 0."""
    centre = spread(y, 512).to(dtype).mean(0)

    def lifted(points: Tensor, factor: int, norm_at: int) -> Tensor:
        """(factor·x, ‖x‖², 1) in either order, so that one product gives the whole distance."""
        vectors = points.new_ones(len(points), points.shape[1] + 2, dtype=dtype)
        norms = torch.linalg.vector_norm(vectors[:, :-2].copy_(points).sub_(centre), dim=1).square()
        vectors[:, :-2] *= factor
        vectors[:, norm_at] = norms * (1 - 4 * rounding_of_sum(x.shape[1], torch.float64))
        return vectors

    right, step = lifted(y, 1, -1), max(32, _TILE_SCORES[x.device.type] // len(y))
    piece = max(1, _CACHED_SCORES // len(y)) if x.is_cpu else step
    for start in range(0, len(x), step):
        with known_precision(x.device):
            squared = product(lifted(x[start : start + step], -2, -2), right)
        for at in range(0, len(squared), piece):
            yield slice(start + at, start + min(at + piece, step)), squared[at : at + piece].clamp_min_(0)
