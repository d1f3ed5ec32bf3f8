"""The estimator of `imle.stats` that a config describes."""

from typing import Any

from torch import distributions

from imle import models, stats
from imle.cli.config import typed_names
from imle.data.splits import Table
from imle.errors import UserError, unknown_setting
from imle.models.families.regression import Regression
from imle.runs.build import build, call, resolve
from imle.stats.results import StatisticalEstimator

_AS_REGRESSION = {"Gaussian": "Linear", "Poisson": "PoissonRegression", "Gamma": "GammaRegression"}
_OF_NETWORKS = ("steps", "batch_size", "warmup_steps", "average")


def settle_model(config: dict[str, Any], table: Table | None) -> None:
    """Given a target, a family stands for its regression, and two classes call for the logistic one."""
    if table and table.condition:
        name = config["model"]["_target_"].removeprefix("imle.models.")
        if "model" not in typed_names(config["overrides"]) and name == "Gaussian":
            name = "Logistic" if table.classes else "Linear"
            config["choices"]["model"] = name.lower()
        if name in models.__all__:
            config["model"]["_target_"] = f"imle.models.{_AS_REGRESSION.get(name, name)}"


def build_family_estimator(config: dict[str, Any], table: Table | None) -> StatisticalEstimator:
    settings, chosen = dict(config["model"]), dict(config["estimator"])
    fixed, typed = settings.pop("fixed", None), typed_names(config["overrides"])
    model, name = build(settings, "model"), chosen.pop("_target_")
    _check_pairing(model, name, config["choices"]["model"], table)
    if name == "imle.IMLE":  # the presets' pools are for networks, so a family takes only one that was typed
        kind: Any = stats.IMLEEstimator
        chosen = {"pool_size": chosen["pool_size"]} if "estimator.pool_size" in typed else {}
    elif name == "imle.MMD":
        kind = _by_mmd(model, chosen)
    else:
        kind = resolve(name, "estimator._target_")
    if chosen.get("prior"):
        chosen["prior"] = {name: _prior(name, words) for name, words in chosen["prior"].items()}
    takes = kind._get_param_names()
    for override in config["overrides"]:
        if override.startswith("+estimator.") and override.partition("=")[0].split(".")[1] not in takes:
            raise UserError(unknown_setting(override[1:].partition("=")[0], takes))
    given = {"fixed": fixed, "dependent": config["intervals"]["dependent"]}
    chosen = {key: value for key, value in chosen.items() if key in takes or f"estimator.{key}" in typed}
    chosen |= {key: value for key, value in given.items() if value}
    for key in chosen.keys() - set(takes):
        section = {"fixed": "model", "dependent": "intervals"}.get(key, "estimator")
        raise UserError(f"{section}.{key} does not apply to {kind.__name__}")
    return call(kind, chosen, "estimator", model, random_state=config["seed"])


def _by_mmd(model: object, chosen: dict[str, Any]) -> type[StatisticalEstimator]:
    for name in _OF_NETWORKS:
        chosen.pop(name)
    if isinstance(model, Regression):
        chosen["estimator"] = "hat" if chosen.pop("pairs") else "tilde"
        if chosen["weigh_covariates"] is None:
            del chosen["weigh_covariates"]
        return stats.MMDClassifier if isinstance(model, models.Logistic) else stats.MMDRegressor
    return stats.MMDCopula if isinstance(model, models.Copula) else stats.MMDEstimator


def _check_pairing(model: object, estimator: str, name: str, table: Table | None) -> None:
    has_target = bool(table and table.condition)
    if isinstance(model, Regression) and not has_target:
        raise UserError(f"model={name} is a regression: name its response with data=table data.target=COLUMN")
    if has_target and not isinstance(model, Regression):
        raise UserError(f"model={name} cannot depend on other columns: choose linear, logistic, poisson, gamma or mlp")
    if isinstance(model, Regression | models.Copula) and estimator != "imle.MMD":
        raise UserError(f"model={name} is fitted by estimator=mmd")
    if estimator == "imle.GAN":
        raise UserError("a family is fitted by estimator=mmd or estimator=imle, not by a GAN")
    if table and has_target and len(table.columns) > 1:
        raise UserError("a regression has one target: for several, use model=mlp")
    if table and table.classes and not isinstance(model, models.Logistic):
        raise UserError(f"column {table.columns[0]} holds text: use model=logistic")


def _prior(name: str, words: Any) -> distributions.Distribution:
    try:
        kind = getattr(distributions, words[0])
        if issubclass(kind, distributions.Distribution):
            return kind(*map(float, words[1:]))
    except (AttributeError, LookupError, TypeError, ValueError):
        pass
    raise UserError(f"estimator.prior.{name}={words}: name a torch distribution and its numbers, as [Normal,0,10]")
