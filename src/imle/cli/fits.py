"""The fits of a run, each through a Trainer of its own and each from where the run's folder says it stopped."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import lightning
from lightning.fabric.utilities.exceptions import MisconfigurationException

from imle.data.schema import Schema
from imle.data.split import Split
from imle.data.splits import Splits
from imle.errors import UserError
from imle.files import replacing
from imle.methods.autoencoder import Autoencoder
from imle.models.networks.cells import MOST_CODES
from imle.models.networks.code_space import CodeSpace
from imle.models.networks.generator import calibrate
from imle.runs.folder import RunFolder
from imle.runs.networks import restore_weights
from imle.training.budget import Budget
from imle.training.checkpoints import Checkpoints
from imle.training.datamodule import DataModule
from imle.training.estimator import Estimator
from imle.training.history import History
from imle.training.loggers import Dashboard
from imle.training.progress import Forecast, ProgressBar
from imle.training.rounds import Diverged
from imle.training.snapshots import Snapshots
from imle.training.stage import Stage
from imle.training.trainer import make_trainer
from imle.training.validation import ValidationSchedule

_FEWEST_OF_PRIOR = 4  # validations, which are the columns of the progress figure


@dataclass(frozen=True)
class Done:
    """How far a fit has come."""

    used: Budget = field(default_factory=lambda: Budget(0, 0, 0))
    prior_from: float = 0  # in a code space, the first epoch of the second fit

    @classmethod
    def of(cls, checkpoint: Mapping[str, Any]) -> Done:
        (epochs, batches), timer = checkpoint["training"]["position"], checkpoint["callbacks"]["Timer"]
        return cls(Budget(epochs + (batches > 0), checkpoint["global_step"], timer["time_elapsed"]["train"]))


def as_codes(codes: Split, splits: Splits) -> Splits:
    """What a prior is fitted to. It is validated as the whole model, on examples."""
    return Splits(
        codes,
        splits.validation,
        splits.test,
        label_names=splits.label_names,
        schema=Schema(codes.shape, given=splits.schema.given),
    )


@dataclass
class Fits:
    folder: RunFolder
    settings: Mapping[str, Any]  # the Trainer's
    validations: int
    splits: Splits
    fingerprint: str
    callbacks: Sequence[lightning.Callback] = ()  # the user's. They watch the estimator, and not an autoencoder
    dashboard: Dashboard | None = None
    is_resuming: bool = False

    def directly(self, estimator: Estimator) -> Done:
        return self._fit(estimator, self.splits, Budget.of(self.settings), self.validations, Stage())

    def in_code_space(self, model: CodeSpace, autoencoder: Autoencoder, estimator: Estimator, share: float) -> Done:
        """The autoencoder takes `share` of the budget, and `estimator` fits its codes with the rest."""
        budget, is_new = Budget.of(self.settings), not model.has_prior
        validations = max(1, round(share * self.validations))
        if self.is_resuming and self.folder.checkpoint("codes").exists():
            stored = self.folder.read_checkpoint("codes")
            restore_weights(model, stored["state_dict"])
            restore_weights(autoencoder.encoder, stored["training"]["weights"], "encoder.")
            first = Done.of(stored)
        else:
            model.cells.centres.zero_()  # those of an earlier run do not fit the new codes
            stage = Stage(complete=model.with_decoder)
            first = self._fit(autoencoder, self.splits, budget.part(share), validations, stage)
        codes = autoencoder.to(make_trainer(self.settings, False, []).strategy.root_device).encode(self.splits.train)
        some = codes.at_most(MOST_CODES)
        if is_new:
            calibrate(model.prior.cpu(), some[:], some.given())
        stage = Stage(int(first.used.epochs), partial(model.with_prior, codes=some[:], conditions=some.given()))
        validations = max(self.validations - validations, min(self.validations, _FEWEST_OF_PRIOR))
        second = self._fit(estimator, as_codes(codes, self.splits), budget.after(first.used), validations, stage)
        return Done(first.used + second.used, stage.first_epoch)

    def _fit(self, estimator: Estimator, data: Splits, budget: Budget, validations: int, stage: Stage) -> Done:
        last, position = self.folder.checkpoint("last"), self._stopped_at(estimator)
        is_final = not isinstance(estimator, Autoencoder)
        history = History(self.folder, stage.first_epoch + (position[0] if position else 0))
        callbacks = [
            replace(stage, schema=self.splits.schema, fingerprint=self.fingerprint),
            Forecast(),
            ValidationSchedule(validations),
            *([Snapshots(self.folder, self.splits, self.dashboard), *self.callbacks] if is_final else []),
            Checkpoints(self.folder, history),
            ProgressBar(),
        ]
        settings = {"default_root_dir": self.folder.callbacks, **self.settings, **budget.settings()}
        trainer = make_trainer(settings, data.schema.is_image, callbacks)
        trainer.loggers = [history, *([self.dashboard.logger] if self.dashboard else [])]
        try:
            trainer.fit(estimator, datamodule=DataModule(data), ckpt_path=last if position else None)
        except MisconfigurationException as error:
            raise UserError(f"trainer: {error}") from error
        except RuntimeError as error:
            if "EarlyStopping" not in str(error):  # that it monitors what is not logged
                raise
            raise UserError(f"callbacks: {error}") from error
        except (Diverged, OSError) as error:
            kept = f"The last good checkpoint is {last}." if last.exists() else "No epoch was good enough to save."
            advice = " Try a lower optimizer.lr." * isinstance(error, Diverged)
            raise UserError(f"training stopped: {error}. {kept}{advice}") from error
        if self.dashboard:
            self.dashboard.after_fit()
        if not is_final and trainer.is_global_zero:
            with replacing(self.folder.checkpoint("codes"), durable=True) as copy:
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
