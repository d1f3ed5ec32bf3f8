"""Scores that ask whether samples follow their conditions."""

import torch
from torch import Tensor

from imle.data.split import Split
from imle.models.sampling import Sampler
from imle.pairwise import nearest


def own_distances(sampler: Sampler, split: Split, draws: int, rng: torch.Generator) -> Tensor:
    """Squared distances (draws, n) from each example to samples for its own condition."""
    examples, conditions = split[:].to(sampler.device), split.given(slice(None))
    samples = (sampler.decode(sampler.latents(len(split), rng), conditions) for _ in range(draws))
    return torch.stack([(drawn - examples).flatten(1).square().sum(1) for drawn in samples])


def label_agreement(samples: Tensor, requested: Tensor | None, real: Tensor, real_labels: Tensor | None) -> float:
    """The share of samples whose nearest real example has the label that was asked for."""
    assert requested is not None and real_labels is not None  # noqa: PT018
    return (real_labels[nearest(samples, real)[1].cpu()] == requested).float().mean().item()
