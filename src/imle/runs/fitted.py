"""Saving and restoring a fitted family or regression, whose checkpoint holds its parameters by name."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

from imle.data.schema import Column, Schema
from imle.errors import UserError
from imle.models.families.family import Family, Fitted, Frozen
from imle.models.families.regression import FittedRegression, Regression
from imle.runs.build import call, is_ours, resolve
from imle.runs.folder import RunFolder, write_tensors
from imle.runs.header import checkpoint_header, stored_condition, stored_schema
from imle.runs.sampler import DataSampler


class FittedRun(DataSampler):
    """A family's run. It samples as any run does, and else answers as its `estimator`: `summary()`, `predict`, …"""

    def __init__(self, model: Frozen, schema: Schema, restore: Callable[[], Any]) -> None:
        super().__init__(model, schema=schema)
        self._restore = restore

    @cached_property
    def estimator(self) -> Any:
        return self._restore()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "estimator":
            raise AttributeError(name)
        found = getattr(self.estimator, name)
        is_given_rows = name in ("predict", "predict_proba", "decision_function", "predict_interval")
        return (lambda X, *more, **named: found(self._covariates(X), *more, **named)) if is_given_rows else found

    def _covariates(self, X: Any) -> Any:
        import pandas as pd

        assert self.schema.given is not None
        values = pd.DataFrame(self.condition_values(X))
        if values.shape[1] != self.schema.given.size:
            raise UserError(f"give a DataFrame with the columns {', '.join(map(str, self.schema.given.columns))}")
        values.index = X.index if isinstance(X, pd.DataFrame) else values.index
        if self.estimator.formula_:
            return with_categories(self.schema.given, values.to_numpy()).set_index(values.index)
        return values.set_axis(self.schema.given.value_names, axis=1)


def with_categories(schema: Schema, values: Any) -> Any:
    """A DataFrame for a formula, in which all but categories are plain numbers."""
    return replace(schema, columns=tuple(c if c.levels else Column(c.name) for c in schema.columns)).frame(values)


def _through(formula: Mapping[str, Any], given: Schema, conditions: Tensor) -> tuple[Tensor, dict[str, Any]]:
    from imle.data.formulas import Formula
    from imle.stats.inputs import as_matrix

    x, _, roles = Formula(**formula).covariates(with_categories(given, conditions.numpy(force=True)))
    return torch.from_numpy(as_matrix(x)), roles


def is_family(kind: object) -> bool:
    """Whether it is a model of a few parameters, which `imle.stats` fits."""
    return isinstance(kind, type) and issubclass(kind, Family | Regression)


def save_fitted(folder: RunFolder, model: Frozen, schema: Schema, estimator: Any, fingerprint: str) -> None:
    name = f"{type(estimator).__module__}.{type(estimator).__name__}"
    fit = {
        "params": model.params,
        "state_dict": {},
        "fingerprint": fingerprint,
        "estimator": name,
        "results": estimator.results(),
    }
    write_tensors(folder.checkpoint("last"), checkpoint_header(DataSampler(model, schema=schema)) | fit)


def restore_fitted(kind: Any, settings: dict[str, Any], config: dict[str, Any], stored: dict[str, Any]) -> FittedRun:
    settings.pop("fixed", None)
    family, schema, params = call(kind, settings, "model"), stored_schema(stored), stored["params"]

    def restore() -> Any:
        own = resolve(
            stored["estimator"] if is_ours(stored["estimator"], "imle.stats") else "imle.stats.MMDEstimator",
            "estimator",
        )
        known = config["estimator"].keys() & own(family).get_params(deep=False).keys() - {"model", "prior"}
        return own(family, **{name: config["estimator"][name] for name in known}).restore(
            family, params, stored["results"]
        )

    if isinstance(family, Regression):
        formula = stored["results"].get("formula")
        read = partial(_through, formula, schema.given) if formula and schema.given else None
        return FittedRun(FittedRegression(family, params, stored_condition(stored), read), schema, restore)
    return FittedRun(Fitted(family, params, schema.size), schema, restore)
