"""Saving and restoring a fitted family or regression, whose checkpoint holds its parameters by name."""

from typing import Any

from imle.models.families.family import Family, Fitted, Frozen
from imle.models.families.regression import FittedRegression, Regression
from imle.models.sampling import Sampler
from imle.runs.build import call
from imle.runs.folder import RunFolder, write_tensors
from imle.runs.header import checkpoint_header, stored_condition


def is_family(kind: object) -> bool:
    """Whether it is a model of a few parameters, which `imle.stats` fits."""
    return isinstance(kind, type) and issubclass(kind, Family | Regression)


def is_fitted(model: object) -> bool:
    return isinstance(model, Frozen)


def save_fitted(folder: RunFolder, model: Frozen, columns: list[str] | None) -> None:
    header = checkpoint_header(Sampler(model, columns=columns))
    write_tensors(folder.checkpoint("last"), header | {"params": model.params})


def restore_fitted(kind: Any, settings: dict[str, Any], stored: dict[str, Any]) -> Frozen:
    settings.pop("fixed", None)
    model = call(kind, settings, "model")
    if isinstance(model, Regression):
        return FittedRegression(model, stored["params"], stored_condition(stored))
    return Fitted(model, stored["params"], *stored["shape"])
