"""Scores that ask whether samples follow their conditions."""

import torch
from torch import Tensor

from imle.data.split import Split
from imle.models.sampling import Sampler
from imle.pairwise import nearest


def own_draws(sampler: Sampler, split: Split, draws: int, rng: torch.Generator) -> Tensor:
    """Samples (draws, n, ...) for each example's own condition."""
    return torch.stack([sampler.decode(sampler.latents(len(split), rng), split.given()) for _ in range(draws)])


def own_distances(sampler: Sampler, split: Split, draws: int, rng: torch.Generator) -> Tensor:
    """Squared distances (draws, n) from each example to those."""
    examples = split[:].to(sampler.device)
    return torch.cat([(own_draws(sampler, split, 1, rng) - examples).flatten(2).square().sum(2) for _ in range(draws)])


def label_agreement(samples: Tensor, requested: Tensor | None, real: Tensor, real_labels: Tensor | None) -> float:
    """The share of samples whose nearest real example has the label that was asked for."""
    assert requested is not None and real_labels is not None  # noqa: PT018
    return (real_labels[nearest(samples, real)[1].cpu()] == requested).float().mean().item()
