"""The samples of fixed latents over the course of training."""

from typing import Any

import lightning
from lightning.pytorch.loggers import WandbLogger
from torch import Tensor

from imle.models.networks.generator import is_image
from imle.models.sampling import seeded
from imle.report.figures import PROGRESS_ROWS, samples_picture, shown_conditions
from imle.training.loggers import log_pictures


class Snapshots(lightning.Callback):
    """At each validation, keeps a few samples for the progress figure and sends a picture to W&B."""

    def __init__(self, earlier: dict[int, Tensor]) -> None:
        self.by_epoch = dict(earlier)

    def on_validation_end(self, trainer: lightning.Trainer, estimator: Any) -> None:
        if not trainer.is_global_zero:
            return
        sampler, epoch = estimator.published(), estimator.first_epoch + trainer.current_epoch
        dashboard = next((logger for logger in trainer.loggers if isinstance(logger, WandbLogger)), None)
        latents = sampler.latents(64 if is_image(sampler.footprint.shape) else 2000, seeded(0))
        latents = latents if dashboard else latents[:PROGRESS_ROWS]
        samples = sampler.decode(latents, shown_conditions(sampler, estimator.held_out, len(latents))).cpu()
        self.by_epoch[epoch + 1] = samples[:PROGRESS_ROWS].clone()
        if dashboard:
            log_pictures(dashboard, {"val/samples": samples_picture(samples, estimator.held_out)}, epoch)

    def state_dict(self) -> dict[str, Any]:
        return {"by_epoch": self.by_epoch}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.by_epoch = state_dict["by_epoch"]
