"""From Hydra's config to a plain one, with every mistake that shows before torch is loaded."""

import re
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import MissingConfigException, OverrideParseException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from imle.errors import UserError, unknown_setting

PARTS = ("distance", "loss", "rematching", "rejection")
_OF_DATA = ("data", "condition", "augmentation")
GROUPS = (*_OF_DATA, "model", "codes", "tuning", "estimator", "matcher", *PARTS, "optimizer", "trainer", "logger")
BUDGETS = ("max_epochs", "max_time", "max_steps")
_SECTIONS = (*GROUPS, "callbacks", "evaluation", "intervals")
_SETTINGS = (*_SECTIONS, "seed", "validations", "init", "trust", "log_examples", "refuse_copies")


def register_resolvers() -> None:
    OmegaConf.register_new_resolver("cpu_or_gpu", _cpu_or_gpu, replace=True)
    OmegaConf.register_new_resolver("if_set", lambda value, yes, no: no if value is None else yes, replace=True)


def typed_settings(overrides: Iterable[str]) -> dict[str, str]:
    return dict(override.lstrip("+").partition("=")[::2] for override in overrides)


def parsed_settings(overrides: list[str]) -> dict[str, Any]:
    parsed = OverridesParser.create().parse_overrides(overrides)
    return {found.key_or_group: found.value() for found in parsed if not found.is_sweep_override()}


def budget_overrides(typed: Mapping[str, str]) -> list[str]:
    """A budget on the command line is the budget: a limit of another kind must not cut it short."""
    others = [name for name in BUDGETS if f"trainer.{name}" not in typed]
    is_given = any(typed.get(f"trainer.{name}", "null") != "null" for name in BUDGETS)
    return [f"++trainer.{name}=null" for name in others if is_given]


def plain_config(config: DictConfig, overrides: list[str]) -> dict[str, Any]:
    register_resolvers()
    plain: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    # Hydra accepts any `+name=value`, and nothing would read it.
    for name in plain.keys() - set(_SETTINGS):
        raise UserError(unknown_setting(name, _SETTINGS))
    check_config(plain)
    return plain | {"overrides": overrides}


def check_config(config: dict[str, Any]) -> None:
    """The settings that no signature receives. A family's config has no trainer, nor what goes with one."""
    for name in _SETTINGS:
        is_needed = "trainer" in config and name != "intervals"
        if (name in _SECTIONS) != isinstance(config.get(name), dict) and (name in config or is_needed):
            raise UserError(f"the setting {name} is missing or has the wrong form")
    for name, least in ("seed", 0), ("validations", 1):
        if type(value := config.get(name, least)) is not int or not least <= value < 2**32:
            raise UserError(f"{name}={value}: it must be a whole number from {least} to 2^32 - 1")
    for name in "log_examples", "refuse_copies":
        if config.get(name) not in (None, True, False):
            raise UserError(f"{name}={config[name]}: it must be true or false")
    for section, known in ("matcher", ["backend"]), ("intervals", ["level", "dependent"]):
        for name in config.get(section, {}).keys() - set(known):
            raise UserError(unknown_setting(f"{section}.{name}", known))
    options = {"logger": "wandb", "rematching": "adaptive", "rejection": "near", "condition": "label"}
    for group, option in (options | {"augmentation": "crops", "tuning": "features"}).items():
        if config.get(group) and "_target_" not in config[group]:
            raise UserError(f"this {group} has no settings: choose one that has, such as {group}={option}")
    if "trainer" in config:
        _check_trainer(config["trainer"])


def explain(error: Exception) -> str:
    """Hydra's own advice for a mistyped key is to add it with a +, which would hide the mistake."""
    cause, lines = error.__cause__, str(error).strip().splitlines()
    if isinstance(error, MissingConfigException) and error.options:
        group, _, name = str(error.missing_cfg_file).rpartition("/")
        return f"there is no {group}={name}. Choose from: {', '.join(sorted(set(error.options) - {'init'}))}."
    if isinstance(error, OverrideParseException):
        return (
            f"cannot read the override {error.override}. Write name=value, and put a value with spaces, commas, "
            "accents, brackets or = in two pairs of quotes: \"data.root='my data (1)'\", \"a.list=['é','b c']\"."
        )
    if isinstance(error, MissingMandatoryValue):
        return f"{str(error.full_key).replace('estimator.fixed', 'model.fixed')}=… is required"
    if lines[0].startswith("Could not override") and isinstance(cause, OmegaConfBaseException):
        known = list(map(str, cause.parent_node)) if isinstance(cause.parent_node, DictConfig) else []
        message = unknown_setting(str(cause.full_key), [*known, "experiment", "resume"])
        is_trainer = str(cause.full_key).startswith("trainer.") and "Did you mean" not in message
        return message + " Other arguments of Lightning's Trainer take a + in front." * is_trainer
    return lines[0] + (f" ({str(cause).splitlines()[0]})" if cause else "")


def check_additions(overrides: list[str], config: Mapping[str, Any]) -> None:
    """A `+name` that is nearly one of our own settings. Any other is checked later, against a signature."""
    for name in typed_settings(override for override in overrides if re.match(r"\+\w+\.\w+=", override)):
        section, _, key = name.partition(".")
        settings = config.get(section) if section in _SECTIONS else None
        is_new = settings and key not in settings and str(settings.get("_target_")).startswith("imle.")
        if is_new and get_close_matches(key, list(settings or ()), cutoff=0.85):
            raise UserError(unknown_setting(name, settings or ()))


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
    if not isinstance(settings.get("compile", False), bool):
        raise UserError(f"trainer.compile={settings['compile']}: it must be true or false")
    if (strategy := settings.get("strategy", "auto")) != "auto" and not str(strategy).startswith("ddp"):
        raise UserError(f"trainer.strategy={strategy}: choose auto, ddp or ddp_spawn")


def _cpu_or_gpu(on_cpu: Any, on_gpu: Any, *, _root_: DictConfig) -> Any:
    from imle.hardware import choose_device

    return on_cpu if choose_device(_root_.trainer.accelerator).type == "cpu" else on_gpu
