"""The network and the estimators that a config describes."""

from functools import partial
from typing import Any

import torch
from torch import nn

from imle.cli.config import PARTS, typed_names
from imle.data.splits import Splits
from imle.errors import UserError
from imle.methods.autoencoder import Autoencoder
from imle.models.networks.code_space import CodeSpace
from imle.models.networks.generator import calibrate
from imle.runs.build import bind, build, call, resolve
from imle.runs.networks import Codes, build_network
from imle.training.estimator import Estimator
from imle.training.limits import check_weights

_OF_FAMILIES = ("free_mass", "pairs", "covariate_bandwidth", "weigh_covariates", "fit_intercept")
_OF_EXAMPLES = ("distance", "loss")  # in a code space they belong to the autoencoder


def build_model(config: dict[str, Any], splits: Splits, device: torch.device, processes: int) -> nn.Module:
    if splits.table and splits.table.classes:
        raise UserError(f"column {splits.table.columns[0]} holds text, and networks draw numbers: try model=logistic")
    settings = dict(config["model"])
    kind = resolve(settings.pop("_target_", None), "model._target_")
    check_weights(partial(build_network, kind, settings, None, splits.shape, None), device, processes)
    model, some = build_network(kind, settings, config["codes"], splits.shape, splits.condition), splits.train.glimpse()
    calibrate(model.decoder if isinstance(model, CodeSpace) else model, some[:], some.given(slice(None)))
    return model


def build_estimators(config: dict[str, Any], model: nn.Module, splits: Splits) -> list[Estimator]:
    """The one that fits the model or, in a code space, the autoencoder and then the one that fits the prior."""
    build(config["optimizer"], "optimizer", [torch.zeros(1, requires_grad=True)])  # its own range checks
    settings, seed = dict(config["estimator"]), config["seed"]
    for name in _OF_FAMILIES:
        if settings.pop(name, None) and f"estimator.{name}" in typed_names(config["overrides"]):
            raise UserError(f"estimator.{name} is for families and regressions, not networks")
    if settings["_target_"].startswith("imle.stats."):
        raise UserError(f"estimator={config['choices']['estimator']} fits a family, such as model=gaussian, to a table")
    used = settings.keys() | set(_OF_EXAMPLES if config["codes"] else ())
    if "network" not in config["distance"]:  # the other estimators compare the values themselves too
        used.add("distance")
    for name in {name.partition(".")[0] for name in typed_names(config["overrides"])} & set(PARTS) - used:
        raise UserError(f"{name} is a part of IMLE, and this estimator would not use it")
    estimators: list[Estimator] = []
    if isinstance(model, CodeSpace):
        codes = call(Codes, config["codes"], "codes")
        parts = {name: build(config[name], name) for name in _OF_EXAMPLES}
        adam = partial(torch.optim.Adam, lr=codes.lr, betas=(0.9, 0.99))
        sizes = codes.noise, codes.encoder_width, codes.steps, codes.batch_size
        estimators.append(Autoencoder(model.decoder, *sizes, adam, average=codes.average, seed=seed, **parts))
        settings, model = {name: value for name, value in settings.items() if name not in _OF_EXAMPLES}, model.prior
    for name, value in settings.items():
        if isinstance(value, dict):
            settings[name] = build(value, name) if value else None
    estimators.append(build(settings, "estimator", model, optimizer=bind(config["optimizer"], "optimizer"), seed=seed))
    for estimator in estimators:
        estimator.sampler.columns = splits.table.columns if splits.table else None
    return estimators
