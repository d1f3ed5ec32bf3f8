"""The choices that follow from the data and the model, where neither the user nor an experiment has made them."""

import json
import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from imle.errors import UserError
from imle.runs.build import resolve

FEW_IMAGES = 1000


def implied_choices(
    draft: DictConfig, made: Mapping[str, str], replaced: set[str], options: Callable[[str], list[str]]
) -> dict[str, str]:
    """The next ones, if any. Each may imply others."""
    chosen = draft.hydra.runtime.choices
    is_table, has_target = chosen["kind"] == "table", draft.data.get("target") is not None
    with suppress(OmegaConfBaseException):  # before anything slow is loaded
        if (
            chosen["data"] in ("table", "folder")
            and "data" not in replaced
            and not Path(str(draft.data.path)).expanduser().exists()
        ):
            raise UserError(f"there is no file or folder {draft.data.path}")
    if "kind" not in made and ("data" in replaced or not chosen["kind"]):
        return {"kind": _look(draft, "kind") or "points"}
    if not chosen["model"]:
        if "model" in replaced:
            return {"model": "gaussian" if kind_of_model(draft) else "mlp"}
        if is_table and has_target:
            return {"model": "mlp" if chosen["estimator"] == "imle" else _look(draft, "regression") or "linear"}
        if is_table or chosen["estimator"] or chosen["experiment"] or "estimator" in replaced:
            return {"model": "gaussian" if is_table else "residual"}
        if draft.data.get("conditions") or chosen["condition"] == "low_resolution":
            return {"experiment": "image_to_image"}
        return {"experiment": "many_images" if (_look(draft, "count") or 0) >= FEW_IMAGES else "few_shot"}
    family = kind_of_model(draft)
    if not chosen["estimator"]:
        return {"estimator": "mmd" if is_table and (family or not has_target) else "imle"}
    if family and chosen["estimator"] in options(f"estimator/{family.fitted_as}"):
        return {"estimator": f"{family.fitted_as}/{chosen['estimator']}"}
    return {}


def implied_settings(draft: DictConfig, made: Mapping[str, str], typed: Mapping[str, str]) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    if (family := kind_of_model(draft)) and family is not resolve(draft.model._target_, "model._target_"):
        settings["model._target_"] = f"{family.__module__}.{family.__name__}"
    is_few = (
        made.get("experiment") == "few_shot"
        and "experiment" not in typed
        and draft.hydra.runtime.choices["estimator"] == "imle"
    )
    if is_few and (count := _look(draft, "count") or 0) >= 100:
        settings["estimator.pool_size"] = count
    return settings


def kind_of_model(draft: DictConfig) -> Any:
    """The class of a family, or of the regression that it stands for once there is a target. None for a network."""
    if draft.hydra.runtime.choices["kind"] == "images":  # they take networks, and torch takes a second to load
        return None
    try:
        kind = resolve(draft.model.get("_target_"), "model._target_")
    except UserError:  # the job reports it
        return None
    if draft.data.get("target") is None or not hasattr(kind, "fitted_as"):
        return kind if hasattr(kind, "fitted_as") else None
    from imle.models.families import built_in
    from imle.models.families.regression import Regression

    return next((regression for regression in built_in(Regression).values() if regression.family is kind), kind)


def _look(draft: DictConfig, question: str) -> Any:
    """None if the data cannot be read. The job reads them again, and says then what there is to say."""
    logging.disable(logging.WARNING)
    try:
        with suppress(UserError, OSError, OmegaConfBaseException):
            return look_at_data(
                json.dumps(OmegaConf.to_container(draft.data, resolve=True, throw_on_missing=True)), question
            )
    finally:
        logging.disable(logging.NOTSET)


@cache
def look_at_data(settings: str, question: str) -> Any:
    if question == "count":
        from imle.data.images import count_images

        return count_images(Path(str(json.loads(settings)["path"])).expanduser())
    from imle.runs.run_data import read_data

    splits = read_data(json.loads(settings))
    if question == "kind":
        return "images" if splits.schema.is_image else "table" if splits.table else "points"
    return "logistic" if splits.schema.columns[0].kind in ("category", "boolean") else "linear"
