"""The two averages that sampling relies on: of the weights, and batch norm's."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn, update_bn

from imle.data.split import Split
from imle.models.condition import inputs
from imle.models.sampling import Sampler

_BATCH_NORM_SAMPLES = 128


class Average(AveragedModel):
    """torch's exponential moving average. Its decay grows to `decay`, so that the first weights are soon forgotten."""

    def __init__(self, model: nn.Module, decay: float) -> None:
        super().__init__(model, multi_avg_fn=self._move)
        self.decay = decay
        self.module.requires_grad_(False)

    def _move(self, averages: Any, weights: Any, count: Tensor | int) -> None:
        get_ema_multi_avg_fn(min(self.decay, (1 + int(count)) / (10 + int(count))))(averages, weights, count)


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
    with torch.random.fork_rng(devices=[]):  # or a save would change the dropout of later steps
        update_bn(batches, _Given(model, None if conditions is None else conditions.to(sampler.device)))
