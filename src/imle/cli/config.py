"""From Hydra's config to a plain one, with every mistake that shows before torch is loaded."""

import re
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any

import hydra
from hydra.errors import MissingConfigException, OverrideParseException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from imle.errors import UserError, unknown_setting

PARTS = ("distance", "loss", "rematching", "rejection")
GROUPS = ("data", "condition", "model", "codes", "estimator", "matcher", *PARTS, "optimizer", "trainer", "logger")
BUDGETS = ("max_epochs", "max_time", "max_steps")
_SECTIONS = (*GROUPS, "evaluation", "intervals")
_SETTINGS = (*_SECTIONS, "seed", "validations")
_MAY_BE_ZERO = ("warmup_steps", "rare_modes", "youngest", "rotation")


def typed_names(overrides: Iterable[str]) -> set[str]:
    return {override.lstrip("+").partition("=")[0] for override in overrides}


def plain_config(config: DictConfig, overrides: list[str]) -> dict[str, Any]:
    OmegaConf.register_new_resolver("cpu_or_gpu", _cpu_or_gpu, replace=True)
    OmegaConf.register_new_resolver("if_set", lambda value, yes, no: no if value is None else yes, replace=True)
    plain: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    # Hydra accepts any `+name=value`, and nothing would read it.
    for name in plain.keys() - set(_SETTINGS):
        raise UserError(unknown_setting(name, _SETTINGS))
    check_config(plain, overrides)
    _check_additions(plain, overrides)
    return plain | {"overrides": overrides}


def check_config(config: dict[str, Any], overrides: Iterable[str]) -> None:
    """Also makes a budget on the command line the budget: a limit of another kind must not cut it short."""
    for name in _SETTINGS:
        if name not in config or (name in _SECTIONS) != isinstance(config[name], dict):
            raise UserError(f"the setting {name} is missing or has the wrong form")
    for name, least in ("seed", 0), ("validations", 1):
        if type(config[name]) is not int or not least <= config[name] < 2**32:
            raise UserError(f"{name}={config[name]}: it must be a whole number from {least} to 2^32 - 1")
    for section, known in ("matcher", ["backend"]), ("intervals", ["level", "dependent"]):
        for name in config[section].keys() - set(known):
            raise UserError(unknown_setting(f"{section}.{name}", known))
    for group, option in ("logger", "wandb"), ("rematching", "adaptive"), ("rejection", "near"), ("condition", "label"):
        if config[group] and "_target_" not in config[group]:
            raise UserError(f"this {group} has no settings: choose one that has, such as {group}={option}")
    trainer, typed = config["trainer"], typed_names(overrides)
    if given := [name for name in BUDGETS if f"trainer.{name}" in typed and trainer.get(name) is not None]:
        trainer |= {name: None for name in ("max_epochs", "max_time") if name not in given}
        if "max_steps" not in given:
            trainer.pop("max_steps", None)
    _check_trainer(trainer)


def check_numbers(config: DictConfig, overrides: list[str]) -> None:
    """Whether what was typed in place of a number is one. The signatures would say so too, but seconds later."""
    values: Any = OmegaConf.to_container(config)
    pairs = (name.partition(".")[::2] for name in typed_names(overrides) - {"trainer.devices", "trainer.max_time"})
    typed = {
        f"{section}.{key}": values[section][key]
        for section, key in pairs
        if section not in ("data", "logger") and isinstance(values.get(section), dict) and key in values[section]
    }
    doubtful = {name: value for name, value in typed.items() if type(value) in (str, bool) or _is_not_positive(value)}
    if not doubtful:
        return
    choices = [override for override in overrides if override.partition("=")[0] in (*GROUPS, "experiment")]
    defaults: Any = OmegaConf.to_container(hydra.compose("config", choices))
    for name, value in doubtful.items():
        section, _, key = name.partition(".")
        default = defaults[section].get(key)
        is_count = type(default) is int or str(default).startswith("${cpu_or_gpu:")
        if (not is_count and type(default) is not float) or "${" in str(value):
            continue
        if type(value) in (str, bool):
            raise UserError(f"{name}={value}: input should be a valid {'integer' if is_count else 'number'}")
        if value < 0 or (is_count and key not in _MAY_BE_ZERO):
            raise UserError(
                f"{name}={value}: input should be {'at least 0' if key in _MAY_BE_ZERO else 'greater than 0'}"
            )


def explain(error: Exception) -> str:
    """Hydra's own advice for a mistyped key is to add it with a +, which would hide the mistake."""
    cause, lines = error.__cause__, str(error).strip().splitlines()
    if isinstance(error, MissingConfigException) and error.options:
        group, _, name = str(error.missing_cfg_file).rpartition("/")
        return f"there is no {group}={name}. Choose from: {', '.join(error.options)}."
    if isinstance(error, OverrideParseException):
        return (
            f"cannot read the override {error.override}. Write name=value, and put a value with spaces, "
            "commas, brackets or = in two pairs of quotes: \"data.root='my data (1)'\"."
        )
    if isinstance(error, MissingMandatoryValue):
        return f"{error.full_key}=… is required"
    if lines[0].startswith("Could not override") and isinstance(cause, OmegaConfBaseException):
        known = list(map(str, cause.parent_node)) if isinstance(cause.parent_node, DictConfig) else []
        message = unknown_setting(str(cause.full_key), [*known, "experiment", "resume"])
        is_trainer = str(cause.full_key).startswith("trainer.") and "Did you mean" not in message
        return message + " Other arguments of Lightning's Trainer take a + in front." * is_trainer
    return lines[0] + (f" ({str(cause).splitlines()[0]})" if cause else "")


def _check_additions(config: dict[str, Any], overrides: list[str]) -> None:
    """A `+name` that is nearly one of our own settings. Any other is checked later, against a signature."""
    for name in typed_names(override for override in overrides if re.match(r"\+\w+\.\w+=", override)):
        section, _, key = name.partition(".")
        settings = config[section] if section in _SECTIONS else {}
        known = settings.keys() - {key}
        if str(settings.get("_target_")).startswith("imle.") and get_close_matches(key, known, cutoff=0.85):
            raise UserError(unknown_setting(name, known))


def _is_not_positive(value: object) -> bool:
    return isinstance(value, int | float) and value <= 0


def _check_trainer(settings: Mapping[str, Any]) -> None:
    """What Lightning would accept and then misread, or fail on only once training has begun."""
    limit = settings.get("max_time")
    if limit is not None and not (re.fullmatch(r"\d+:\d\d:\d\d:\d\d", str(limit)) and str(limit).strip("0:")):
        raise UserError(f"trainer.max_time={limit}: write it as DD:HH:MM:SS, so 00:00:05:00 is five minutes")
    for name in "max_epochs", "max_steps", "accumulate_grad_batches":
        if settings.get(name) is not None and not (type(settings[name]) is int and settings[name] >= 1):
            raise UserError(f"trainer.{name}={settings[name]}: it must be a whole number, and at least 1")
    if all(settings.get(name) is None for name in BUDGETS):
        raise UserError("the run has no budget: set trainer.max_epochs or trainer.max_time")
    if str(settings.get("precision")) not in ("auto", "32", "32-true", "bf16-mixed", "16-mixed"):
        raise UserError(f"trainer.precision={settings.get('precision')}: choose auto, 32-true, bf16-mixed or 16-mixed")
    if (strategy := settings.get("strategy", "auto")) != "auto" and not str(strategy).startswith("ddp"):
        raise UserError(f"trainer.strategy={strategy}: choose auto, ddp or ddp_spawn")


def _cpu_or_gpu(on_cpu: Any, on_gpu: Any, *, _root_: DictConfig) -> Any:
    from imle.hardware import choose_device

    return on_cpu if choose_device(_root_.trainer.accelerator).type == "cpu" else on_gpu
