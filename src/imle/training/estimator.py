"""What every estimator of a network shares: data, random streams, schedule, logging and validation."""

import inspect
import math
import time
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import lightning
import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.swa_utils import update_bn

from imle.data.splits import Split
from imle.errors import UserError
from imle.models.sampling import Sampler, seeded
from imle.pairwise import nearest
from imle.runs.header import checkpoint_header
from imle.training.budget import spent
from imle.training.datamodule import take_splits

OptimizerFactory = Callable[..., Optimizer]

VALIDATION_EXAMPLES, VALIDATION_SAMPLES = 2000, 4000
_BATCH_NORM_SAMPLES = 128
_STEPS, _BATCH_NORM, _VALIDATION = range(3)  # independent random streams


class Diverged(UserError):
    """The loss or the samples are no longer finite."""


class Estimator(lightning.LightningModule):
    """Fits `generator` in rounds of `steps` optimiser steps. One Lightning epoch is one round."""

    def __init__(
        self,
        generator: nn.Module,
        steps: int,
        batch_size: int,
        optimizer: OptimizerFactory,
        warmup_steps: int,
        latent_dim: int | None,
        seed: int | None,
    ) -> None:
        super().__init__()
        self.generator, self.sampler = generator, Sampler(generator, latent_dim)
        self.steps, self.batch_size, self.warmup_steps = steps, batch_size, warmup_steps
        self.optimizer_factory = optimizer
        self.seed = torch.initial_seed() if seed is None else seed
        # Called with the phase of the round, its count and its total, and the share of the round that is done.
        self.show_progress: Callable[[str, int, int, float], None] = lambda *_: None
        self.examples: Split
        self.held_out: Split | None
        self._validated = -1, math.nan  # the step, and the distance there
        self._refreshed_step = -1

    @property
    def batches_per_round(self) -> int:
        return self.steps * self.trainer.accumulate_grad_batches

    @property
    def passes_per_round(self) -> int:
        """A round's work, in samples drawn. A backward pass counts as two."""
        return 3 * self.batches_per_round * self.batch_size

    def forward(self, latents: Tensor) -> Tensor:
        return self.generator(latents)

    def setup(self, stage: str) -> None:
        if self.trainer.world_size > 1:
            raise UserError("training on several devices is not supported: set the trainer's devices to 1")
        self.examples, self.held_out = take_splits(self.trainer, self)
        self.sampler.check_fits(self.examples.values.shape[1:])
        if self.held_out is None:
            self.trainer.limit_val_batches = 0

    def train_dataloader(self) -> Iterable[int]:
        # It only counts. A loader of examples would be started before the round's matching exists.
        return range(self.batches_per_round)

    def val_dataloader(self) -> Iterable[int]:
        return range(1)

    def configure_optimizers(self) -> Any:
        return self.make_optimizer(self.generator)

    def make_optimizer(self, model: nn.Module) -> Optimizer:
        factory = self.optimizer_factory
        fused = inspect.signature(factory).parameters.get("fused")
        # Lightning refuses to clip the gradients of a fused optimiser under mixed precision.
        can_fuse = self.device.type in ("cpu", "cuda") and not self.trainer.gradient_clip_val
        if can_fuse and fused and fused.default is None:
            factory = partial(factory, fused=True)
        return factory([parameter for parameter in model.parameters() if parameter.requires_grad])

    def on_fit_start(self) -> None:
        self.examples = self.examples.to(self.device)
        self._round = self._refreshed_step = -1
        self._validated = -1, math.nan

    def on_train_epoch_start(self) -> None:
        self._round = self.current_epoch
        self.rng = seeded(self.seed, _STEPS, self.current_epoch, device=self.device)
        self.figures: dict[str, Tensor | float] = {}
        self.start_round()
        self._losses: list[Tensor] = []
        self._steps_started = self.clock()

    def start_round(self) -> None:
        """Prepares what the round's steps will train on."""
        raise NotImplementedError

    def on_train_batch_start(self, batch: int, batch_idx: int) -> None:
        if self._round != self.current_epoch:  # after a resume, Lightning skips the epoch's hook
            self.on_train_epoch_start()
        step = batch_idx // self.trainer.accumulate_grad_batches
        warmup = min(1, (self.current_epoch * self.steps + step + 1) / max(1, self.warmup_steps))
        factor = warmup * (1 - spent(self.trainer, step / self.steps))
        for optimizer in self.trainer.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = factor * group.setdefault("initial_lr", group["lr"])

    def on_train_batch_end(self, outputs: Any, batch: int, batch_idx: int) -> None:
        self._losses.append(outputs["loss"].detach())
        done, total = batch_idx + 1, self.batches_per_round
        # Reading the loss makes the host wait for a GPU, so there it is read once a round.
        if self.device.type == "cpu" and not math.isfinite(self._losses[-1]):
            raise Diverged(f"the loss is not finite in epoch {self.current_epoch}")
        if done == total or self.trainer.should_stop:
            self._end_round()
        left = 3 * (total - done) * self.batch_size / self.passes_per_round
        self.show_progress("step", done, total, 1 - left)

    def _end_round(self) -> None:
        # Lightning has divided each loss by the number of accumulated batches.
        loss = torch.stack(self._losses).mean().item() * self.trainer.accumulate_grad_batches
        if not math.isfinite(loss):
            raise Diverged(f"the loss is not finite in epoch {self.current_epoch}")
        self.figures |= {
            "train/loss": loss,
            "train/learning_rate": self.trainer.optimizers[0].param_groups[0]["lr"],
            "time/steps": self.clock() - self._steps_started,
        }

    def on_train_epoch_end(self) -> None:
        self.log_dict(self.figures, logger=bool(self.trainer.loggers))

    def on_validation_start(self) -> None:
        self.refresh_batch_norm()

    def validation_step(self, batch: int) -> None:
        self.show_progress("validation", 0, 1, 1)
        self.log("val/match_distance", self.held_out_distance(), batch_size=1, logger=bool(self.trainer.loggers))

    def held_out_distance(self) -> float:
        """The mean match distance of validation examples, for the same examples and latents every time."""
        assert self.held_out is not None
        if self._validated[0] != self.global_step:
            count = max(16, self.sampler.affordable(10 * VALIDATION_SAMPLES) // 10)
            samples = self.checked(self.draw(self.sampler.latents(count, seeded(self.seed, _VALIDATION))))
            distances, _ = nearest(self.held_out.at_most(VALIDATION_EXAMPLES)[:].to(self.device), samples)
            self._validated = self.global_step, distances.mean().item()
        return self._validated[1]

    def on_train_end(self) -> None:
        self.refresh_batch_norm()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint.update(checkpoint_header(self.sampler))

    def draw(self, latents: Tensor) -> Tensor:
        with self.mixed_precision():
            return self.sampler.decode(latents)

    def checked(self, samples: Tensor) -> Tensor:
        if not samples.sum().isfinite():
            raise Diverged(f"the samples are not finite in epoch {self.current_epoch}")
        return samples

    @torch.no_grad()
    def refresh_batch_norm(self) -> None:
        """Steps leave the statistics of matched latents and old weights; sampling needs the prior's, now."""
        if self._refreshed_step == self.global_step:
            return
        self._refreshed_step = self.global_step
        rng, size = seeded(self.seed, _BATCH_NORM), max(2, min(self.batch_size, _BATCH_NORM_SAMPLES))
        batches = min(4, _BATCH_NORM_SAMPLES // size)
        with self.mixed_precision():
            update_bn((self.sampler.latents(size, rng) for _ in range(batches)), self.generator)

    def mixed_precision(self) -> AbstractContextManager[None]:
        """The Trainer's autocast, which Lightning applies to steps but not to hooks."""
        return self.trainer.precision_plugin.forward_context()

    def shuffled_batches(self, count: int) -> Tensor:
        """Indices (batches, batch size) for a round. Each of `count` items is used once before any is again."""
        size = min(self.batch_size, count)
        needed = self.batches_per_round * size
        orders = [torch.randperm(count, generator=self.rng, device=self.device) for _ in range(-(-needed // count))]
        return torch.cat(orders)[:needed].view(-1, size)

    def clock(self) -> float:
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)
        return time.perf_counter()
