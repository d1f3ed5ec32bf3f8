"""Using a stored run's config, which may not name anything but imle's own parts unless the user vouches for it."""

from collections.abc import Collection
from typing import Any

from imle.cli.config import BUDGETS, PARTS, parsed_settings
from imle.errors import UserError
from imle.runs.build import is_ours
from imle.runs.folder import RunFolder

_OURS = ("imle.data", "imle.models", "imle.objectives", "imle.methods")
_OF_TRAINING = ("estimator", "tuning", *PARTS, "optimizer", "trainer")
_HARMLESS = (
    "imle.training.muon.Muon",
    "imle.training.loggers.WeightsAndBiases",
    "imle.data.Augmentation",
    *(f"imle.stats.{name}" for name in ("MMDEstimator", "MMDBayes", "MMDPosteriorBootstrap")),
    *(f"lightning.pytorch.callbacks.{name}" for name in ("EarlyStopping", "LearningRateMonitor")),
)
_TENSORBOARD = {"_target_": "lightning.pytorch.loggers.TensorBoardLogger"}  # with settings, it could write anywhere


def check_targets(settings: object, trusted: Collection[str]) -> None:
    """Building a config imports and calls whatever it names under these keys."""
    import torch

    optimizers = [f"torch.optim.{kind.__name__}" for kind in vars(torch.optim).values() if isinstance(kind, type)]
    for key, value in settings.items() if isinstance(settings, dict) and settings != _TENSORBOARD else ():
        is_known = (
            isinstance(value, str)
            and value
            and (value in (*trusted, *_HARMLESS, *optimizers) or is_ours(value, *_OURS))
        )
        if (key in ("_target_", "function") or (key == "summaries" and value)) and not is_known:
            raise UserError(
                f"this run's config names {value!r}, which is not part of imle, and using it would run its code. "
                f"If it is yours, add trust={value}"
            )
        check_targets(value, trusted)


def inherited_sections(overrides: list[str]) -> tuple[dict[str, Any], dict[str, str]]:
    """What `init=RUN` takes from that run, which is all but the groups that are typed; and its choices' names."""
    typed = parsed_settings(overrides)
    if typed.get("init") is None:
        return {}, {}
    folder = RunFolder(str(typed["init"]))
    config = folder.read_config() | {"data": folder.data_settings()}
    if "params" in folder.read_checkpoint("last"):
        raise UserError(f"{folder.path} fitted a family in one go, so it has no weights to start from")
    if changed := [name for name in typed if name.partition(".")[0] == "model" or name == "codes"]:
        raise UserError(f"init=RUN keeps that run's model, so {changed[0]} cannot be given")
    config["trainer"] = {name: config.get("trainer", {}).get(name) for name in BUDGETS[:2]}
    if any(name.startswith("data.") for name in typed):
        config["data"].pop("format_1", None)
    names, chosen = config["choices"], {"data", "condition", "augmentation", *_OF_TRAINING} if config["data"] else set()
    chosen -= {name for name in typed if name not in ("data", "estimator") or typed[name] != names[name]}
    if "estimator" not in chosen or "experiment" in typed:
        chosen -= set(_OF_TRAINING)
    if not any(config["trainer"].values()):
        chosen.discard("trainer")
    sections = {name: _as_text(config.get(name) or {}) for name in ("model", "codes", *sorted(chosen))}
    check_targets(sections, str(typed.get("trust") or "").split(","))
    links = {name: f"${{{name}}}" for name in PARTS} | {"matcher": "${matcher.backend}"}
    sections.get("estimator", {}).update({name: links[name] for name in links.keys() & sections.get("estimator", {})})
    return sections, names


def _as_text(value: Any) -> Any:
    """So that OmegaConf resolves nothing in it, which could read the environment."""
    if isinstance(value, dict):
        return {key: _as_text(inner) for key, inner in value.items()}
    if isinstance(value, str) and "${" in value:
        raise UserError(f"this run's config holds {value!r}, which would be resolved")
    return list(map(_as_text, value)) if isinstance(value, list) else value
