"""`resume=RUN`: going on with a run under its stored config."""

import sys
from typing import Any

from imle.cli.arguments import for_hydra
from imle.cli.config import BUDGETS, budget_overrides, check_config, parsed_settings, typed_settings
from imle.cli.stored import check_targets
from imle.errors import UserError
from imle.runs.folder import RunFolder

_CHANGEABLE = (
    *(f"trainer.{name}" for name in (*BUDGETS, "accelerator", "devices", "num_nodes", "strategy", "compile")),
    *(f"data.{name}" for name in ("root", "path", "separator", "decimal", "header", "quotes", "sheet")),
    "logger.mode",
    "estimator.n_jobs",
)


def resume(arguments: list[str]) -> None:
    typed = typed_settings(arguments)
    folder, trusted = RunFolder(typed.pop("resume")), typed.pop("trust", "")
    checks_data = typed.pop("check_data", "true").lower() != "false"
    for name in typed.keys() - set(_CHANGEABLE):
        raise UserError(
            f"a resumed run keeps its config, so {name} cannot be given: init=RUN starts a new one from its weights. "
            f"These can: {', '.join(_CHANGEABLE)}"
        )
    config: dict[str, Any] = folder.read_config() | {"data": folder.data_settings(), "trust": trusted or None}
    if not (config["data"] and ("trainer" in config or folder.simulations.exists())) or folder.summary_file.exists():
        origin = "fitted in one go" if config["data"] else "saved from Python"
        raise UserError(f"{folder.path} was {origin}, so there is nothing to resume")
    check_config(config)
    changes = for_hydra([f"{'+' * (name == 'trainer.max_steps')}{name}={value}" for name, value in typed.items()])
    settings = parsed_settings([*changes, *budget_overrides(typed)])
    for name, value in settings.items():
        section, _, key = name.partition(".")
        if section not in config:
            raise UserError(f"this run has no {section}")
        config[section][key] = value
    check_config(config)
    check_targets(config, trusted.split(","))
    config["overrides"] = [
        old for old in config.get("overrides", []) if not typed_settings([old]).keys() & settings
    ] + changes
    print(f"Resuming {folder.path}", file=sys.stderr)
    from imle.cli.job import Job

    Job(config, folder, is_resuming=True, checks_data=checks_data).run()
