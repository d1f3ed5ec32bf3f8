"""Composing each job's config so that it says what runs: Hydra's loader, with what its defaults list cannot do."""

import re
from argparse import Action, ArgumentParser
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import hydra._internal.hydra
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, open_dict

from imle.cli.config import GROUPS, PARTS, budget_overrides, check_additions, register_resolvers, typed_settings
from imle.cli.implied import SELF_MADE, implied_by, look_at_data
from imle.cli.own_classes import REPLACEABLE, drop_inherited
from imle.cli.stored import inherited_sections
from imle.cli.sweep_folders import job_folder, place_sweep

_CHOSEN = (*GROUPS, "kind", "experiment")
_OF_NETWORKS = (
    *("augmentation", "codes", "tuning", "matcher", *PARTS, "optimizer", "trainer"),
    *("callbacks", "evaluation", "validations", "refuse_copies"),
)


class Composer(ConfigLoaderImpl):
    """A draft shows the data and the model, from which the other choices and the recipe follow."""

    def load_configuration(
        self,
        config_name: str | None,
        overrides: list[str],
        run_mode: RunMode,
        from_shell: bool = True,
        validate_sweep_overrides: bool = True,
    ) -> DictConfig:
        parsed = OverridesParser.create(config_loader=self).parse_overrides(overrides)
        if validate_sweep_overrides:
            self.validate_sweep_overrides_legal(parsed, run_mode, from_shell)
        of_hydra = [line for line, found in zip(overrides, parsed, strict=True) if found.is_hydra_override()]
        task = [line for line in overrides if line not in of_hydra]
        if config_name is None or run_mode == RunMode.MULTIRUN or any(found.is_sweep_override() for found in parsed):
            # Only its jobs are run. An experiment may choose a launcher or a sweeper.
            chosen = [line for line in task if re.fullmatch(r"\+?experiment=[\w/-]+", line)]
            config = super().load_configuration(config_name, of_hydra + chosen, run_mode, from_shell)
            if run_mode == RunMode.MULTIRUN:
                place_sweep(config, task)
        else:
            config = self._compose_job(config_name, of_hydra, task)
        config.hydra.overrides.task = task
        return config

    def load_sweep_config(self, master_config: DictConfig, sweep_overrides: list[str]) -> DictConfig:
        config = super().load_sweep_config(master_config, sweep_overrides)
        config.hydra.sweep.dir = master_config.hydra.sweep.dir
        if OmegaConf.to_container(config.hydra.sweep)["subdir"] == "auto":  # type: ignore[call-overload, index]
            parsed = OverridesParser.create().parse_overrides(_unresolved(master_config.hydra.overrides.task))
            fixed = {found.key_or_group for found in parsed if not found.is_sweep_override()}
            varied = typed_settings(sweep_overrides).items()
            config.hydra.sweep.subdir = job_folder(f"{name}={value}" for name, value in varied if name not in fixed)
        return config

    def _compose_job(self, name: str, of_hydra: list[str], task: list[str]) -> DictConfig:
        task = [re.sub(rf"^({'|'.join(REPLACEABLE)})=(?=\w+(\.\w+)+$)", r"\1._target_=", line) for line in task]
        typed, (inherited, names) = typed_settings(task), inherited_sections(task)
        choices = {key: value for key, value in typed.items() if key in _CHOSEN}
        for section in inherited.keys() - {"trainer"}:
            ConfigStore.instance().store("init", inherited[section], section)
            choices[section] = "init"
        lines = {key: line for line in task if (key := line.lstrip("+").partition("=")[0]) not in _CHOSEN}
        own_groups = [lines.pop(key) for key in list(lines) if self.repository.group_exists(key)]
        own = tuple(f"{section}." for section in REPLACEABLE if f"{section}._target_" in typed)
        # Whether a preset happens to have a setting must not decide whether a + is accepted.
        values = {
            key: "++" + line.lstrip("+") if line.startswith(("+", "callbacks.", *own)) else line
            for key, line in lines.items()
        }
        early = [
            line
            for key, line in values.items()
            if key.startswith("data.") or key in ("model._target_", "estimator._target_")
        ]

        def chosen() -> list[str]:
            return [*of_hydra, *own_groups, *(f"{group}={option}" for group, option in choices.items())]

        def compose(*overrides: str) -> tuple[DictConfig, set[str]]:
            config = ConfigLoaderImpl.load_configuration(self, name, [*chosen(), *overrides], RunMode.RUN)
            return config, drop_inherited(config, typed, self._preset)

        draft, replaced = compose(*early)
        implied = implied_by(draft, replaced, typed, self._preset)
        choices |= implied.choices
        if implied.choices and not implied.is_family:  # for their recipes
            draft, _ = compose(*early)
        check_additions(task, _unresolved(draft))
        recipe = {} if implied.is_family or "estimator" in replaced else _recipe(draft)
        ConfigStore.instance().store("job", OmegaConf.merge(recipe, inherited), "layer", "_global_")
        settings = (f"{key}={value}" for key, value in implied.settings.items() if key not in typed)
        config, _ = compose("layer=job", *settings, *values.values(), *budget_overrides(typed))
        for group in GROUPS:
            is_left_over = config.hydra.runtime.choices.get(group) == "none" and config.get(group)
            if is_left_over and self._is_turned_off(group, typed, name, chosen()):
                config[group] = {}
        _tidy(config, implied.is_family)
        for section in REPLACEABLE:  # for the report's title
            option = config.hydra.runtime.choices[section]
            option = config[section]._target_ if section in replaced else names[section] if option == "init" else option
            config.hydra.runtime.choices[section] = option.rpartition("/")[2]
        return config

    def _is_turned_off(self, group: str, typed: Mapping[str, str], name: str, chosen: list[str]) -> bool:
        """Whether `none` is the last word on a group, which undoes the settings of the presets before it."""
        if any(key.startswith(f"{group}.") for key in typed):
            return False
        if group in typed:
            return True
        for default in reversed(self.compute_defaults_list(name, chosen, RunMode.RUN).defaults):
            preset: Any = self.repository.load_config(str(default.config_path))
            if default.package == "" and group in preset.config:
                return False
            if any(entry.is_override() and entry.group == f"/{group}" for entry in preset.defaults_list):
                return True
        return False

    def _preset(self, path: str) -> dict[str, Any]:
        found = self.repository.load_config(path)
        return _unresolved(found.config) if found else {}


@contextmanager
def composing() -> Iterator[None]:
    """Makes Hydra use our loader, for which it has no setting."""
    register_resolvers()
    look_at_data.cache_clear()
    hydra._internal.hydra.ConfigLoaderImpl = Composer  # type: ignore[misc]
    ArgumentParser.add_argument = _add_argument  # type: ignore[assignment, method-assign]
    try:
        yield
    finally:
        hydra._internal.hydra.ConfigLoaderImpl = ConfigLoaderImpl  # type: ignore[misc]
        del ArgumentParser.add_argument  # which leaves the one that it inherits


def _add_argument(parser: ArgumentParser, *names: str, **settings: Any) -> Action:
    """Hydra 1.3 gives one option an object for its help, where argparse insists on text."""
    if "--shell-completion" in names:
        settings["help"] = "Install or uninstall shell completion, as with -sc install=bash"
    return super(ArgumentParser, parser).add_argument(*names, **settings)


def _recipe(draft: DictConfig) -> Any:
    """What suits the estimator: by the kind of data, the model and the experiment, of which the later ones win."""
    config, name = _unresolved(draft), str(draft.hydra.runtime.choices["estimator"]).rpartition("/")[2]
    of_kind = None if config["model"].get("_target_") in SELF_MADE else config.get("kind")
    recipes = of_kind, config["model"].get("recipe"), config.get("recipe")
    return OmegaConf.merge({}, *((recipe or {}).get(name, {}) for recipe in recipes))


def _tidy(config: DictConfig, is_family: bool) -> None:
    """Leaves only what the job uses, under the names that its classes take."""
    with open_dict(config):
        for name in ("kind", "recipe", *(_OF_NETWORKS if is_family else ["intervals"])):
            config.pop(name, None)
        config.model.pop("recipe", None)
        fixed = config.model.pop("fixed", None) if is_family else None
        if fixed and _unresolved(fixed) != {"trials": None}:
            config.estimator.fixed = fixed
        if is_family and (pairs := config.estimator.pop("pairs", None)) is not None:
            config.estimator.estimator = {True: "hat", False: "tilde"}.get(pairs, pairs)


def _unresolved(config: Any) -> Any:
    return OmegaConf.to_container(config) if OmegaConf.is_config(config) else config
