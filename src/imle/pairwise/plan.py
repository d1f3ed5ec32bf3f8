"""Choosing screens from the data at hand. A poor choice costs time, never exactness.

Costs are counted in multiply-adds of a large matrix product: in float32 on a CPU, and in float16 on a GPU.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from operator import itemgetter

import torch
from torch import Tensor

from imle.pairwise.embedding import Embedding
from imle.pairwise.int8_screen import Int8Screen, whole_width
from imle.pairwise.points import LARGEST, spread
from imle.pairwise.products import has_int8, has_tensor_cores, product
from imle.pairwise.screens import Screen


@dataclass(frozen=True)
class _Costs:
    verify: int  # a value of a pair that survives
    finding: int  # finding that pair among the scores
    score: int  # writing a score and reading it back
    centre: int  # centring a value and adding up its square
    float32: int = 1  # a multiply-add
    planning: float = 0  # the waits in finding principal directions, whatever their number

    def of_survivor(self, width: int) -> int:
        return width * self.verify + self.finding


COSTS = {"cpu": _Costs(14, 8000, 30, 60), "cuda": _Costs(4500, 225_000, 450, 3000, 14, 2e12)}
_QUANTISE_COST = 250  # rounding a value to a byte, with its error
_INT8_RIVALS = 25  # about this many pairs a query survive the rounding to bytes
_INT8_SLACK = 0.02  # what that adds to a dot product, as a share of two usual lengths
_PROBE_QUERIES, _PROBE_CANDIDATES = 96, 2048
_TENSOR_CORE_WIDTH = 128

type _Plan = tuple[float, type[Screen], Tensor | None]  # a cost, and the first screen with its basis


@dataclass(frozen=True)
class _Problem:
    queries: int
    candidates: int
    width: int
    k: int
    costs: _Costs

    def cost(self, kind: type[Screen], size: int, rivals: float) -> float:
        """Of screening in `size` dimensions, and measuring `rivals` survivors for each query."""
        points, in_bytes, costs = self.queries + self.candidates, kind is Int8Screen, self.costs
        return (
            self.queries * self.candidates * (size / 2 + costs.score / 4 if in_bytes else size + costs.score)
            + points * self.width * (costs.centre + costs.float32 * size * (size < self.width))
            + points * size * _QUANTISE_COST * in_bytes
            + self.queries * rivals * self.k**0.5 * costs.of_survivor(self.width)
        )


def choose_screens(queries: Tensor, candidates: Tensor, total: int, k: int = 1) -> list[Screen]:
    """Screens from the cheapest to the tightest. `candidates` stands for all `total` that will come."""
    count, width = queries.shape
    # Centred on the candidates, a collapsed pool has small norms and so small rounding errors.
    centre = spread(candidates, 512).mean(0)
    screens = [Screen(queries, Embedding(centre, dtype)) for dtype in (torch.float32, torch.float64)]
    if queries.dtype == torch.float64 and max(queries.abs().max(), candidates.abs().max()) > LARGEST[torch.float32]:
        return screens[1:]
    if not (queries.is_cpu or (has_tensor_cores(queries.device) and width >= _TENSOR_CORE_WIDTH)):
        return screens

    problem = _Problem(count, total, width, k, COSTS[queries.device.type])
    embedding = Embedding(centre) if queries.is_cpu else _in_halves(centre, queries, candidates)
    screens = screens if queries.is_cpu else [Screen(queries, embedding), *screens]
    in_bytes = queries.is_cpu and has_int8() and width < 2**16  # wider sums could overflow 32 bits
    plans: list[_Plan] = [(problem.cost(Screen, width, 0), Screen, None)]
    if in_bytes:
        plans.append((problem.cost(Int8Screen, width, _INT8_RIVALS), Int8Screen, None))
    plans += _projections(queries, candidates, centre, problem, min(cost for cost, *_ in plans), in_bytes)
    _, kind, basis = min(plans, key=itemgetter(0))
    embedding = replace(embedding, basis=basis)
    if basis is not None:
        screens.insert(0, Screen(queries, embedding))
    return [Int8Screen(queries, embedding), *screens] if kind is Int8Screen else screens


def _in_halves(centre: Tensor, queries: Tensor, candidates: Tensor) -> Embedding:
    """In a unit that leaves room for points four times as long as the longest of a sample."""
    some = torch.cat([spread(queries, 512), spread(candidates, 512)]) - centre
    longest = max(torch.linalg.vector_norm(some, dim=1).max().item(), 1e-15)
    return Embedding(centre, torch.float16, unit=2.0 ** math.ceil(math.log2(longest / 32)))


def _projections(
    queries: Tensor, candidates: Tensor, centre: Tensor, problem: _Problem, cost: float, in_bytes: bool
) -> Iterator[_Plan]:
    """Bases of some leading principal directions, each with the cost of a search in it, judged by a probe."""
    most = min(problem.width // 4, 256, problem.queries // 8)
    # Finding the directions takes about four products with the sample, and may add a twentieth to `cost`.
    affordable = (cost / 20 - problem.costs.planning) / problem.costs.float32
    sample_size = min(1024, len(candidates), int(affordable / (4 * problem.width * max(most, 1))))
    most = min(most, sample_size // 4)
    if most < 8:
        return
    sample = torch.cat([spread(candidates, sample_size * 3 // 4), spread(queries, sample_size // 4)])
    basis = principal_directions((sample - centre).float(), most)

    # Offset by one row, so that the directions are not judged on the points that they were fitted to.
    x = (spread(queries[1:], _PROBE_QUERIES) - centre).float()
    y = (spread(candidates[1:], min(_PROBE_CANDIDATES, max(256, problem.candidates // 16))) - centre).float()
    x_norms, y_norms = x.square().sum(1, keepdim=True), y.square().sum(1)
    rank = min(2, problem.k, len(y))  # a search of a set for its own points finds each first
    allowed = (y_norms - 2 * product(x, y)).kthvalue(rank, keepdim=True).values - y_norms
    x, y = product(x, basis), product(y, basis)
    slack = 2 * _INT8_SLACK * (x_norms.mean() * y_norms.mean()).sqrt().item()
    sizes = {max(4, most * share // 12) for share in (1, 2, 3, 4, 5, 6, 8, 10, 12)}
    for size in sorted({min(size, whole_width(size)) for size in sizes} if in_bytes else sizes):
        x_out = (x_norms - x[:, :size].square().sum(1, keepdim=True)).clamp_min(0).sqrt()
        y_out = (y_norms - y[:, :size].square().sum(1)).clamp_min(0).sqrt()
        margins = allowed + 2 * (x[:, :size] @ y[:, :size].T + x_out * y_out)
        for kind, least in [(Screen, 0.0), (Int8Screen, -slack)][: 1 + in_bytes]:
            rivals = max(0.0, (margins > least).sum().item() / len(x) / rank - 1)
            # A larger pool has more candidates to rule out, but also a nearer best to rule them out with.
            yield problem.cost(kind, size, rivals * (problem.candidates / len(y)) ** 0.8), kind, basis[:size]


def principal_directions(sample: Tensor, count: int) -> Tensor:
    """Orthonormal rows, roughly by falling variance: subspace iteration from some of the points."""
    sample = sample / sample.abs().max().clamp_min(1e-30)
    start = sample[:: len(sample) // count][:count]
    basis = torch.linalg.qr(product(start, sample).matmul(sample).T).Q
    projected = product(sample, basis.T)
    rotation = torch.linalg.eigh((projected.T @ projected).double()).eigenvectors.flip(1)
    return rotation.T.float() @ basis.T
