"""The fits of a run, each through a Trainer of its own and each from where the run's folder says it stopped."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import lightning
from lightning.fabric.utilities.exceptions import MisconfigurationException
from torch import nn

from imle.data.schema import Schema
from imle.data.split import Split
from imle.data.splits import Splits
from imle.errors import UserError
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

_FEWEST_OF_LAST = 4  # validations, which are the columns of the progress figure


@dataclass(frozen=True)
class Done:
    """How far a fit has come."""

    used: Budget = field(default_factory=lambda: Budget(0, 0, 0))
    starts: tuple[tuple[str, float], ...] = ()  # of a run with several fits: each one's title and first epoch

    @classmethod
    def of(cls, checkpoint: Mapping[str, Any]) -> Done:
        (epochs, batches), timer = checkpoint["training"]["position"], checkpoint["callbacks"]["Timer"]
        return cls(Budget(epochs + (batches > 0), checkpoint["global_step"], timer["time_elapsed"]["train"]))


@dataclass(frozen=True)
class Fit:
    estimator: Estimator
    title: str
    share: float  # of the run's budget
    checkpoint: str  # that keeps its result


def plan_fits(config: Mapping[str, Any], estimators: Sequence[Estimator]) -> list[Fit]:
    """Tuning takes its share of the whole budget, and an autoencoder its share of the rest."""
    tuning, codes = (config[name].get("share", 0) for name in ("tuning", "codes"))
    kinds = [
        ("Autoencoder", (1 - tuning) * codes, "codes"),
        ("Prior" if codes else "Estimator", (1 - tuning) * (1 - codes), "untuned" if tuning else "last"),
        ("Tuning", tuning, "last"),
    ]
    kinds = [kind for kind in kinds if kind[1]]
    return [Fit(estimator, *kind) for estimator, kind in zip(estimators, kinds, strict=True)]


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
    is_first: bool = True  # of the processes
    keeps_earlier: bool = False  # weights, from each validation

    def run(self, model: nn.Module, fits: Sequence[Fit]) -> Done:
        """Each fit starts from the model that the one before it saved."""
        done, budget = Done(), Budget.of(self.settings)
        is_new = isinstance(model, CodeSpace) and not model.has_prior
        for index, fit in enumerate(fits):
            left, is_last = budget.after(done.used), fit is fits[-1]
            result = self.folder.result_of(fit.checkpoint)
            if is_last or not (self.is_resuming and self.folder.checkpoint(result).exists()):
                data, stage = self._stage(model, fit.estimator, fits[0].estimator, is_new)
                share = fit.share / sum(later.share for later in fits[index:])
                own = left if is_last else left.part(share, len(fits) - index)
                self._fit(fit, data, own, replace(stage, first_epoch=int(done.used.epochs)))
            if is_last and not self.is_first:
                break
            # From the file, since spawned processes keep everything else to themselves.
            stored = self.folder.read_checkpoint(result)
            restore_weights(model, stored["state_dict"])
            if isinstance(fit.estimator, Autoencoder):
                restore_weights(fit.estimator.encoder, stored["training"]["weights"], "encoder.")
            starts = (*done.starts, (fit.title, done.used.epochs)) if len(fits) > 1 else ()
            done = Done(done.used + Done.of(stored).used, starts)
        return done

    def _stage(self, model: nn.Module, estimator: Estimator, first: Estimator, is_new: bool) -> tuple[Splits, Stage]:
        """What this estimator is fitted to, and how its part makes the run's model."""
        if not (isinstance(model, CodeSpace) and isinstance(first, Autoencoder)):
            return self.splits, Stage()
        if estimator is first:
            model.cells.centres.zero_()  # those of an earlier run do not fit the new codes
            return self.splits, Stage(complete=model.with_decoder)
        if estimator.generator is model:
            model.prior.requires_grad_(False)  # the cells are fitted to it
            return self.splits, Stage()
        codes = first.to(make_trainer(self.settings, False, []).strategy.root_device).encode(self.splits.train)
        some = codes.at_most(MOST_CODES)
        if is_new:
            calibrate(model.prior.cpu(), some[:], some.given())
        complete = partial(model.with_prior, codes=some[:], conditions=some.given())
        return as_codes(codes, self.splits), Stage(complete=complete)

    def _fit(self, fit: Fit, data: Splits, budget: Budget, stage: Stage) -> None:
        estimator, is_last = fit.estimator, fit.checkpoint == "last"
        last, position = self.folder.checkpoint("last"), self._stopped_at(estimator)
        can_sample = not isinstance(estimator, Autoencoder)
        validations = max(round(fit.share * self.validations), min(self.validations, _FEWEST_OF_LAST) if is_last else 1)
        history = History(self.folder, stage.first_epoch + (position[0] if position else 0))
        callbacks = [
            replace(stage, schema=self.splits.schema, fingerprint=self.fingerprint),
            Forecast(),
            ValidationSchedule(validations),
            *([Snapshots(self.folder, self.splits, self.dashboard), *self.callbacks] if can_sample else []),
            Checkpoints(self.folder, history, self.keeps_earlier and can_sample),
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
        if not is_last and trainer.is_global_zero:
            self.folder.copy_checkpoint("last", fit.checkpoint)
        trainer.strategy.broadcast(None)  # the others wait for the file

    def _stopped_at(self, estimator: Estimator) -> tuple[int, int] | None:
        """The epoch and batch of the last checkpoint, if that is this estimator's."""
        if not (self.is_resuming and self.folder.checkpoint("last").exists()):
            return None
        stored = self.folder.read_checkpoint("last")["training"]
        return stored["position"] if stored["estimator"] == type(estimator).__name__ else None
