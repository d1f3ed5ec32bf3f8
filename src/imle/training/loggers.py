"""Sending a run's figures to W&B, or to any of Lightning's loggers."""

import inspect
import os
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from lightning.pytorch.loggers import Logger, TensorBoardLogger, WandbLogger
from PIL.Image import Image

from imle.errors import UserError
from imle.report.plots import shows_examples
from imle.runs.build import build, resolve


@dataclass(frozen=True)
class Dashboard:
    """A logger that takes pictures too, if it can: those with real examples in them only if `shows_examples`."""

    logger: Logger
    shows_examples: bool

    def log(self, scores: Mapping[str, float], pictures: Mapping[str, Image], epoch: int) -> None:
        pictures = {
            name: picture for name, picture in pictures.items() if self.shows_examples or not shows_examples(picture)
        }
        if isinstance(self.logger, WandbLogger):
            import wandb

            images: dict[str, Any] = {name: wandb.Image(picture) for name, picture in pictures.items()}
            return self.logger.log_metrics({**scores, **images, "epoch": epoch})
        if scores:
            self.logger.log_metrics({**scores, "epoch": epoch}, epoch)
        for name, picture in pictures.items() if isinstance(self.logger, TensorBoardLogger) else ():
            self.logger.experiment.add_image(name, np.array(picture), epoch, dataformats="HWC")  # type: ignore[attr-defined]

    def after_fit(self) -> None:
        """A Trainer closes TensorBoard's file, and the next, named by the second, must not take its place."""
        if isinstance(self.logger, TensorBoardLogger):
            time.sleep(1.01 - time.time() % 1)

    def log_results(self, scores: Mapping[str, float], figures: Mapping[str, Image], epoch: int) -> None:
        self.log(scores, {f"figures/{name}": picture for name, picture in figures.items()}, epoch)


class WeightsAndBiases:
    """The settings of a W&B run, checked before anything trains."""

    def __init__(
        self,
        project: str = "imle",
        entity: str | None = None,
        group: str | None = None,
        name: str | None = None,
        mode: Literal["online", "offline", "disabled"] = "online",
        id: str | None = None,
    ) -> None:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")  # it would send crash reports even offline
        self.project, self.entity, self.group, self.name, self.mode = project, entity, group, name, mode
        self.id = id or uuid.uuid4().hex[:12]  # kept in the run's config, so that a resumed run goes on in W&B
        if mode == "online":
            require_login("or add logger.mode=offline")

    @contextmanager
    def run(self, folder: Path, config: Mapping[str, Any], sweep: str | None) -> Iterator[WandbLogger]:
        """One W&B run, finished on the way out: otherwise the jobs of a sweep would share it."""
        import wandb

        try:
            run = wandb.init(
                project=self.project,
                entity=self.entity,
                group=self.group or sweep,
                name=self.name or folder.name,
                mode=self.mode,
                id=self.id,
                resume="allow",  # offline too, or `wandb sync` would replace one part of the run with the next
                allow_val_change=True,
                dir=folder,
                config=dict(config),
                settings=wandb.Settings(console="off", quiet=True),
            )
        except wandb.Error as error:
            raise UserError(f"W&B could not start ({error}). To log without it, add logger.mode=offline.") from error
        with run:
            run.define_metric("*", step_metric="epoch")
            yield WandbLogger(experiment=run, save_dir=folder)


def build_logger(config: dict[str, Any], folder: Path) -> WeightsAndBiases | Logger:
    """It writes nothing yet. One that keeps files keeps them in the run's folder, unless it is told where."""
    settings = config["logger"]
    takes_folder = "save_dir" in inspect.signature(resolve(settings.get("_target_"), "logger._target_")).parameters
    logger = build(
        settings, "logger", **({"save_dir": str(folder)} if takes_folder and "save_dir" not in settings else {})
    )
    if isinstance(logger, WeightsAndBiases):
        settings["id"] = logger.id
    elif not isinstance(logger, Logger):
        raise UserError(f"logger._target_ must be one of Lightning's loggers, not {type(logger).__name__}")
    return logger


@contextmanager
def opened(
    logger: WeightsAndBiases | Logger, config: Mapping[str, Any], folder: Path, sweep: str | None, is_public: bool
) -> Iterator[Dashboard]:
    shows = is_public if config["log_examples"] is None else config["log_examples"]
    if isinstance(logger, WeightsAndBiases):
        with logger.run(folder, config, sweep) as run:
            yield Dashboard(run, shows)
        return
    logger.log_hyperparams(dict(config))
    yield Dashboard(logger, shows)
    logger.finalize("success")


def require_login(alternative: str) -> None:
    """Left to itself, W&B would prompt, and wait for ever behind a progress bar or in a batch job."""
    import wandb

    if not wandb.login(prompt=False, verify=False):
        raise UserError(f"W&B is not logged in: run `wandb login`, or set WANDB_API_KEY, {alternative}")
