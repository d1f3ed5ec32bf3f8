"""The base class of the estimators of a network. It joins a method to Lightning, and to the parts in this folder."""

import math
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import lightning
import torch
from torch import Tensor, nn

from imle.data.schema import Schema
from imle.data.split import Split
from imle.data.splits import Splits
from imle.errors import UserError
from imle.models.condition import inputs
from imle.models.networks.committee import Committee
from imle.models.networks.generator import Started
from imle.models.sampling import Sampler, seeded
from imle.runs.header import checkpoint_header
from imle.runs.sampler import DataSampler, Decoding
from imle.runs.saving import save_run
from imle.training.averaging import Average, refresh_batch_norm
from imle.training.budget import callback_of
from imle.training.compiling import Compile, Compiled
from imle.training.cross_fitting import CrossFitting
from imle.training.datamodule import check_device, take_splits
from imle.training.feed import Feed
from imle.training.position import pin_position
from imle.training.rounds import BATCH_NORM, READING, Round
from imle.training.schedule import OptimizerFactory, Schedule
from imle.training.stage import Stage
from imle.training.stopping import Stopping
from imle.training.validation import held_out_scores, loss_to_stop_on

_MOST_TO_START_FROM = 100_000  # examples


class Estimator(lightning.LightningModule):
    """Fits `generator` in rounds of `steps` optimiser steps. One Lightning epoch is one round.

    A method writes `training_step`, and may write `check`, `prepare`, `start_round` and `validate`.
    """

    round_state: ClassVar[tuple[str, ...]] = ("batches",)  # what a resume within a round needs
    shares_work: ClassVar[bool] = False  # whether it can train on several devices
    takes_conditions: ClassVar[bool] = True
    fits_chains: ClassVar[bool] = False
    draws_whole_batches: ClassVar[bool] = False  # even where there are fewer examples

    def __init__(
        self,
        generator: nn.Module,
        steps: int = 20,
        batch_size: int = 256,
        optimizer: OptimizerFactory = torch.optim.Adam,
        warmup_steps: int = 0,
        average: float | None = None,
        latent_dim: int | None = None,
        seed: int | None = None,
        patience: int | None = None,
    ) -> None:
        super().__init__()
        self.schema: Schema | None = None  # a loaded model keeps its own, and any other takes the data's
        if isinstance(generator, Decoding):
            self.schema, latent_dim = generator.schema, generator.latent_dim
            generator = generator.model
        self.generator, self.network = generator, Sampler(generator, latent_dim)
        self.steps, self.batch_size, self.schedule = steps, batch_size, Schedule(optimizer, warmup_steps)
        self.average = Average(generator, average) if average else None
        self.stopping = Stopping(generator, patience) if patience else None
        self.seed = torch.initial_seed() if seed is None else seed
        self.cross_fitting: CrossFitting | None = None
        self.compiled: Compiled | None = None
        self._resumed: dict[str, Any] | None = None
        self._published: tuple[int, DataSampler] | None = None

    # What a method may write

    def check(self, data: Splits, processes: int) -> None:
        """Refuses what would train wrongly."""
        name = type(self).__name__
        if processes > 1 and not self.shares_work:
            raise UserError(f"{name} trains on one device: set the trainer's devices to 1, or use IMLE or MMD")
        if processes > min(self.batch_size, len(data.train)):
            raise UserError(f"{processes} devices share each batch, so batch_size must be at least {processes}")
        if self.network.condition and not self.takes_conditions:
            raise UserError(f"{name} cannot fit a conditional model: use IMLE or MMD")
        if hasattr(self.generator, "log_terms") and not self.fits_chains:
            raise UserError(f"{name} cannot fit a chain, whose samples have no gradient: use IMLE, or an MLP")
        data.check_fits(self.network)
        if isinstance(self.generator, Started) and self.generator.is_calibrated:
            self.generator.check_covers(data.train.glimpse()[:], data.schema.value_names)

    def prepare(self) -> None:
        """Takes from the examples whatever stays fixed over the fit."""

    def start_round(self) -> None:
        """Prepares what the round's steps will train on."""
        self.batches = self.hold(self.shuffled_batches(len(self.examples)))

    def validate(self, model: Sampler, held_out: Split) -> dict[str, float]:
        return held_out_scores(model, held_out, self.seed, self.schema)

    # What a method and its users may call

    @cached_property
    def sampler(self) -> DataSampler:
        """The generator as `imle.load` would give it."""
        return DataSampler(self.generator, self.network.latent_dim, self.schema)

    @property
    def fast_generator(self) -> Any:
        """What a step calls: the generator, compiled if the Trainer asks for that."""
        return self.compiled or self.generator

    @property
    def rng(self) -> torch.Generator:
        return self.round.rng

    @property
    def passes_per_round(self) -> int:
        """A round's work, in samples drawn. A backward pass counts as two."""
        return 3 * self.round.batches * self.batch_size

    def forward(self, latents: Tensor, conditions: Tensor | None = None) -> Tensor:
        return self.generator(*inputs(latents, conditions))

    def shuffled_batches(self, count: int) -> Tensor:
        """Indices (batches, batch size) for a round. Each of `count` items is used once before any is again."""
        size = min(self.batch_size, count)
        needed = self.round.batches * size
        orders = [torch.randperm(count, generator=self.rng, device=self.device) for _ in range(-(-needed // count))]
        return torch.cat(orders)[:needed].clone().view(-1, size)

    def hold(self, rows: Tensor) -> Tensor:
        """Names the round's examples, so that a Dataset is read for them once."""
        self.round.rows = rows
        self.feed.hold(rows, seeded(self.seed, READING, self.round.epoch).initial_seed())
        return rows

    def take(self, rows: Tensor) -> tuple[Tensor, Tensor | None]:
        """These training examples on the device, and their conditions if the model takes any."""
        return self.feed.take(rows, with_conditions=bool(self.network.condition))

    def of_rows(self, losses: Tensor, rows: Tensor) -> Tensor:
        """One loss for each of these examples, where a committee has one for each member."""
        if self.cross_fitting and isinstance(self.generator, Committee):
            return self.cross_fitting.losses(self.generator, losses, rows)
        return losses

    def refresh_batch_norm(self, model: nn.Module) -> None:
        with self.round.autocast():
            refresh_batch_norm(model, self.network, self.examples, self.batch_size, seeded(self.seed, BATCH_NORM))

    def published(self) -> DataSampler:
        """The model as it is validated and saved: averaged, with fresh batch statistics, and complete."""
        if not self._published or self._published[0] != self.global_step:
            stage, latent_dim = Stage.of(self.trainer), self.network.latent_dim
            model = self.stopping.module if self.stopping and self.stopping.has_best else self._latest
            self.refresh_batch_norm(model)
            if self.cross_fitting and isinstance(model, Committee):
                self.cross_fitting.calibrate(model)
            if stage.complete:
                model, latent_dim = stage.complete(model), 0
            self._published = self.global_step, DataSampler(model, latent_dim, stage.schema or self.schema)
        return self._published[1]

    def save(self, path: str | Path) -> None:
        """Writes a run folder that `imle.load`, `imle-sample` and `imle-export` open."""
        save_run(path, self.sampler, type(self).__name__)

    # Lightning's hooks

    def setup(self, stage: str) -> None:
        data = take_splits(self.trainer, self).for_model(self.schema, self.network.condition)
        check_device(self.trainer, data.schema)
        self.check(data, self.trainer.world_size)
        self.schema, self.examples, self.held_out = data.schema, data.train, data.validation or None
        self.augmentation = data.augmentation
        self.sampler = DataSampler(self.generator, self.network.latent_dim, self.schema)
        if self.held_out is None:
            self.trainer.limit_val_batches = 0

    def train_dataloader(self) -> range:
        # It only counts. A loader of examples would be started before the round's matching exists.
        return range(self.steps * self.trainer.accumulate_grad_batches)

    def val_dataloader(self) -> Iterable[int]:
        return range(1)

    def configure_optimizers(self) -> Any:
        return self.schedule.optimizer(self.generator, self.trainer)

    def on_fit_start(self) -> None:
        self.feed = Feed(self.examples, self.device, self.augmentation)
        self.examples, self._published = self.feed.examples, None
        self.compiled = Compiled(self.generator) if callback_of(self.trainer, Compile) else None
        if not self.generator.training:  # as a loaded one is. Parts that a user has frozen stay so
            self.generator.train()
        self.round = Round(self.trainer, self.seed, len(self.train_dataloader()))
        self._start_model()
        self.prepare()
        if self._resumed:
            self.restore(self._resumed)
        elif self.stopping:
            self.stopping.reset()
        self._resumed = None

    def on_train_epoch_start(self) -> None:
        self.round = Round(self.trainer, self.seed, self.round.batches)
        self.start_round()
        self.round.steps_started = self.round.clock()

    def on_train_batch_start(self, batch: int, batch_idx: int) -> None:
        step, within_step = divmod(batch_idx, self.trainer.accumulate_grad_batches)
        if not within_step:
            self.schedule.set_rate(self.trainer, self.round.ranks, step, self.steps)

    def on_train_batch_end(self, outputs: Any, batch: int, batch_idx: int) -> None:
        if self.average and (batch_idx + 1) % self.trainer.accumulate_grad_batches == 0:
            self.average.update_parameters(self.generator)
        self.round.record(outputs["loss"], batch_idx + 1)
        if self.stopping and (self.held_out or self.cross_fitting) and batch_idx + 1 == self.round.batches:
            score = self._loss_to_stop_on(self._latest)
            if self.stopping.is_over(self._latest, self.round.ranks.agree(score)[0], self.current_epoch):
                self.trainer.should_stop, self.trainer.check_val_every_n_epoch = True, 1

    def on_train_epoch_end(self) -> None:
        self._log(self.round.figures)

    def validation_step(self, batch: int) -> None:
        assert self.held_out is not None
        model = self.published()
        scores = self.validate(model.encoded_as(model.schema), self.held_out)
        self.round.require_finite(all(map(math.isfinite, scores.values())), "the samples are")
        self._log(scores)

    def on_train_end(self) -> None:
        self.published()
        result = self.stopping if self.stopping and self.stopping.has_best else self.average
        if result:
            self.generator.load_state_dict(result.module.state_dict())

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if "optimizer_states" in checkpoint:
            checkpoint["training"] = self.progress() | {"weights": checkpoint["state_dict"]}
            pin_position(checkpoint, *self.round.position)
        checkpoint.update(checkpoint_header(self.published()), fingerprint=Stage.of(self.trainer).fingerprint)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if "training" in checkpoint:
            self._resumed, checkpoint["state_dict"] = checkpoint["training"], checkpoint["training"]["weights"]

    def progress(self) -> dict[str, Any]:
        """What a resume needs beside weights and optimiser, as tensors and plain values."""
        within = {name: getattr(self, name) for name in self.round_state if self.round.position[1]}
        return {"estimator": type(self).__name__, "examples": len(self.examples)} | self.round.state_dict() | within

    def restore(self, state: dict[str, Any]) -> None:
        if state["examples"] != len(self.examples):
            counts = f"{state['examples']:,} examples, and now has {len(self.examples):,}"
            raise UserError(f"the run trained on {counts}. To fine-tune it, hand imle.load(run).model to an estimator")
        self.round.load_state_dict(state)
        for name in self.round_state if self.round.position[1] else ():
            setattr(self, name, self.transfer_batch_to_device(state[name], self.device, 0))
        if self.round.rows is not None:
            self.hold(self.round.rows)

    @property
    def _latest(self) -> nn.Module:
        return self.average.module if self.average else self.generator

    def _start_model(self) -> None:
        model = self.generator
        if isinstance(model, Committee) and self.schema:
            self.cross_fitting = CrossFitting(model, self.examples, self.schema, self.device)
        if isinstance(model, Started) and not model.is_calibrated:
            some = self.examples.at_most(_MOST_TO_START_FROM).to(self.device)
            model.start_from(some[:], some.given())
            model.is_calibrated.fill_(True)

    def _loss_to_stop_on(self, model: nn.Module) -> float:
        if self.cross_fitting and isinstance(model, Committee):
            return self.cross_fitting.score(model)
        assert self.held_out is not None
        self.refresh_batch_norm(model)
        return loss_to_stop_on(Sampler(model, self.network.latent_dim), self.held_out, self.seed)

    def _log(self, figures: dict[str, Any]) -> None:
        figures = figures | {"epoch": float(Stage.of(self.trainer).first_epoch + self.current_epoch)}
        self.log_dict(figures, batch_size=1, logger=bool(self.trainer.loggers), sync_dist=self.round.ranks.count > 1)
