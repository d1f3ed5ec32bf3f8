"""`train.py` and `imle-train`: from a command line to a plain config, through Hydra."""

import os
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.experimental.callback import Callback
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from imle.cli.commands import reporting_errors, use_huge_pages
from imle.errors import UserError

_GROUPS = ("data", "model", "estimator", "matcher", "distance", "optimizer", "trainer", "logger")
_SETTINGS = (*_GROUPS, "evaluation", "intervals", "seed", "validations")
_BUDGETS = ("max_epochs", "max_time", "max_steps")
_at_exit = ExitStack()


def main(conf: Path | None = None) -> None:
    package = Path(__file__).resolve().parents[1]
    # A wheel carries the configs inside the package; an editable install reads the checkout's.
    conf = conf or next(path for path in (package / "conf", package.parents[1] / "conf") if path.is_dir())
    os.environ["HYDRA_FULL_ERROR"] = "1"  # so that errors arrive here, rather than as Hydra's tracebacks
    use_huge_pages()
    with reporting_errors(), _at_exit:
        try:
            hydra.main(str(conf.resolve()), "config", version_base="1.3")(train)()
        except (HydraException, OmegaConfBaseException) as error:
            raise UserError(_explain(error)) from error


def train(config: DictConfig) -> float:
    """One job. Returns the held-out match distance, or a family's loss, for a sweeper to minimise."""
    context = HydraConfig.get()
    folder = Path(context.runtime.output_dir)
    sweep = Path(context.sweep.dir).resolve().name if context.mode == RunMode.MULTIRUN else None
    try:
        plain = plain_config(config, list(context.overrides.task))
        plain["choices"] = {group: context.runtime.choices[group] for group in ("data", "model", "estimator")}
        from imle.cli.job import run_job

        return run_job(plain, folder, sweep)
    except (UserError, OSError, OmegaConfBaseException) as error:
        if sweep:  # the other jobs go on, and Hydra raises the first failure at the end
            print(f"Job {folder.name} failed: {error}", file=sys.stderr)
            raise
        with suppress(OSError):
            folder.rmdir()  # Hydra made it, and it goes only if nothing was written
        sys.exit(f"Error: {_explain(error) if isinstance(error, OmegaConfBaseException) else error}")


def plain_config(config: DictConfig, overrides: list[str]) -> dict[str, Any]:
    from imle.runs.build import unknown_setting

    OmegaConf.register_new_resolver("cpu_or_gpu", _cpu_or_gpu, replace=True)
    plain: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    # Hydra accepts any `+name=value`, and nothing would read it.
    for name in plain.keys() - set(_SETTINGS):
        raise UserError(unknown_setting(name, _SETTINGS))
    for name in _SETTINGS:
        if name not in plain or (name in (*_GROUPS, "evaluation", "intervals")) != isinstance(plain[name], dict):
            raise UserError(f"the setting {name} is missing or has the wrong form")
    for name, least in ("seed", 0), ("validations", 1):
        if type(plain[name]) is not int or not least <= plain[name] < 2**32:
            raise UserError(f"{name}={plain[name]}: it must be a whole number from {least} to 2^32 - 1")
    for section, known in ("matcher", ["backend"]), ("intervals", ["level", "dependent"]):
        for name in plain[section].keys() - set(known):
            raise UserError(unknown_setting(f"{section}.{name}", known))
    if plain["logger"] and "_target_" not in plain["logger"]:
        raise UserError("the CSV logger has no settings: add logger=wandb")

    # A budget on the command line is the budget: a preset's limit of another kind must not cut it short.
    trainer, typed = plain["trainer"], {override.lstrip("+").partition("=")[0] for override in overrides}
    given = [name for name in _BUDGETS if f"trainer.{name}" in typed and trainer.get(name) is not None]
    for name in "max_epochs", "max_time":
        if given and name not in given:
            trainer[name] = None
    return plain | {"overrides": overrides}


class SweepTable(Callback):
    """Ends a multirun with one table, even if a job failed and Hydra skips its own last hook."""

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        _at_exit.callback(self._show, Path(config.hydra.sweep.dir))

    def _show(self, sweep: Path) -> None:
        from imle.report.tables import compare_jobs

        if sweep.is_dir() and any(path.is_dir() for path in sweep.iterdir()):
            print(f"\n{compare_jobs(sweep)}\n\nAll scores: {sweep / 'summary.csv'}", flush=True)


def _cpu_or_gpu(on_cpu: Any, on_gpu: Any, *, _root_: DictConfig) -> Any:
    from imle.hardware import choose_device

    return on_cpu if choose_device(_root_.trainer.accelerator).type == "cpu" else on_gpu


def _explain(error: Exception) -> str:
    """Hydra's own advice for a mistyped key is to add it with a +, which would hide the mistake."""
    from imle.runs.build import unknown_setting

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
        message = unknown_setting(str(cause.full_key), [*known, "experiment"])
        is_trainer = str(cause.full_key).startswith("trainer.") and "Did you mean" not in message
        return message + " Other arguments of Lightning's Trainer take a + in front." * is_trainer
    return lines[0] + (f" ({str(cause).splitlines()[0]})" if cause else "")
