"""Scoring and drawing a model from Python, as a run does when it ends."""

from dataclasses import replace
from typing import Any

from PIL.Image import Image
from torch import nn

from imle.data.splits import Splits
from imle.errors import UserError
from imle.metrics.evaluation import Evaluation
from imle.models.sampling import Sampler
from imle.report.figures import run_figures
from imle.runs.sampler import DataSampler, Decoding
from imle.training.datamodule import DataModule
from imle.training.estimator import Estimator

Model = Estimator | DataSampler | nn.Module


def evaluate(model: Model, data: DataModule | Splits, **settings: Any) -> dict[str, float]:
    """Every score, each beside that of real data. The `settings` are those of `imle.metrics.evaluation.Evaluation`.

    Args:
        model: a fitted estimator, what `imle.load` returns, or a generator.
        data: if it has no test examples, half of its validation examples stand in for them.
    """
    sampler, splits = _paired(model, data)
    if not splits.validation:
        raise UserError("scoring needs held-out examples: give the DataModule validation data")
    if not splits.test:
        tuning, test = map(
            splits.validation.subset, splits.validation.some_rows(len(splits.validation)).tensor_split(2)
        )
        splits = replace(splits, validation=tuning, test=test)
    return Evaluation(splits, **settings).score_model(sampler)


def figures(model: Model, data: DataModule | Splits) -> dict[str, Image]:
    """The figures of a run's report, by their names. The arguments are as for `evaluate`."""
    sampler, splits = _paired(model, data)
    return run_figures(sampler, splits if splits.validation else replace(splits, validation=splits.train), {})


def _paired(model: Model, data: Any) -> tuple[DataSampler, Splits]:
    splits = (data if isinstance(data, DataModule) else DataModule(data)).splits
    if isinstance(model, Estimator):
        model = model.sampler
    elif isinstance(model, Decoding):
        model = DataSampler(model.model, model.latent_dim, model.schema)
    elif isinstance(model, nn.Module):  # as an estimator would take it
        model = DataSampler(model, schema=splits.schema)
    splits = splits.for_model(model.schema if model.schema.all_columns else None, model.condition)
    splits.check_fits(Sampler(model.inner, model.latent_dim))
    return model, splits
