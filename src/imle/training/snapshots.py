"""The samples of fixed latents over the course of training."""

from typing import Any

import lightning
from lightning.pytorch.loggers import WandbLogger
from torch import Tensor

from imle.models.generator import is_image
from imle.models.sampling import seeded
from imle.report.figures import PROGRESS_ROWS, samples_picture
from imle.training.loggers import log_pictures


class Snapshots(lightning.Callback):
    """At each validation, keeps a few samples for the progress figure and sends a picture to W&B."""

    def __init__(self) -> None:
        self.by_epoch: dict[int, Tensor] = {}

    def on_validation_end(self, trainer: lightning.Trainer, estimator: Any) -> None:
        sampler = estimator.sampler
        dashboard = next((logger for logger in trainer.loggers if isinstance(logger, WandbLogger)), None)
        latents = sampler.latents(64 if is_image(sampler.footprint.shape) else 2000, seeded(0))
        samples = sampler.decode(latents if dashboard else latents[:PROGRESS_ROWS]).cpu()
        self.by_epoch[trainer.current_epoch + 1] = samples[:PROGRESS_ROWS].clone()
        if dashboard:
            log_pictures(
                dashboard,
                {"val/samples": samples_picture(samples, estimator.held_out)},
                trainer.current_epoch,
            )
