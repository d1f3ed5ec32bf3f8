"""Saving and restoring a fitted family, whose checkpoint holds its parameters by name."""

from typing import Any

from imle.models.family import Family, Fitted
from imle.models.sampling import Sampler
from imle.runs.build import call
from imle.runs.folder import RunFolder, write_tensors
from imle.runs.header import checkpoint_header


def is_family(kind: object) -> bool:
    return isinstance(kind, type) and issubclass(kind, Family)


def is_fitted(model: object) -> bool:
    return isinstance(model, Fitted)


def save_fitted(folder: RunFolder, model: Fitted, columns: list[str] | None) -> None:
    params = {name: value.data for name, value in zip(model.names, model.values, strict=True)}
    write_tensors(folder.checkpoint("last"), checkpoint_header(Sampler(model, columns=columns)) | {"params": params})


def restore_fitted(kind: Any, settings: dict[str, Any], stored: dict[str, Any]) -> Fitted:
    settings.pop("fixed", None)
    return Fitted(call(kind, settings, "model"), stored["params"], *stored["shape"])
