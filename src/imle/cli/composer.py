"""Composing each job's config so that it says what runs: Hydra's loader, with what its defaults list cannot do."""

import hashlib
import inspect
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import hydra._internal.hydra
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra.core.config_store import ConfigStore
from hydra.core.object_type import ObjectType
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, open_dict

from imle.cli.config import GROUPS, PARTS, budget_overrides, check_additions, register_resolvers, typed_settings
from imle.cli.implied import implied_choices, implied_settings, kind_of_model, look_at_data
from imle.cli.stored import inherited_sections
from imle.errors import UserError
from imle.runs.build import resolve

_CHOSEN = (*GROUPS, "kind", "experiment")
_REPLACEABLE = ("data", "model", "estimator")
_OF_NETWORKS = ("codes", "matcher", *PARTS, "optimizer", "trainer", "callbacks", "evaluation", "validations")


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
                _place_sweep(config, task)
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
            config.hydra.sweep.subdir = _folder_name(f"{name}={value}" for name, value in varied if name not in fixed)
        return config

    def _compose_job(self, name: str, of_hydra: list[str], task: list[str]) -> DictConfig:
        def compose(*overrides: str) -> DictConfig:
            return ConfigLoaderImpl.load_configuration(self, name, [*of_hydra, *overrides], RunMode.RUN)

        task = [re.sub(rf"^({'|'.join(_REPLACEABLE)})=(?=\w+(\.\w+)+$)", r"\1._target_=", line) for line in task]
        typed = typed_settings(task)
        own = tuple(f"{section}." for section in _REPLACEABLE if f"{section}._target_" in typed)
        choices = {key: value for key, value in typed.items() if key in _CHOSEN}
        # Whether a preset happens to have a setting must not decide whether it needs a +.
        values = [
            re.sub(r"^\+*", "++", line) if line.startswith(("+", *own)) else line
            for line in task
            if line.partition("=")[0].lstrip("+") not in choices
        ]
        early = [
            line
            for line in values
            if re.match(r"\+*(data\.|\w+\._target_=)", line) and line.lstrip("+").startswith(_REPLACEABLE)
        ]
        inherited, names = inherited_sections(task)
        for section, settings in inherited.items():
            if section in GROUPS and section != "trainer":
                ConfigStore.instance().store("init", settings, section)
                choices[section] = "init"

        while True:
            draft = compose(*(f"{group}={option}" for group, option in choices.items()), *early)
            replaced = self._settle_own(draft, typed)
            if not (implied := implied_choices(draft, choices, replaced, self._options)):
                break
            choices |= implied
        ConfigStore.instance().store("job", OmegaConf.merge(_recipe(draft, replaced), inherited), "layer", "_global_")
        check_additions(task, _unresolved(draft))
        implied_values = (f"{key}={value}" for key, value in implied_settings(draft, choices, typed).items())
        chosen = (f"{group}={option}" for group, option in choices.items())
        config = compose(*chosen, "layer=job", *implied_values, *values, *budget_overrides(typed))
        self._settle_own(config, typed)
        _tidy(config, bool(kind_of_model(draft)))
        for section in _REPLACEABLE:  # for the report's title
            option = config.hydra.runtime.choices[section]
            option = config[section]._target_ if section in replaced else names[section] if option == "init" else option
            config.hydra.runtime.choices[section] = option.rpartition("/")[2]
        return config

    def _options(self, group: str) -> list[str]:
        return self.get_group_options(group, ObjectType.CONFIG)

    def _settle_own(self, config: DictConfig, typed: dict[str, str]) -> set[str]:
        """A class that takes the place of a preset's keeps, of that one's settings, only those that it requires."""
        replaced = set()
        for section in _REPLACEABLE:
            found = self.repository.load_config(f"{section}/{config.hydra.runtime.choices[section]}")
            preset = _unresolved(found.config) if found else {}
            preset = preset.get("data", preset)  # those files choose other groups too
            settings = _unresolved(config.get(section) or {})
            target, is_typed = settings.get("_target_"), f"{section}._target_" in typed
            if target in (None, preset.get("_target_")) or (str(target).startswith("imle.") and not is_typed):
                continue
            replaced.add(section)
            with suppress(UserError):  # the job reports it
                parameters = inspect.signature(resolve(target, "")).parameters
                kept = {
                    key
                    for key, found in parameters.items()
                    if found.default is found.empty or key in (*PARTS, "matcher")
                }
                for key in settings.keys() - kept - {"_target_"}:
                    is_given = any(f"{name}.".startswith(f"{section}.{key}.") for name in typed)
                    if not is_given and (is_typed or (key in preset and preset[key] == settings[key])):
                        with open_dict(config):
                            del config[section][key]
        return replaced


@contextmanager
def composing() -> Iterator[None]:
    """Makes Hydra use our loader, for which it has no setting."""
    register_resolvers()
    look_at_data.cache_clear()
    hydra._internal.hydra.ConfigLoaderImpl = Composer  # type: ignore[misc]
    try:
        yield
    finally:
        hydra._internal.hydra.ConfigLoaderImpl = ConfigLoaderImpl  # type: ignore[misc]


def _recipe(draft: DictConfig, replaced: set[str]) -> Any:
    """What suits the estimator: by the kind of data, the model and the experiment, of which the later ones win."""
    config, name = _unresolved(draft), draft.hydra.runtime.choices["estimator"]
    recipes = config.get("kind"), config["model"].get("recipe"), config.get("recipe")
    return OmegaConf.merge({}, *((recipe or {}).get(name, {}) for recipe in recipes if "estimator" not in replaced))


def _tidy(config: DictConfig, is_family: bool) -> None:
    """Leaves only what the job uses, under the names that its classes take."""
    with open_dict(config):
        for name in ("kind", "recipe", *(_OF_NETWORKS if is_family else ["intervals"])):
            config.pop(name, None)
        config.model.pop("recipe", None)
        if fixed := config.model.pop("fixed", None) if is_family else None:
            config.estimator.fixed = fixed
        if is_family and (pairs := config.estimator.pop("pairs", None)) is not None:
            config.estimator.estimator = {True: "hat", False: "tilde"}.get(pairs, pairs)


def _place_sweep(config: DictConfig, task: list[str]) -> None:
    """One command has one folder, so that repeating it goes on there."""
    if config.hydra.sweep.dir == "auto":
        config.hydra.sweep.dir = f"runs/sweep_{_digest(' '.join(sorted(task)))}"
    for name, start in ("summary.csv", b"job,status"), ("multirun.yaml", b"hydra:"):
        if (path := Path(config.hydra.sweep.dir, name)).exists() and not path.read_bytes().startswith(start):
            raise UserError(f"a sweep would write over {path}: choose another hydra.sweep.dir")


def _folder_name(settings: Iterable[str]) -> str:
    name = ",".join(settings).replace("'", "") or "job"
    plain = re.sub(r"[^\w=,.+\[\]-]", "_", name)[:150]
    return plain if plain == name else f"{plain}_{_digest(name)}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8]


def _unresolved(config: Any) -> Any:
    return OmegaConf.to_container(config) if OmegaConf.is_config(config) else config
