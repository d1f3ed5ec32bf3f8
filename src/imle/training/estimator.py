"""What every estimator of a network shares: data, random streams, schedule, logging and validation."""

import inspect
import math
import time
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, ClassVar

import lightning
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from imle.data.splits import Split
from imle.errors import UserError
from imle.models.condition import inputs
from imle.models.sampling import Sampler, seeded
from imle.runs.header import checkpoint_header
from imle.training.averaging import Average, refresh_batch_norm
from imle.training.budget import spent
from imle.training.datamodule import take_splits, within_reach
from imle.training.position import pin_position
from imle.training.ranks import Ranks
from imle.training.validation import held_out_distance

OptimizerFactory = Callable[..., Optimizer]

_STEPS, _BATCH_NORM = range(2)  # independent random streams


class Diverged(UserError):
    """The loss or the samples are no longer finite."""


class Interrupted(SystemExit):
    """A signal asked training to stop, and it has, at a point from which it can go on."""


class Estimator(lightning.LightningModule):
    """Fits `generator` in rounds of `steps` optimiser steps. One Lightning epoch is one round."""

    round_state: ClassVar[tuple[str, ...]] = ("batches", "figures", "losses")  # what a resume within a round needs
    shares_work: ClassVar[bool] = False  # whether it can train on several devices
    takes_conditions: ClassVar[bool] = False
    draws_whole_batches: ClassVar[bool] = False  # even where there are fewer examples

    def __init__(
        self,
        generator: nn.Module,
        steps: int,
        batch_size: int,
        optimizer: OptimizerFactory,
        warmup_steps: int,
        average: float | None,
        latent_dim: int | None,
        seed: int | None,
    ) -> None:
        super().__init__()
        self.generator, self.sampler = generator, Sampler(generator, latent_dim)
        self.steps, self.batch_size, self.warmup_steps = steps, batch_size, warmup_steps
        self.optimizer_factory = optimizer
        self.average = Average(generator, average) if average else None
        self.seed = torch.initial_seed() if seed is None else seed
        # Makes the model that users get out of the one that is trained, where that is only a part of it.
        self.complete: Callable[[nn.Module], nn.Module] | None = None
        # Called with the phase of the round, its count and its total, and the share of the round that is done.
        self.show_progress: Callable[[str, int, int, float], None] | None = None
        self.first_epoch = 0  # the epochs of an earlier fit, which the history counts too
        self.signal = 0  # the number of one that has arrived
        self.ranks = Ranks()
        self.examples: Split
        self.held_out: Split | None
        self._resumed: dict[str, Any] | None = None

    @property
    def batches_per_round(self) -> int:
        return self.steps * self.trainer.accumulate_grad_batches

    @property
    def passes_per_round(self) -> int:
        """A round's work, in samples drawn. A backward pass counts as two."""
        return 3 * self.batches_per_round * self.batch_size

    def matched_width(self, width: int) -> int:
        """The values that stand for an example of `width` values in a matching."""
        return getattr(getattr(self, "distance", None), "width", width)

    def forward(self, latents: Tensor, conditions: Tensor | None = None) -> Tensor:
        return self.generator(*inputs(latents, conditions))

    def check(self, examples: Split, processes: int) -> None:
        """Refuses what would train wrongly."""
        name = type(self).__name__
        if processes > 1 and not self.shares_work:
            raise UserError(f"{name} trains on one device: set the trainer's devices to 1, or use IMLE")
        if processes > min(self.batch_size, len(examples)):
            raise UserError(f"{processes} devices share each batch, so batch_size must be at least {processes}")
        if self.sampler.condition and not self.takes_conditions:
            raise UserError(f"{name} cannot fit a conditional model: use IMLE")
        if self.sampler.condition and examples.conditions is None:
            raise UserError("the model is conditional, but the data have no conditions")
        self.sampler.check_fits(examples.values.shape[1:])

    def setup(self, stage: str) -> None:
        self.examples, self.held_out = take_splits(self.trainer, self)
        self.check(self.examples, self.trainer.world_size)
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
        self.ranks = Ranks(self.global_rank, self.trainer.world_size, self.device)
        self.examples = within_reach(self.examples, self.device)
        self.position = self.current_epoch, 0  # where training goes on: the epoch, and its batches that are done
        self._published_step = self._validated_step = -1
        self.prepare()
        resumed, self._resumed = self._resumed, None
        if resumed:
            self.restore(resumed)

    def prepare(self) -> None:
        """Takes from the examples whatever stays fixed over the fit."""

    def on_train_epoch_start(self) -> None:
        self.position = self.current_epoch, 0
        self.stop_if_signalled()
        self.rng = seeded(self.seed, _STEPS, self.current_epoch, device=self.device)
        self.figures: dict[str, Tensor | float] = {}
        self.losses: list[Tensor] = []
        self.start_round()
        self._steps_started = self.clock()

    def start_round(self) -> None:
        """Prepares what the round's steps will train on."""
        self.batches = self.shuffled_batches(len(self.examples))

    def on_train_batch_start(self, batch: int, batch_idx: int) -> None:
        step, within_step = divmod(batch_idx, self.trainer.accumulate_grad_batches)
        if within_step:
            return
        gone, signal = self.ranks.agree(spent(self.trainer, step / self.steps), self.signal)
        if signal and step > 0:
            raise Interrupted(128 + int(signal))
        warmup = min(1, (self.current_epoch * self.steps + step + 1) / max(1, self.warmup_steps))
        for optimizer in self.trainer.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = warmup * (1 - gone) * group.setdefault("initial_lr", group["lr"])

    def on_train_batch_end(self, outputs: Any, batch: int, batch_idx: int) -> None:
        self.losses.append(outputs["loss"].detach())
        done, total = batch_idx + 1, self.batches_per_round
        if done % self.trainer.accumulate_grad_batches == 0:
            self.position = self.current_epoch + done // total, done % total
            if self.average:
                self.average.update_parameters(self.generator)
        # Reading the loss makes the host wait for a GPU, so there it is read once a round.
        is_cheap_to_read = self.device.type == "cpu" and self.ranks.count == 1
        if done == total or self.trainer.should_stop or (is_cheap_to_read and not math.isfinite(self.losses[-1])):
            self._end_round()
        self.report("step", done, total, 1 - 3 * (total - done) * self.batch_size / self.passes_per_round)

    def _end_round(self) -> None:
        # Lightning has divided each loss by the number of accumulated batches.
        loss = torch.stack(self.losses).mean().item() * self.trainer.accumulate_grad_batches
        if self.ranks.agree(not math.isfinite(loss))[0]:
            raise Diverged(f"the loss is not finite in epoch {self.current_epoch}")
        self.figures |= {
            "train/loss": loss,
            "train/learning_rate": self.trainer.optimizers[0].param_groups[0]["lr"],
            "time/steps": self.clock() - self._steps_started,
        }

    def on_train_epoch_end(self) -> None:
        self._log(self.figures)

    def validation_step(self, batch: int) -> None:
        self.report("validation", 0, 1, 1)
        self._log({"val/match_distance": self.held_out_distance()})

    def _log(self, figures: dict[str, Any]) -> None:
        figures = figures | {"epoch": float(self.first_epoch + self.current_epoch)}
        self.log_dict(figures, batch_size=1, logger=bool(self.trainer.loggers), sync_dist=self.ranks.count > 1)

    def held_out_distance(self) -> float:
        assert self.held_out is not None
        if self._validated_step != self.global_step:
            sampler = self.published()
            with self.mixed_precision():
                self._distance = held_out_distance(sampler, self.held_out, self.seed)
            if not math.isfinite(self._distance):
                raise Diverged(f"the samples are not finite in epoch {self.current_epoch}")
            self._validated_step = self.global_step
        return self._distance

    def published(self) -> Sampler:
        """The model as it is validated and saved: averaged, with fresh batch statistics, and complete."""
        if self._published_step != self.global_step:
            self._published = self.sampler
            if self.average:
                self._published = Sampler(self.average.module, self.sampler.latent_dim, self.sampler.columns)
            self.refresh_batch_norm(self._published)
            if self.complete:
                self._published = Sampler(self.complete(self._published.model), columns=self.sampler.columns)
            self._published_step = self.global_step
        return self._published

    def on_train_end(self) -> None:
        self.published()
        if self.average:
            self.generator.load_state_dict(self.average.module.state_dict())

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if "optimizer_states" in checkpoint:
            checkpoint["training"] = self.progress() | {"weights": checkpoint["state_dict"]}
            pin_position(checkpoint, *self.position)
        published = self.published()
        checkpoint.update(checkpoint_header(published), state_dict=published.model.state_dict(prefix="generator."))

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if "training" in checkpoint:
            self._resumed = checkpoint["training"]
            checkpoint["state_dict"] = self._resumed["weights"]

    def progress(self) -> dict[str, Any]:
        """What a resume needs beside weights and optimiser, as tensors and plain values."""
        state = {
            "estimator": type(self).__name__,
            "examples": len(self.examples),
            "position": self.position,
            "global_rng": torch.get_rng_state(),  # a user's model may have dropout
        }
        if self.position[1]:
            state |= {name: getattr(self, name) for name in self.round_state} | {"rng": self.rng.get_state()}
        return state

    def restore(self, state: dict[str, Any]) -> None:
        if state["examples"] != len(self.examples):
            raise UserError(f"the run trained on {state['examples']:,} examples, and now has {len(self.examples):,}")
        self.position, self._steps_started = state["position"], self.clock()
        torch.set_rng_state(state["global_rng"])
        if self.position[1]:
            for name in self.round_state:
                setattr(self, name, self.transfer_batch_to_device(state[name], self.device, 0))
            self.rng = seeded(self.seed, _STEPS, *self.position, device=self.device)
            if len(state["rng"]) == len(self.rng.get_state()):  # it is another kind on another kind of device
                self.rng.set_state(state["rng"])

    def stop_if_signalled(self) -> None:
        if signal := self.ranks.agree(self.signal)[0]:
            raise Interrupted(128 + int(signal))

    def report(self, phase: str, done: int, total: int, within_round: float) -> None:
        if self.show_progress:
            self.show_progress(phase, done, total, within_round)

    def take(self, rows: Tensor) -> tuple[Tensor, Tensor | None]:
        """These training examples on the device, and their conditions if the model takes any."""
        rows = rows.to(self.examples.values.device)
        conditions = self.examples.given(rows) if self.sampler.condition else None
        return self.examples[rows].to(self.device), None if conditions is None else conditions.to(self.device)

    def draw(self, latents: Tensor, conditions: Tensor | None = None) -> Tensor:
        with self.mixed_precision():
            return self.sampler.decode(latents, conditions)

    def refresh_batch_norm(self, sampler: Sampler) -> None:
        with self.mixed_precision():
            refresh_batch_norm(sampler, self.examples, self.batch_size, seeded(self.seed, _BATCH_NORM))

    def mixed_precision(self) -> AbstractContextManager[None]:
        """The Trainer's autocast, which Lightning applies to steps but not to hooks."""
        return self.trainer.precision_plugin.forward_context()

    def shuffled_batches(self, count: int) -> Tensor:
        """Indices (batches, batch size) for a round. Each of `count` items is used once before any is again."""
        size = min(self.batch_size, count)
        needed = self.batches_per_round * size
        orders = [torch.randperm(count, generator=self.rng, device=self.device) for _ in range(-(-needed // count))]
        return torch.cat(orders)[:needed].clone().view(-1, size)

    def mean_over_ranks(self, losses: Tensor) -> Tensor:
        """For this rank's share of a batch: DDP's average of these is the batch's mean, however uneven the shares."""
        return losses.mean() * (len(losses) * self.ranks.count / self.batches.shape[1])

    def clock(self) -> float:
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)
        return time.perf_counter()
