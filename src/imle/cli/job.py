"""One job: read the data, then fit a network through Lightning or a family directly."""

import gc
import os
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

from imle.cli.config import typed_settings
from imle.data.splits import Splits
from imle.errors import UserError
from imle.memory import is_out_of_memory
from imle.runs.build import checked_settings, resolve
from imle.runs.fitted import is_family
from imle.runs.folder import RunFolder
from imle.runs.run_data import check_same, read_data, with_condition


def objective(scores: dict[str, float]) -> float:
    """What a sweeper minimises: a score that blur cannot win, or a family's loss. Earlier runs have only the last."""
    return next(
        scores[name] for name in ("val/detector", "val/discrepancy", "loss", "val/match_distance") if name in scores
    )


@dataclass
class Job:
    config: dict[str, Any]
    folder: RunFolder
    sweep: str | None = None
    is_resuming: bool = False
    checks_data: bool = True
    fingerprint: str = ""

    def run(self) -> float:
        """Returns its `objective`."""
        settings = dict(self.config["model"])
        kind = resolve(settings.pop("_target_", None), "model._target_")
        arguments = {name: settings[name] for name in settings.keys() - {"function", "fixed"}}
        checked_settings(kind, arguments, "model")  # before the slow imports
        goes_on = self.sweep or int(os.environ.get("SLURM_RESTART_COUNT", 0))
        if goes_on and not self.is_resuming and self.folder.config_file.exists():
            self._take_up()
        try:
            splits = self._read_data()
            if goes_on and self.is_resuming and self.folder.report.exists():
                print(f"{self.folder.path} is done already.", flush=True)
                return objective(self.folder.read_scores())
            # Each kind of job imports seconds' worth of libraries that the other does not need.
            if is_family(kind):
                from imle.cli.family_job import run_family_job

                return run_family_job(self, splits)
            from imle.cli.network_job import run_network_job

            gc.set_threshold(700)  # Python's own again, now that all is loaded: a long run must not pile up garbage
            return run_network_job(self, splits)
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
            raise UserError(
                "the memory ran out: lower estimator.batch_size, estimator.matched, model.width or evaluation.samples"
            ) from error

    @property
    def origin(self) -> RunFolder | None:
        """The run whose model this one starts from: itself once it has a checkpoint, or that of `init`."""
        if self.is_resuming and self.folder.checkpoint("last").exists():
            return self.folder
        return RunFolder(self.config["init"]) if self.config.get("init") else None

    def dashboard(self, splits: Splits) -> AbstractContextManager[Any]:
        """The logger is built and checked now, and writes once this is entered."""
        if not self.config["logger"]:
            return nullcontext()
        from imle.training.loggers import build_logger, opened

        return opened(
            build_logger(self.config, self.folder.path), self.config, self.folder.path, self.sweep, splits.is_public
        )

    def _take_up(self) -> None:
        """A sweep that is repeated goes on with its jobs, and a job that SLURM has requeued with its run."""
        stored = self.folder.read_config()
        if "id" in stored.get("logger", {}):
            self.config["logger"]["id"] = stored["logger"]["id"]
        typed = typed_settings(self.config["overrides"])
        for section, settings in self.config.items():  # an earlier run lacks settings that were added since
            if isinstance(settings, dict) and isinstance(known := stored.get(section), dict):
                known |= {
                    key: value
                    for key, value in settings.items()
                    if key not in known and f"{section}.{key}" not in typed
                }
        if changed := [name for name in self.config if name != "overrides" and self.config[name] != stored.get(name)]:
            place = f"hydra.{'sweep' if self.sweep else 'run'}.dir"
            raise UserError(
                f"{self.folder.path} holds a run with other settings of {changed[0]}: choose another {place}"
            )
        self.is_resuming = True

    def _read_data(self) -> Splits:
        stored = self.origin.read_checkpoint("last") if self.origin else None
        splits = read_data(self.config["data"], stored)
        self.fingerprint = splits.fingerprint()
        if stored and self.origin is self.folder and self.checks_data:
            check_same(splits, self.fingerprint, stored)
        if splits.table and os.environ.get("LOCAL_RANK", os.environ.get("SLURM_PROCID", "0")) == "0":
            print(splits.schema, flush=True)
        return with_condition(splits, self.config["condition"])
