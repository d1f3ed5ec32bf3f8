"""The samples of fixed latents over the course of training."""

from typing import Any

import lightning
from torch import Tensor

from imle.data.splits import Splits
from imle.models.sampling import seeded
from imle.report.figures import PROGRESS_ROWS, samples_picture, shown_conditions
from imle.runs.folder import RunFolder, read_tensors, write_tensors
from imle.training.loggers import Dashboard
from imle.training.stage import Stage


class Snapshots(lightning.Callback):
    """At each validation, keeps a few images for the progress figure and sends a picture to the dashboard.

    They stay out of the checkpoints: given real inputs, they can be near copies of real examples.
    """

    def __init__(self, folder: RunFolder, splits: Splits, dashboard: Dashboard | None) -> None:
        self.folder, self.schema, self.dashboard = folder, splits.schema, dashboard
        self.held_out, self.by_epoch = splits.validation.at_most(2000), stored_snapshots(folder)

    def on_validation_end(self, trainer: lightning.Trainer, estimator: Any) -> None:
        if not (trainer.is_global_zero and (self.schema.is_image or self.dashboard)):
            return
        sampler, epoch = (
            estimator.published().encoded_as(self.schema),
            Stage.of(trainer).first_epoch + trainer.current_epoch,
        )
        latents = sampler.latents(64 if self.schema.is_image else 2000, seeded(0))[
            : None if self.dashboard else PROGRESS_ROWS
        ]
        samples = sampler.decode(latents, shown_conditions(sampler, self.held_out, len(latents))).cpu()
        if self.schema.is_image:
            self.by_epoch = {done: old for done, old in self.by_epoch.items() if done <= epoch}
            self.by_epoch[epoch + 1] = samples[:PROGRESS_ROWS].clone()
            write_tensors(self.folder.snapshots_file, self.by_epoch)
        if self.dashboard and (self.dashboard.shows_examples or not sampler.has_own_conditions):
            data = self.held_out if self.dashboard.shows_examples else None
            self.dashboard.log({}, {"val/samples": samples_picture(samples, self.schema, data)}, epoch)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.by_epoch = state_dict["by_epoch"] | self.by_epoch  # format 1 kept them in the checkpoint


def stored_snapshots(folder: RunFolder) -> dict[int, Tensor]:
    return read_tensors(folder.snapshots_file, mmap=False) if folder.snapshots_file.exists() else {}
