"""Whose samples an example is matched among: everyone's, its class's, or its own."""

from collections.abc import Callable

import torch
from torch import Tensor

from imle.methods.pool import Matches, Pool

Match = Callable[[Tensor, Pool, int, Tensor | None], Matches]  # examples, the pool, m, and their label


def match_by_condition(match: Match, pool: Pool, examples: Tensor, conditions: Tensor | None, due: Tensor) -> Matches:
    """For the examples that are `due`. A class has its own part of the pool, in proportion to its examples."""
    if not due.all():
        examples, conditions = examples[due], None if conditions is None else conditions[due]
    latents = examples.new_zeros(len(examples), pool.sampler.latent_dim)
    distances = examples.new_full([len(examples)], torch.inf)
    if not len(examples):
        return latents, distances
    with pool.matching():
        if conditions is not None and pool.sampler.has_own_conditions:
            _among_own(pool, examples, conditions, latents, distances)
        else:
            for label in [None] if conditions is None else conditions.unique():
                rows = slice(None) if label is None else conditions == label
                own = examples[rows]
                found = match(own, pool, max(1, pool.size * len(own) // len(examples)), label)
                latents[rows], distances[rows] = (part.to(examples) for part in found)
        return pool.settle(latents, distances)


def _among_own(pool: Pool, examples: Tensor, conditions: Tensor, latents: Tensor, distances: Tensor) -> None:
    """Each example draws `pool.size` candidates for its own condition. If all are too near, it keeps the first."""
    mine = pool.round.ranks.share(torch.arange(len(examples), device=examples.device))
    together, costs = pool.size if hasattr(pool.sampler.model, "draws") else 1, distances.clone()
    with pool.drawing():
        for _ in range(pool.size // together):
            candidates = pool.latents(together * len(examples)).unflatten(0, (together, -1))
            for rows in mine.split(max(1, pool.sampler.batch_size // together)) if len(mine) else ():
                points = pool.points(candidates[:, rows], conditions[rows]).unflatten(0, (together, -1))
                new = (points - examples[rows]).square().sum(2)
                least, best = new.where(new > pool.too_near, torch.finfo(new.dtype).max).min(0)
                is_better = least < costs[rows]
                latents[rows] = candidates[best, rows].where(is_better[:, None], latents[rows])
                distances[rows] = new.gather(0, best[None])[0].where(is_better, distances[rows])
                costs[rows] = least.where(is_better, costs[rows])
            if not pool.round.may_draw_more(pool.drawn, pool.size * len(examples)):
                break
