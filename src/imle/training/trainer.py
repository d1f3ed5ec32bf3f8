"""The Trainer of a run, with device and precision chosen by what the hardware can do."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import lightning

from imle.errors import UserError
from imle.hardware import choose_device, has_fast_bf16
from imle.runs.build import call
from imle.training.checkpoints import AtomicIO


def make_trainer(
    settings: Mapping[str, Any], images: bool, callbacks: Sequence[lightning.Callback]
) -> lightning.Trainer:
    """`settings` are the Trainer's own arguments. It has no loggers yet: they would write to the folder."""
    settings = dict(settings)
    device = choose_device(settings["accelerator"])
    settings["accelerator"] = device.type
    if settings["precision"] == "auto":
        # bf16 has the 8 bits of a pixel, which is too few for other data.
        settings["precision"] = "bf16-mixed" if images and has_fast_bf16(device) else "32-true"
    _check(settings)
    return call(
        lightning.Trainer,
        settings,
        "trainer",
        callbacks=list(callbacks),
        logger=False,
        plugins=[AtomicIO()],
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        num_sanity_val_steps=0,
        log_every_n_steps=1,
    )


def _check(settings: Mapping[str, Any]) -> None:
    """What Lightning would accept and then misread, or fail on only once training has begun."""
    limit = settings.get("max_time")
    if limit is not None and not (re.fullmatch(r"\d+:\d\d:\d\d:\d\d", str(limit)) and str(limit).strip("0:")):
        raise UserError(f"trainer.max_time={limit}: write it as DD:HH:MM:SS, so 00:00:05:00 is five minutes")
    for name in "max_epochs", "accumulate_grad_batches":
        if isinstance(settings.get(name), int) and settings[name] < 1:
            raise UserError(f"trainer.{name}={settings[name]}: it must be at least 1")
    if settings.get("devices") != 1 and not (
        isinstance(settings.get("devices"), list) and len(settings["devices"]) == 1
    ):
        raise UserError("training on several devices is not supported: set trainer.devices to 1, or to [N] for GPU N")
    if all(settings.get(name) is None for name in ("max_epochs", "max_time", "max_steps")):
        raise UserError("the run has no budget: set trainer.max_epochs or trainer.max_time")
    if str(settings["precision"]) not in ("32", "32-true", "bf16-mixed", "16-mixed"):
        raise UserError(f"trainer.precision={settings['precision']}: choose auto, 32-true, bf16-mixed or 16-mixed")
