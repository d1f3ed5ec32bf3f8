"""Opening a trained model."""

import logging
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Literal

import torch
from torch import nn

from imle.errors import UserError
from imle.hardware import choose_device
from imle.memory import is_out_of_memory
from imle.models.networks.code_space import CodeSpace
from imle.models.networks.traced import Traced
from imle.runs.build import stored_target
from imle.runs.fitted import is_family, restore_fitted
from imle.runs.folder import RunFolder
from imle.runs.header import stored_condition, stored_schema
from imle.runs.networks import build_network, restore_weights
from imle.runs.sampler import DataSampler


def load(
    run: str | Path,
    checkpoint: Literal["last", "best"] = "last",
    device: str | torch.device = "cpu",
    trust: str | Callable[..., Any] | Iterable[Any] = (),
) -> DataSampler:
    """The model of a run folder, ready to sample. It needs no data, and runs no code from the folder.

    A family's run also answers as its fitted estimator: `summary()`, `conf_int()`, `params_`, `predict(X)`.

    Args:
        checkpoint: "last", or "best" for the best held-out score.
        trust: your own model's class or simulator, or its dotted name, if the run used one.

    >>> load("runs/a").sample(64, seed=0)  # doctest: +SKIP
    """
    folder = RunFolder(run)
    sampler = restore(folder, checkpoint, trust)
    if isinstance(sampler.inner, CodeSpace) and not sampler.inner.has_prior:
        raise UserError(f"{run} stopped before its prior was fitted, so it cannot sample yet: go on with resume={run}")
    if folder.is_unfinished():
        logging.getLogger(__name__).warning(f"{run} has not finished training. resume={run} goes on with it.")
    stays = hasattr(sampler.inner, "params") or (str(device).startswith("mps") and sampler.schema.needs_float64)
    sampler.model.to(choose_device("cpu" if stays else device)).eval()
    return sampler


def restore(folder: RunFolder, checkpoint: str, trust: Any) -> DataSampler:
    config, stored = folder.read_config(), folder.read_checkpoint(checkpoint)
    trusted = trust.split(",") if isinstance(trust, str) else [trust] if callable(trust) else list(trust or ())
    settings = dict(config["model"])
    kind = stored_target(settings.pop("_target_", None), "model", trusted)
    if "function" in settings:  # our simulator calls the user's
        settings["function"] = stored_target(settings["function"], "simulator", trusted)
    try:
        if is_family(kind):
            return restore_fitted(kind, settings, config, stored)
        schema, condition = stored_schema(stored), stored_condition(stored)
        if kind is Traced:
            model: nn.Module = Traced(stored["graph"], stored["latent_dim"], condition)
        elif isinstance(kind, nn.Module):
            model = kind
        else:
            with torch.random.fork_rng(devices=[]):  # initial weights must not move the caller's random stream
                model = build_network(kind, settings, config.get("codes"), schema, condition)
        restore_weights(model, stored["state_dict"])
        return DataSampler(model, stored["latent_dim"], schema)
    except (AttributeError, KeyError, RuntimeError, TypeError) as error:
        if is_out_of_memory(error):
            raise
        raise UserError(
            f"{folder.checkpoint(checkpoint)} does not hold the model that config.yaml describes"
        ) from error
