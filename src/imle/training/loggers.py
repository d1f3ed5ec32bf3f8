"""Sending a run's figures to W&B."""

import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from lightning.pytorch.loggers import WandbLogger
from PIL.Image import Image

from imle.errors import UserError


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
                name=self.name or (f"{sweep}/{folder.name}" if sweep else folder.name),
                mode=self.mode,
                id=self.id,
                resume="allow" if self.mode == "online" else None,  # `wandb sync` joins offline parts by their id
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

    def log_results(
        self, logger: WandbLogger, scores: Mapping[str, float], figures: Mapping[str, Image], epoch: int
    ) -> None:
        logger.log_metrics({**scores, "epoch": epoch})
        log_pictures(logger, {f"figures/{name}": picture for name, picture in figures.items()}, epoch)


def require_login(alternative: str) -> None:
    """Left to itself, W&B would prompt, and wait for ever behind a progress bar or in a batch job."""
    import wandb

    if not wandb.login(prompt=False, verify=False):
        raise UserError(f"W&B is not logged in: run `wandb login`, or set WANDB_API_KEY, {alternative}")


def log_pictures(logger: WandbLogger, pictures: Mapping[str, Image], epoch: int) -> None:
    import wandb

    images: dict[str, Any] = {name: wandb.Image(picture) for name, picture in pictures.items()}
    logger.log_metrics(images | {"epoch": epoch})
