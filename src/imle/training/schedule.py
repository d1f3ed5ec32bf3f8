"""The optimiser, and its rate: up over the first steps, and down to 0 over the budget."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import lightning
from torch import nn
from torch.optim import Optimizer

from imle.training.budget import spent
from imle.training.ranks import Ranks

OptimizerFactory = Callable[..., Optimizer]


@dataclass(frozen=True)
class Schedule:
    factory: OptimizerFactory
    warmup_steps: int

    def optimizer(self, model: nn.Module, trainer: lightning.Trainer) -> Optimizer:
        factory, fused = self.factory, inspect.signature(self.factory).parameters.get("fused")
        # Lightning refuses to clip the gradients of a fused optimiser under mixed precision.
        can_fuse = trainer.strategy.root_device.type in ("cpu", "cuda") and not trainer.gradient_clip_val
        if can_fuse and fused and fused.default is None:
            factory = partial(factory, fused=True)
        return factory([parameter for parameter in model.parameters() if parameter.requires_grad])

    def set_rate(self, trainer: lightning.Trainer, ranks: Ranks, step: int, steps: int) -> None:
        """For this `step` of the epoch's `steps`."""
        (gone,) = ranks.agree(spent(trainer, step / steps))
        warmup = min(1, (trainer.current_epoch * steps + step + 1) / max(1, self.warmup_steps))
        for group in (group for optimizer in trainer.optimizers for group in optimizer.param_groups):
            group["lr"] = warmup * (1 - gone) * group.setdefault("initial_lr", group["lr"])
