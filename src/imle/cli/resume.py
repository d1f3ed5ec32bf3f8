"""`resume=RUN`: going on with a run under its stored config, which may not name anything but imle's own parts."""

import sys
from collections.abc import Iterable
from typing import Any

from imle.cli.config import BUDGETS, check_config, typed_names
from imle.errors import UserError
from imle.runs.folder import RunFolder

_CHANGEABLE = (
    *(f"trainer.{name}" for name in (*BUDGETS, "accelerator", "devices", "num_nodes", "strategy")),
    *("data.root", "data.path", "logger.mode"),
)
_ESTIMATORS = ("IMLE", "MMD", "GAN", "AdaptiveRematching", "Rejection", "training.loggers.WeightsAndBiases")


def resume(arguments: list[str]) -> None:
    typed = dict(argument.lstrip("+").partition("=")[::2] for argument in arguments)
    folder, trusted = RunFolder(typed.pop("resume")), typed.pop("trust", "").split(",")
    for name in typed.keys() - set(_CHANGEABLE):
        raise UserError(
            f"a resumed run keeps its config, so {name} cannot be given. These can: {', '.join(_CHANGEABLE)}"
        )
    config = folder.read_config()
    del config["format_version"]
    changes = [f"{'+' * (name == 'trainer.max_steps')}{name}={value}" for name, value in typed.items()]
    check_config(config, [])

    from imle.cli.job import run_job
    from imle.runs.trained import stored_data

    config["data"] = stored_data(config)
    for name, value in typed.items():
        section, _, key = name.partition(".")
        config[section][key] = value if section == "data" else _parsed(value)
    check_config(config, changes)
    _check_targets(config, _own_targets() | set(trusted))
    replaced = set(typed) | (
        {f"trainer.{name}" for name in BUDGETS} if typed_names(changes) & set(_CHANGEABLE[:3]) else set()
    )
    config["overrides"] = [old for old in config.get("overrides", []) if not typed_names([old]) & replaced] + changes
    print(f"Resuming {folder.path}", file=sys.stderr)
    run_job(config, folder.path, sweep=None, is_resuming=True)


def _parsed(value: str) -> Any:
    if value.startswith("[") and all(map(str.isdecimal, parts := value.strip("[]").replace(" ", "").split(","))):
        return list(map(int, parts))
    return None if value == "null" else int(value) if value.isdecimal() else value


def _own_targets() -> set[str]:
    import torch

    import imle.data
    import imle.models
    import imle.objectives

    exported = {
        f"{package.__name__}.{name}"
        for package in (imle.data, imle.models, imle.objectives)
        for name in package.__all__
    }
    optimizers = {f"torch.optim.{kind.__name__}" for kind in vars(torch.optim).values() if isinstance(kind, type)}
    return exported | optimizers | {f"imle.{name}" for name in _ESTIMATORS}


def _check_targets(settings: object, allowed: Iterable[str]) -> None:
    """Building a config imports and calls whatever it names under these two keys."""
    for key, value in settings.items() if isinstance(settings, dict) else ():
        if key in ("_target_", "function") and not (isinstance(value, str) and value and value in allowed):
            raise UserError(
                f"this run's config names {value!r}, which is not part of imle, and resuming would run its code. "
                f"If it is yours, add trust={value}"
            )
        _check_targets(value, allowed)
