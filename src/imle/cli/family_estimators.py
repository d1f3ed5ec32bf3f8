"""The estimator of `imle.stats` that a config describes."""

from typing import Any

from torch import distributions

from imle.data.schema import Schema
from imle.errors import UserError
from imle.models.families.black_box import BlackBox
from imle.models.families.regression import Logistic, Regression
from imle.runs.build import build, call, resolve
from imle.stats.mmd import MMDEstimator
from imle.stats.results import StatisticalEstimator


def build_family_estimator(config: dict[str, Any], schema: Schema) -> StatisticalEstimator:
    model, settings = build(config["model"], "model"), dict(config["estimator"])
    kind: Any = resolve(settings.pop("_target_", None), "estimator._target_")
    _check_pairing(model, kind, config["choices"], schema, config["data"].get("formula"))
    if settings.get("summaries"):
        settings["summaries"] = resolve(settings["summaries"], "estimator.summaries")
    if settings.get("prior"):
        settings["prior"] = {name: _prior(name, words) for name, words in settings["prior"].items()}
    if config["intervals"]["dependent"] and "dependent" not in settings:
        raise UserError(f"intervals.dependent does not apply to {kind.__name__}")
    return call(kind, settings, "estimator", model, random_state=config["seed"])


def _check_pairing(model: Any, estimator: Any, choices: dict[str, str], schema: Schema, formula: str | None) -> None:
    name, has_target = choices["model"], bool(schema.given)
    if isinstance(model, Regression) and not has_target:
        raise UserError(f"model={name} is a regression: name its response with data=table data.target=COLUMN")
    if has_target and not isinstance(model, Regression):
        raise UserError(f"model={name} cannot depend on other columns: choose a regression, such as linear, or mlp")
    if getattr(estimator, "fits", None) != model.fitted_as:
        others = " or estimator=imle, among others" * (model.fitted_as == "family")
        raise UserError(f"model={name} is fitted by estimator=mmd{others}")
    if getattr(model, "varies_by_row", False) and not formula:
        raise UserError("a binomial regression needs its trials, as in 'data.formula=deaths ~ dose + trials(n)'")
    if isinstance(model, BlackBox) and not issubclass(estimator, MMDEstimator):
        raise UserError("a black box is fitted by estimator=mmd, mmd_bayes or posterior_bootstrap")
    if has_target and len(schema.columns) > 1 and not formula:
        raise UserError("a regression has one target: for several, use model=mlp")
    for column in (
        column for column in schema.columns if column.levels and not (formula or isinstance(model, Logistic))
    ):
        advice = "use model=logistic" if has_target else f"data.exclude=[{column.name}] leaves it out"
        raise UserError(f"column {column.name} holds text, such as {column.levels[0][:40]!r}: {advice}")


def _prior(name: str, words: Any) -> distributions.Distribution:
    try:
        kind = getattr(distributions, words[0])
        if issubclass(kind, distributions.Distribution):
            return kind(*map(float, words[1:]))
    except AttributeError, LookupError, TypeError, ValueError:
        pass
    raise UserError(f"estimator.prior.{name}={words}: name a torch distribution and its numbers, as [Normal,0,10]")
