"""A user's class that takes the place of a preset's keeps, of that one's settings, only those that it requires."""

import inspect
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

from omegaconf import DictConfig, OmegaConf, open_dict

from imle.cli.config import PARTS
from imle.errors import UserError
from imle.runs.build import resolve

REPLACEABLE = ("data", "model", "estimator", "logger")


def drop_inherited(config: DictConfig, typed: Collection[str], preset: Callable[[str], Any]) -> set[str]:
    """Returns the sections whose class has been replaced. `preset` gives a config file by its path."""
    replaced = set()
    for section in filter(config.get, REPLACEABLE):
        original = preset(f"{section}/{config.hydra.runtime.choices[section]}")
        original = original.get("data", original)  # those files choose other groups too
        settings: Any = OmegaConf.to_container(config[section])
        target, is_typed = settings.get("_target_"), f"{section}._target_" in typed
        if target in (None, original.get("_target_")) or (str(target).startswith("imle.") and not is_typed):
            continue
        replaced.add(section)
        for key in settings.keys() - _needed(target):
            is_given = any(f"{name}.".startswith(f"{section}.{key}.") for name in typed)
            # Beside a class that an experiment names, what differs from the preset is that experiment's.
            if not is_given and (is_typed or (key in original and original[key] == settings[key])):
                with open_dict(config):
                    del config[section][key]
    return replaced


def _needed(target: str) -> set[str]:
    """Also the groups that it takes as parts."""
    with suppress(UserError, TypeError, ValueError):  # the job reports it
        parameters = inspect.signature(resolve(target, "")).parameters
        required = {name for name, found in parameters.items() if found.default is found.empty}
        return {"_target_"} | required | (parameters.keys() & {*PARTS, "matcher"})
    return {"_target_"}
