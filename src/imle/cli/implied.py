"""The choices that follow from the data and the model, where neither the user nor an experiment has made them."""

import json
import logging
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from imle.errors import UserError
from imle.runs.build import resolve

FEW_IMAGES = 1000
_SOFT = {"estimator": "chain/imle", "loss": "soft_minimum", "distance": "euclidean"}
# These networks bring a recipe of their own, in place of their data's, and these choices for each estimator.
SELF_MADE: dict[str, dict[str, dict[str, str]]] = {
    "imle.models.Chain": {"imle": _SOFT},
    "imle.models.ChainCommittee": {"imle": _SOFT},
    "imle.models.NoiseCommittee": {"mmd": {"distance": "euclidean"}},
    "imle.models.Planner": {"imle": {"loss": "unsquared", "optimizer": "adamw"}, "mmd": {"optimizer": "adamw"}},
}
# Settings of IMLE's matching and of the plain generators, for which neither a chain nor an enlarger has a use.
_OF_MATCHING = (
    *("codes", "distance", "matcher", "rejection", "rematching", "tuning"),
    *(f"model.{name}" for name in ("latent_dim", "mapping_depth", "patch", "sphere")),
    *(f"estimator.{name}" for name in ("pool_size", "candidates", "int8_pool", "matcher", "strays")),
)
_NOT_OF_ENLARGERS = (*_OF_MATCHING, "loss", "estimator.matched")
_NOT_OF_CHAINS = (
    *_OF_MATCHING,
    *("condition", "loss.penalty", "loss.scale", "loss.every_stage"),
    *("model.images_only", "model._target_", "estimator._target_"),
)


@dataclass
class Implied:
    choices: dict[str, str] = field(default_factory=dict)  # of groups
    settings: dict[str, Any] = field(default_factory=dict)
    is_family: bool = False


def implied_by(
    draft: DictConfig, replaced: Collection[str], typed: Mapping[str, str], preset: Callable[[str], Any]
) -> Implied:
    """`replaced` are the sections that name the user's own classes, and `preset` gives a config file by its path."""
    chosen, implied = dict(draft.hydra.runtime.choices), Implied()
    if chosen["data"] in ("table", "folder") and "data" not in replaced and "path" in draft.data:
        _check_exists(str(draft.data.path))
    if "kind" not in typed and ("data" in replaced or not chosen["kind"]):
        chosen["kind"] = _look(draft, "kind") or "points"
    has_formula = chosen["data"] == "table" and "data" not in replaced and bool(draft.data.get("formula"))
    is_table, has_target = chosen["kind"] == "table", has_formula or draft.data.get("target") is not None
    if not (
        chosen["model"]
        or is_table
        or chosen["estimator"]
        or chosen["experiment"]
        or {"model", "estimator"} & {*replaced}
    ):
        return _for_folder(draft, typed)
    if not chosen["model"] and is_table and has_target and "model" not in replaced:
        chosen["model"] = "mlp" if chosen["estimator"] == "imle" else _look(draft, "regression") or "linear"
    target = draft.get("model", {}).get("_target_") or preset(f"model/{chosen['model'] or 'gaussian'}")["_target_"]
    # Images take networks, which spares loading torch to see.
    family = None if chosen["kind"] == "images" else _family(target, has_target, implied)
    if has_formula and not family:
        raise UserError("a formula is for a regression, such as model=linear: give a network data.target")
    if family and family.fitted_as == "regression" and chosen["model"] == "binomial":
        implied.settings["model.fixed.trials"] = "null"  # the formula has each row's
    chosen["model"] = chosen["model"] or ("gaussian" if family else "mlp" if is_table else "residual")
    if chosen["model"] == "mlp" and not (family or chosen["kind"] == "images"):
        chosen["model"] = _in_place_of_mlp(draft, chosen, typed, replaced)
        target = preset(f"model/{chosen['model']}")["_target_"] if chosen["model"] != "mlp" else target
    if made_for := SELF_MADE.get(target):
        if "estimator" not in typed and chosen["estimator"] in (None, "imle"):
            chosen["estimator"] = next(iter(made_for))
        own = made_for.get(chosen["estimator"], {})
        chosen |= {group: option for group, option in own.items() if group == "estimator" or group not in typed}
        if chosen["data"] == "table" and "data" not in replaced:
            implied.settings["data.synthetic"] = True
    chosen["estimator"] = chosen["estimator"] or ("mmd" if is_table and (family or not has_target) else "imle")
    if family and preset(f"estimator/{family.fitted_as}/{chosen['estimator']}"):
        chosen["estimator"] = f"{family.fitted_as}/{chosen['estimator']}"
    implied.choices = {
        group: option for group, option in chosen.items() if option != draft.hydra.runtime.choices[group]
    }
    implied.is_family = bool(family)
    return implied


def _in_place_of_mlp(
    draft: DictConfig, chosen: Mapping[str, Any], typed: Mapping[str, str], replaced: Collection[str]
) -> str:
    """A chain for tables and points, and a committee if they have inputs."""
    is_set = _sets_any(typed, _NOT_OF_CHAINS)
    is_set |= typed.get("loss", "soft_minimum") != "soft_minimum" or typed.get("model.width", "").startswith("[")
    estimator = typed.get("estimator")
    if is_set or chosen["experiment"] or chosen["data"] == "episodes" or {"model", "estimator"} & {*replaced}:
        return "mlp"
    given = _look(draft, "given") if "data" in replaced else draft.data.get("target") is not None and "numbers"
    if not given:
        is_for_mmd = {"estimator.kernel", "estimator.bandwidth"} & {*typed}
        return "chain" if estimator in (None, "imle") and not is_for_mmd else "mlp"
    if given != "numbers" or estimator not in (None, "imle", "mmd"):
        return "mlp"
    names = draft.data.get("target")
    may_be_wide = "data" in replaced or (OmegaConf.is_list(names) and len(names) > 1)
    is_wide = estimator is None and may_be_wide and _look(draft, "is_wide")
    return "noise_committee" if estimator == "mmd" or is_wide else "committee"


def _sets_any(typed: Collection[str], names: Collection[str]) -> bool:
    """A group's name stands for all its settings."""
    return any(name in names or name.partition(".")[0] in names for name in typed)


def _check_exists(path: str) -> None:
    """Before anything slow is loaded."""
    if not Path(path).expanduser().exists():
        raise UserError(f"there is no file or folder {path}")


def _for_folder(draft: DictConfig, typed: Collection[str]) -> Implied:
    is_archive = str(draft.data.get("path")).lower().endswith(".npz")
    is_small = draft.hydra.runtime.choices["condition"] == "low_resolution"
    if is_small and not _sets_any(typed, _NOT_OF_ENLARGERS):
        return Implied({"experiment": "super_resolution", "estimator": "features"})
    if is_small or draft.data.get("conditions") or (is_archive and _look(draft, "given")):
        return Implied({"experiment": "image_to_image", "estimator": "imle"})
    experiment = "many_images" if (_look(draft, "count") or 0) >= FEW_IMAGES else "few_images"
    return Implied({"experiment": experiment, "estimator": "imle"})


def _family(target: Any, has_target: bool, implied: Implied) -> Any:
    """The class of a family, or of the regression that it stands for once there is a target. None for a network."""
    try:
        kind = resolve(target, "model._target_")
    except UserError:  # the job reports it
        return None
    if not hasattr(kind, "fitted_as"):
        return None
    from imle.models.families import built_in
    from imle.models.families.regression import Regression

    for regression in (known for known in built_in(Regression).values() if has_target and known.family is kind):
        implied.settings["model._target_"] = f"{regression.__module__}.{regression.__name__}"
        return regression
    return kind


def _look(draft: DictConfig, question: str) -> Any:
    """None if the data cannot be read. The job reads them again, and says then what there is to say."""
    logging.disable(logging.WARNING)
    try:
        with suppress(UserError, OSError, OmegaConfBaseException):
            settings = OmegaConf.to_container(draft.data, resolve=True, throw_on_missing=True)
            return look_at_data(json.dumps(settings), question)
    finally:
        logging.disable(logging.NOTSET)


@cache
def look_at_data(settings: str, question: str) -> Any:
    if question == "count":
        from imle.data.images import count_images

        return count_images(Path(str(json.loads(settings)["path"])).expanduser())
    from imle.runs.run_data import read_data

    splits = read_data(json.loads(settings))
    if question == "given":
        is_other = splits.train.is_given_labels or (splits.schema.given and splits.schema.given.is_image)
        return splits.condition and ("other" if is_other else "numbers")
    if question == "is_wide":
        return splits.schema.is_wide and not any(column.levels for column in splits.schema.columns)
    if question == "kind":
        return "images" if splits.schema.is_image else "table" if splits.table else "points"
    if "trials(" in (formula := json.loads(settings).get("formula") or ""):
        return "binomial"
    target = splits.schema.columns[0]
    is_flag = splits.table is not None and splits.table.frame[target.name].isin([0, 1]).all()
    is_plain = "(" not in formula.partition("~")[0]
    return "logistic" if is_plain and (is_flag or target.kind in ("category", "boolean")) else "linear"
