"""The fits of a run, each through a Trainer of its own and each from where the run's folder says it stopped."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.loggers import Logger
from torch import Tensor

from imle.data.splits import Splits
from imle.errors import UserError
from imle.files import replacing
from imle.methods.autoencoder import Autoencoder
from imle.models.networks.cells import MOST_CODES
from imle.models.networks.code_space import CodeSpace
from imle.models.networks.generator import calibrate, is_image
from imle.runs.folder import RunFolder
from imle.runs.networks import restore_weights
from imle.training.budget import Budget
from imle.training.checkpoints import Checkpoints
from imle.training.datamodule import DataModule
from imle.training.estimator import Diverged, Estimator
from imle.training.history import History
from imle.training.progress import Forecast, ProgressBar
from imle.training.snapshots import Snapshots
from imle.training.trainer import make_trainer
from imle.training.validation import ValidationSchedule


@dataclass(frozen=True)
class Done:
    """How far a fit has come."""

    used: Budget = field(default_factory=lambda: Budget(0, 0, 0))
    snapshots: dict[int, Tensor] = field(default_factory=dict)

    @classmethod
    def of(cls, checkpoint: Mapping[str, Any]) -> "Done":
        (epochs, batches), callbacks = checkpoint["training"]["position"], checkpoint["callbacks"]
        used = Budget(epochs + (batches > 0), checkpoint["global_step"], callbacks["Timer"]["time_elapsed"]["train"])
        return cls(used, callbacks["Snapshots"]["by_epoch"])


@dataclass
class Fits:
    folder: RunFolder
    settings: Mapping[str, Any]  # the Trainer's
    validations: int
    splits: Splits
    dashboard: Logger | None = None
    is_resuming: bool = False

    def directly(self, estimator: Estimator) -> Done:
        return self._fit(estimator, DataModule(self.splits), Budget.of(self.settings), self.validations, Done())

    def in_code_space(self, model: CodeSpace, autoencoder: Autoencoder, estimator: Estimator, share: float) -> Done:
        """The autoencoder takes `share` of the budget, and `estimator` fits its codes with the rest."""
        budget, validations = Budget.of(self.settings), max(1, round(share * self.validations))
        if self.is_resuming and self.folder.checkpoint("codes").exists():
            stored = self.folder.read_checkpoint("codes")
            restore_weights(model, stored["state_dict"])
            restore_weights(autoencoder.encoder, stored["training"]["weights"], "encoder.")
            first = Done.of(stored)
        else:
            autoencoder.complete = model.with_decoder
            first = self._fit(autoencoder, DataModule(self.splits), budget.part(share), validations, Done(), "codes")
        codes = autoencoder.to(make_trainer(self.settings, False, []).strategy.root_device).encode(self.splits.train)
        some = codes.at_most(MOST_CODES)
        calibrate(model.prior.cpu(), some[:], some.given(slice(None)))
        estimator.complete = partial(model.with_prior, codes=some[:], conditions=some.given(slice(None)))
        data, validations = DataModule(codes, self.splits.validation), max(1, self.validations - validations)
        second = self._fit(estimator, data, budget.after(first.used), validations, first)
        return Done(first.used + second.used, second.snapshots)

    def _fit(
        self, estimator: Estimator, data: DataModule, budget: Budget, validations: int, before: Done, keep_as: str = ""
    ) -> Done:
        last, position = self.folder.checkpoint("last"), self._stopped_at(estimator)
        estimator.first_epoch = int(before.used.epochs)
        history = History(self.folder, estimator.first_epoch + (position[0] if position else 0))
        callbacks = [
            Forecast(),
            ValidationSchedule(validations),
            Snapshots(before.snapshots),
            Checkpoints(self.folder, history),
            ProgressBar(),
        ]
        images = is_image(data.examples.values.shape[1:])
        trainer = make_trainer({**self.settings, **budget.settings()}, images, callbacks)
        trainer.loggers = [history, *([self.dashboard] if self.dashboard else [])]
        try:
            trainer.fit(estimator, datamodule=data, ckpt_path=last if position else None)
        except MisconfigurationException as error:
            raise UserError(f"trainer: {error}") from error
        except (Diverged, OSError) as error:
            kept = f"The last good checkpoint is {last}." if last.exists() else "No epoch was good enough to save."
            advice = " Try a lower optimizer.lr." * isinstance(error, Diverged)
            raise UserError(f"training stopped: {error}. {kept}{advice}") from error
        if keep_as and trainer.is_global_zero:
            with replacing(self.folder.checkpoint(keep_as), durable=True) as copy:
                shutil.copyfile(last, copy)
        # From the file, since spawned processes keep everything else to themselves.
        return trainer.strategy.broadcast(
            Done.of(self.folder.read_checkpoint("last")) if trainer.is_global_zero else Done()
        )

    def _stopped_at(self, estimator: Estimator) -> tuple[int, int] | None:
        """The epoch and batch of the last checkpoint, if that is this estimator's."""
        if not (self.is_resuming and self.folder.checkpoint("last").exists()):
            return None
        stored = self.folder.read_checkpoint("last")["training"]
        return stored["position"] if stored["estimator"] == type(estimator).__name__ else None
