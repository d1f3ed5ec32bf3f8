"""Opening a trained model."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

import torch

import imle.data
import imle.models
from imle.errors import UserError
from imle.hardware import choose_device
from imle.models.sampling import Sampler
from imle.runs.build import build_stored
from imle.runs.folder import RunFolder


def load(
    run: str | Path,
    checkpoint: Literal["last", "best"] = "last",
    device: str | torch.device = "cpu",
    trust: str | type | Iterable[str | type] = (),
) -> Sampler:
    """The model of a run folder, ready to sample. It needs no data, and runs no code from the folder.

    Args:
        checkpoint: "last", or "best" for the lowest held-out match distance.
        trust: your own model's class, or its dotted name, if the run used one.

    >>> load("runs/a").sample(64, seed=0)  # doctest: +SKIP
    """
    folder = RunFolder(run)
    config, stored = folder.read_config(), folder.read_checkpoint(checkpoint)
    trusted: Iterable[Any] = [trust] if isinstance(trust, str | type) else trust
    try:
        # Initial weights are random, and must not move the caller's random stream.
        with torch.random.fork_rng(devices=[]):
            model = build_stored(config["model"], "model", imle.models, trusted, shape=tuple(stored["shape"]))
        weights = stored["state_dict"].items()
        model.load_state_dict(
            {key.removeprefix("generator."): value for key, value in weights if key.startswith("generator.")}
        )
        latent_dim = stored["latent_dim"]
    except (AttributeError, KeyError, RuntimeError, TypeError) as error:
        raise UserError(
            f"{folder.checkpoint(checkpoint)} does not hold the model that config.yaml describes"
        ) from error
    return Sampler(model.to(choose_device(device)).eval(), latent_dim)


def load_data(run: str | Path, trust: Iterable[Any] = (), **places: str) -> imle.data.Splits:
    """The data that a run trained on. `places` are a `root` or `path` to use instead of the stored ones."""
    config = dict(RunFolder(run).read_config()["data"])
    config.pop("mirrors", None)  # a stranger's run must not choose whom this machine contacts
    if config.get("root") and not Path(str(config["root"])).expanduser().is_dir():
        config["root"] = None  # the run has moved to another machine
    return build_stored(config | places, "data", imle.data, trust)
