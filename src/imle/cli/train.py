"""`train.py` and `imle-train`: from a command line to a job, through Hydra."""

import os
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from hydra.experimental.callback import Callback
from hydra.types import RunMode
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from imle.cli.arguments import for_hydra
from imle.cli.commands import reporting_errors, tune_process
from imle.cli.composer import composing
from imle.cli.config import explain, plain_config
from imle.cli.resume import resume
from imle.errors import UserError
from imle.runs.folder import RunFolder

_at_exit = ExitStack()


def main(conf: Path | None = None) -> None:
    os.environ["HYDRA_FULL_ERROR"] = "1"  # so that errors arrive here, rather than as Hydra's tracebacks
    tune_process()
    with reporting_errors(), _at_exit:
        arguments, sys.argv[1:] = sys.argv[1:], for_hydra(sys.argv[1:])
        try:
            if any(argument.startswith("resume=") for argument in arguments):
                return resume(arguments)
            with composing():
                hydra.main(str((conf or _own_conf()).resolve()), "config", version_base="1.3")(train)()
        except (HydraException, OmegaConfBaseException) as error:
            raise UserError(explain(error)) from error


def compose(*overrides: str) -> dict[str, Any]:
    """The config that a job with these arguments would get."""
    quoted = for_hydra(list(overrides))
    with composing(), hydra.initialize_config_dir(str(_own_conf()), version_base="1.3"):
        return plain_config(hydra.compose("config", quoted), quoted)


def _own_conf() -> Path:
    """A wheel carries the configs inside the package; an editable install reads the checkout's."""
    package = Path(__file__).resolve().parents[1]
    return next(path for path in (package / "conf", package.parents[1] / "conf") if path.is_dir())


def train(config: DictConfig) -> float:
    """One job. Returns the held-out match distance, or a family's loss, for a sweeper to minimise."""
    context = HydraConfig.get()
    folder, overrides = Path(context.runtime.output_dir), list(context.overrides.task)
    sweep = Path(context.sweep.dir).resolve().name if context.mode == RunMode.MULTIRUN else None
    try:
        plain = plain_config(config, overrides)
        plain["choices"] = {group: context.runtime.choices[group] for group in ("data", "model", "estimator")}
        from imle.cli.job import Job

        return Job(plain, RunFolder(folder), sweep).run()
    except (UserError, OSError, OmegaConfBaseException) as error:
        if sweep:  # the other jobs go on, and Hydra raises the first failure at the end
            print(f"Job {folder.name} failed: {error}", file=sys.stderr)
            raise
        sys.exit(f"Error: {explain(error) if isinstance(error, OmegaConfBaseException) else error}")
    finally:
        if not sweep:
            with suppress(OSError):
                folder.rmdir()  # Hydra made it, and it goes only if nothing was written


class SweepTable(Callback):
    """Ends a multirun with one table, even if a job failed and Hydra skips its own last hook."""

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        _at_exit.callback(self._show, Path(config.hydra.sweep.dir))

    def _show(self, sweep: Path) -> None:
        from imle.report.sweeps import compare_jobs

        if sweep.is_dir() and any(path.is_dir() for path in sweep.iterdir()):
            print(f"\n{compare_jobs(sweep)}\n\nAll scores: {sweep / 'summary.csv'}", flush=True)
