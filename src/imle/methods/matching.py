"""Finding each example's nearest sample: in one shared pool, in its class's, or among its own candidates."""

from collections.abc import Callable

import torch
from torch import Tensor

from imle.methods.pool import Pool
from imle.pairwise.search import Backend, Search

Matches = tuple[Tensor, Tensor]  # each example's latent, and the squared distance to that sample


def match_in_pool(
    targets: Tensor, labels: Tensor | None, pool: Pool, backend: Backend, admit: Callable[[Tensor], Tensor] | None
) -> Matches:
    """A class has its own part of the pool, in proportion to its examples. `admit` picks rows of a chunk."""
    latents, distances = _unmatched(targets, pool)
    for label in [None] if labels is None else labels.unique():
        rows = torch.arange(len(targets), device=targets.device)
        rows = rows if label is None else rows[labels == label]
        size = max(1, pool.size * len(rows) // len(targets))
        search, searched = Search(targets if label is None else targets[rows], size, backend), 0
        for candidates, points in pool.chunks(size, search.chunk_rows, label):
            if admit:
                admitted = admit(points)
                candidates, points = candidates[admitted], points[admitted]
            search.add(points)
            winners = search.indices.to(rows.device) - searched
            latents[rows[winners >= 0]] = candidates[winners[winners >= 0]]
            searched += len(points)
        distances[rows] = search.distances.to(distances)
    return latents, distances


def match_own(targets: Tensor, conditions: Tensor, pool: Pool) -> Matches:
    """Each example draws an equal part of the pool for its own condition."""
    ranks, piece = pool.estimator.ranks, pool.estimator.sampler.batch_size
    latents, distances = _unmatched(targets, pool)
    mine = ranks.share(torch.arange(len(targets), device=targets.device))
    for _ in range(pool.size // len(targets)):
        candidates = pool.latents(len(targets))
        for rows in mine.split(piece) if len(mine) else ():
            new = (pool.points(candidates[rows], conditions[rows]) - targets[rows]).square().sum(1)
            latents[rows] = candidates[rows].where((new < distances[rows])[:, None], latents[rows])
            distances[rows] = distances[rows].minimum(new)
        if not pool.has_time():
            break
    return latents, distances


def _unmatched(targets: Tensor, pool: Pool) -> Matches:
    return targets.new_zeros(len(targets), pool.estimator.sampler.latent_dim), targets.new_full(
        [len(targets)], torch.inf
    )
