"""Saving `last.ckpt` and `best.ckpt`, and deciding when to validate."""

import math
import time
from pathlib import Path
from typing import Any

import lightning
import torch
from lightning.pytorch.plugins import TorchCheckpointIO

from imle.files import replacing
from imle.runs.folder import RunFolder
from imle.training.budget import spent
from imle.training.estimator import Diverged, Estimator

_MOST_SECONDS_UNSAVED = 600


class AtomicIO(TorchCheckpointIO):
    """Lightning's own saving goes through $TMPDIR, where a kill can leave half a file."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: str | Path, storage_options: Any = None) -> None:
        with replacing(Path(path)) as partial, partial.open("wb") as file:
            torch.save(checkpoint, file)


class ValidationSchedule(lightning.Callback):
    """Validates after the first epoch, and then `count` times at even shares of the budget."""

    def __init__(self, count: int) -> None:
        self.count, self.reached = count, -1

    def on_train_epoch_start(self, trainer: lightning.Trainer, estimator: Any) -> None:
        trainer.check_val_every_n_epoch = 1  # a run that stops within the epoch validates as it stops

    def on_train_batch_end(self, trainer: lightning.Trainer, estimator: Any, *step: Any) -> None:
        if trainer.is_last_batch:
            reached = int(spent(trainer, 1) * self.count + 1e-9)
            if reached == self.reached:
                trainer.check_val_every_n_epoch = trainer.current_epoch + 2
            self.reached = reached


class Checkpoints(lightning.Callback):
    """Saves the last state at each validation, every ten minutes and at the end, but only a finite one."""

    def __init__(self, folder: RunFolder) -> None:
        self.folder, self.best = folder, math.inf
        self.saved_step, self.saved_at = -1, time.monotonic()

    def on_validation_end(self, trainer: lightning.Trainer, estimator: Any) -> None:
        self._save_last(trainer, estimator)
        if (distance := trainer.callback_metrics["val/match_distance"].item()) < self.best:
            self.best = distance
            trainer.save_checkpoint(self.folder.checkpoint("best"), weights_only=True)

    def on_train_epoch_end(self, trainer: lightning.Trainer, estimator: Any) -> None:
        if time.monotonic() - self.saved_at > _MOST_SECONDS_UNSAVED:
            self.on_train_end(trainer, estimator)

    def on_train_end(self, trainer: lightning.Trainer, estimator: Any) -> None:
        if trainer.global_step != self.saved_step:
            estimator.refresh_batch_norm()
            self._save_last(trainer, estimator)

    def _save_last(self, trainer: lightning.Trainer, estimator: Estimator) -> None:
        if not all(weight.sum().isfinite() for weight in estimator.generator.state_dict().values()):
            raise Diverged(f"the weights are not finite in epoch {trainer.current_epoch}")
        trainer.save_checkpoint(self.folder.checkpoint("last"), weights_only=False)
        self.saved_step, self.saved_at = trainer.global_step, time.monotonic()
