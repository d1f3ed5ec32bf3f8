"""The network and the estimators that a config describes."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import lightning
import torch
from lightning.pytorch.callbacks import EarlyStopping
from pydantic import PositiveFloat
from torch import nn

from imle.cli.config import PARTS
from imle.data.splits import Splits
from imle.errors import UserError
from imle.methods.autoencoder import Autoencoder
from imle.methods.features import ADAM
from imle.methods.variants import Share
from imle.models.networks.code_space import CodeSpace
from imle.models.networks.generator import calibrate
from imle.runs.build import bind, build, call, resolve
from imle.runs.networks import Codes, build_network
from imle.training.estimator import Estimator
from imle.training.limits import check_weights

_OF_EXAMPLES = ("distance", "loss")  # in a code space they belong to the autoencoder


@dataclass(frozen=True)
class Tuning:
    """The settings of conf/tuning/ that are not its estimator's."""

    share: Share
    lr: PositiveFloat


def build_model(config: dict[str, Any], splits: Splits, device: torch.device, processes: int) -> nn.Module:
    settings = dict(config["model"])
    kind = resolve(settings.pop("_target_", None), "model._target_")
    check_weights(partial(build_network, kind, settings, None, splits.schema, None), device, processes)
    model, some = (
        build_network(kind, settings, config["codes"], splits.schema, splits.condition),
        splits.train.glimpse(),
    )
    calibrate(model.decoder if isinstance(model, CodeSpace) else model, some[:], some.given())
    return model


def build_estimators(config: dict[str, Any], model: nn.Module) -> list[Estimator]:
    """In their order: any autoencoder, the one that fits the model or its prior, and any that tunes the whole."""
    build(config["optimizer"], "optimizer", [torch.zeros(1, requires_grad=True)])  # its own range checks
    settings, seed = dict(config["estimator"]), config["seed"]
    kind = resolve(settings.get("_target_"), "estimator._target_")
    if not (isinstance(kind, type) and issubclass(kind, Estimator)):
        raise UserError(f"estimator={config['choices']['estimator']} fits a family, such as model=gaussian, to a table")
    if config["tuning"].get("_target_") == settings["_target_"]:
        raise UserError("the estimator is the one that would tune its fit: add tuning=none")
    _check_parts(config, settings.keys() | set(_OF_EXAMPLES if config["codes"] else ()))
    estimators: list[Estimator] = []
    tuners = [_tuner(config["tuning"], model, seed)] if config["tuning"] else []
    if isinstance(model, CodeSpace):
        codes = call(Codes, config["codes"], "codes")
        parts = {name: build(config[name], name) for name in _OF_EXAMPLES}
        adam = partial(torch.optim.Adam, lr=codes.lr, betas=(0.9, 0.99))
        sizes = codes.noise, codes.encoder_width, codes.steps, codes.batch_size
        estimators.append(Autoencoder(model.decoder, *sizes, adam, average=codes.average, seed=seed, **parts))
        settings, model = {name: value for name, value in settings.items() if name not in _OF_EXAMPLES}, model.prior
    for name, value in settings.items():
        if isinstance(value, dict) and (name in PARTS or "_target_" in value):
            settings[name] = build(value, name) if value else None
    return [
        *estimators,
        build(settings, "estimator", model, optimizer=bind(config["optimizer"], "optimizer"), seed=seed),
        *tuners,
    ]


def _tuner(settings: dict[str, Any], model: nn.Module, seed: int) -> Estimator:
    own = call(Tuning, {name: settings.get(name) for name in ("share", "lr")}, "tuning")
    others = {name: settings[name] for name in settings.keys() - vars(own)}
    return build(others, "tuning", model, optimizer=partial(ADAM, lr=own.lr), seed=seed)


def build_callbacks(config: dict[str, Any]) -> list[lightning.Callback]:
    callbacks = []
    for name, settings in config["callbacks"].items():
        kind = resolve(settings.get("_target_") if isinstance(settings, dict) else None, f"callbacks.{name}._target_")
        if not (isinstance(kind, type) and issubclass(kind, lightning.Callback)):
            raise UserError(f"callbacks.{name}._target_ must be one of Lightning's callbacks")
        if issubclass(kind, EarlyStopping) and str(settings.get("monitor")).startswith("val/"):
            # Most epochs are not validated, and each of those would count against its patience.
            settings = {"check_on_train_epoch_end": False} | settings
        callbacks.append(build(settings, f"callbacks.{name}"))
    return callbacks


def _check_parts(config: dict[str, Any], used: set[str]) -> None:
    """Without a distance or a loss of their own, the other estimators compare the values themselves."""
    is_plain = {
        "distance": config["distance"].keys() <= {"_target_"},
        "loss": config["loss"].get("penalty") == "squared" and not config["loss"].get("every_stage"),
    }
    for name in PARTS:
        if name not in used and not is_plain.get(name, not config[name]):
            raise UserError(f"{name} is a part of IMLE, and this estimator would not use it")
