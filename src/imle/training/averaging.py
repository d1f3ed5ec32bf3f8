"""The two averages that sampling relies on: of the weights, and batch norm's."""

from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.optim.swa_utils import get_ema_multi_avg_fn, update_bn

from imle.data.split import Split
from imle.models.condition import inputs
from imle.models.sampling import Sampler, keeping_random_streams

_BATCH_NORM_SAMPLES = 128


class Average(nn.Module):
    """An exponential moving average. Its decay grows to `decay`, so that the first weights are soon forgotten.

    torch's `AveragedModel` reads its count from the device, which makes the host wait in every step.
    """

    n_averaged: Tensor

    def __init__(self, model: nn.Module, decay: float) -> None:
        super().__init__()
        self.module, self.decay, self._count = deepcopy(model).requires_grad_(False), decay, 0
        self.register_buffer("n_averaged", torch.tensor(0))
        self.register_load_state_dict_post_hook(_read_count)

    @torch.no_grad()
    def update_parameters(self, model: nn.Module) -> None:
        decay = min(self.decay, (1 + self._count) / (10 + self._count)) if self._count else 0.0
        get_ema_multi_avg_fn(decay)([*self.module.parameters()], [*model.parameters()], None)
        for ours, theirs in zip(self.module.buffers(), model.buffers(), strict=True):
            ours.copy_(theirs)
        self._count += 1
        self.n_averaged.add_(1)


def _read_count(average: Average, _keys: Any) -> None:
    average._count = int(average.n_averaged)


class _Given(nn.Module):
    """`update_bn` passes a model one argument."""

    def __init__(self, model: nn.Module, conditions: Tensor | None) -> None:
        super().__init__()
        self.model, self.conditions, self.training = model, conditions, model.training

    def forward(self, latents: Tensor) -> Tensor:
        return self.model(*inputs(latents, self.conditions))


@torch.no_grad()
def refresh_batch_norm(
    model: nn.Module, sampler: Sampler, examples: Split, batch_size: int, rng: torch.Generator
) -> None:
    """Steps leave the statistics of matched latents and old weights; sampling needs the prior's, now."""
    if not any(isinstance(module, _BatchNorm) for module in model.modules()):
        return
    size = max(2, min(batch_size, _BATCH_NORM_SAMPLES))
    conditions = examples.at_most(size).given(torch.arange(size) % len(examples)) if sampler.condition else None
    batches = (sampler.latents(size, rng) for _ in range(min(4, _BATCH_NORM_SAMPLES // size)))
    with keeping_random_streams(sampler.device):  # or a save would change the dropout of later steps
        update_bn(batches, _Given(model, None if conditions is None else conditions.to(sampler.device)))
