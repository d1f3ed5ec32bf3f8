"""Opening a trained model."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Literal

import torch
from torch import nn

import imle.data
import imle.models
from imle.errors import UserError
from imle.hardware import choose_device
from imle.models.families.simulator import Simulator
from imle.models.sampling import Sampler
from imle.runs.build import call, stored_target
from imle.runs.fitted import is_family, restore_fitted
from imle.runs.folder import RunFolder
from imle.runs.header import stored_condition
from imle.runs.networks import build_network, restore_weights


def load(
    run: str | Path,
    checkpoint: Literal["last", "best"] = "last",
    device: str | torch.device = "cpu",
    trust: str | Callable[..., Any] | Iterable[Any] = (),
) -> Sampler:
    """The model of a run folder, ready to sample. It needs no data, and runs no code from the folder.

    Args:
        checkpoint: "last", or "best" for the lowest held-out match distance.
        trust: your own model's class or simulator, or its dotted name, if the run used one.

    >>> load("runs/a").sample(64, seed=0)  # doctest: +SKIP
    """
    folder = RunFolder(run)
    config, stored = folder.read_config(), folder.read_checkpoint(checkpoint)
    trusted = list([trust] if isinstance(trust, str) or callable(trust) else trust)
    settings = dict(config["model"])
    name = settings.pop("_target_", None)
    if name == "imle.models.families.simulator.Simulator":  # ours, but it calls the user's function
        kind: Any = Simulator
        settings["function"] = stored_target(settings.get("function"), "simulator", None, trusted)
    else:
        kind = stored_target(name, "model", imle.models, trusted)
    try:
        model = _restore(kind, settings, config.get("codes"), stored).to(
            choose_device("cpu" if is_family(kind) else device)
        )
        return Sampler(model.eval(), stored["latent_dim"], stored.get("columns"))
    except (AttributeError, KeyError, RuntimeError, TypeError) as error:
        raise UserError(
            f"{folder.checkpoint(checkpoint)} does not hold the model that config.yaml describes"
        ) from error


def _restore(kind: Any, settings: dict[str, Any], codes: dict[str, Any] | None, stored: dict[str, Any]) -> nn.Module:
    if is_family(kind):
        return restore_fitted(kind, settings, stored)
    # Initial weights are random, and must not move the caller's random stream.
    with torch.random.fork_rng(devices=[]):
        model = build_network(kind, settings, codes, tuple(stored["shape"]), stored_condition(stored))
    restore_weights(model, stored["state_dict"])
    return model


def load_data(run: str | Path, trust: Iterable[Any] = (), **places: str) -> imle.data.Splits:
    """The data that a run trained on. `places` are a `root` or `path` to use instead of the stored ones."""
    config = RunFolder(run).read_config()
    settings, condition = stored_data(config) | places, dict(config.get("condition") or {})
    splits = call(stored_target(settings.pop("_target_", None), "data", imle.data, trust), settings, "data")
    if not condition:
        return splits
    return call(
        stored_target(condition.pop("_target_", None), "condition", imle.data, trust), condition, "condition", splits
    )


def stored_data(config: dict[str, Any]) -> dict[str, Any]:
    """A run's data settings, as they may be used on this machine."""
    settings = dict(config["data"])
    settings.pop("mirrors", None)  # a stranger's run must not choose whom this machine contacts
    if settings.get("root") and not Path(str(settings["root"])).expanduser().is_dir():
        settings["root"] = None  # the run has moved to another machine
    return settings
