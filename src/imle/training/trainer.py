"""The Trainer of a run, with device and precision chosen by what the hardware can do."""

import logging
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import lightning
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.callbacks import Checkpoint, ProgressBar, Timer

from imle.errors import UserError
from imle.hardware import choose_device, device_name, has_fast_bf16
from imle.runs.build import call
from imle.training.checkpoints import SafeIO
from imle.training.compiling import Compile
from imle.training.launch import check_processes, cluster_environment


class Quiet(lightning.Callback):
    """Silences banners and tips, and warnings that no user can act on, in each process that it reaches."""

    def __init__(self) -> None:
        for name in "lightning.pytorch", "lightning.fabric":
            logging.getLogger(name).setLevel(logging.WARNING)
        for message in ".*LeafSpec.*", ".*resuming from a checkpoint that ended.*", ".*in eval mode at the start.*":
            warnings.filterwarnings("ignore", message)
        for message in "GPU available but not used.*", "The `srun` command is available.*":
            warnings.filterwarnings("ignore", message)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Quiet, ()


def make_trainer(
    settings: Mapping[str, Any], images: bool, callbacks: Sequence[lightning.Callback]
) -> lightning.Trainer:
    """`settings` are the Trainer's own arguments. It has no loggers yet: they would write to the folder."""
    settings = dict(settings)
    device = choose_device(settings["accelerator"])
    settings["accelerator"] = device.type
    if device.index is not None:
        if settings.get("devices", 1) != 1:
            raise UserError(
                f"{device} is one device: for several, write trainer.accelerator=cuda trainer.devices=[1,2]"
            )
        settings["devices"] = [device.index]
    if settings.get("precision", "auto") == "auto":
        # bf16 has the 8 bits of a pixel, which is too few for other data.
        settings["precision"] = "bf16-mixed" if images and has_fast_bf16(device) else "32-true"
    settings |= {name: -1 for name in ("max_epochs", "max_steps") if settings.get(name) is None}
    # There is always a clock, so that a run in epochs can be extended by time.
    timer = Timer(settings.pop("max_time", None), verbose=False)
    compiling = [Compile()] if settings.pop("compile", False) else []

    def has(kind: type) -> bool:
        return any(isinstance(callback, kind) for callback in callbacks)

    for name, group in ("callbacks", "callbacks.NAME._target_=…"), ("logger", "logger=NAME or logger=A.DOTTED.CLASS"):
        if name in settings:
            raise UserError(f"trainer.{name} is a section of its own: write {group}")
    try:
        trainer = call(
            lightning.Trainer,
            settings,
            "trainer",
            callbacks=[Quiet(), timer, *compiling, *callbacks],
            logger=False,
            plugins=[SafeIO(), *filter(None, [cluster_environment()])],
            enable_checkpointing=has(Checkpoint),
            enable_progress_bar=has(ProgressBar),
            enable_model_summary=False,
            num_sanity_val_steps=0,
            log_every_n_steps=1,
            use_distributed_sampler=False,
        )
    except MisconfigurationException as error:
        raise UserError(f"trainer: {error}") from error
    check_processes(trainer.num_devices * trainer.num_nodes, trainer.num_nodes)
    return trainer


def resolved(trainer: lightning.Trainer) -> dict[str, Any]:
    """What `auto` came to."""
    device, processes = trainer.strategy.root_device, trainer.num_devices * trainer.num_nodes
    return {"device": str(device), "name": device_name(device), "processes": processes, "precision": trainer.precision}
