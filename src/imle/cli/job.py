"""One job: read the data, then fit a network through Lightning or a family directly."""

import gc
from pathlib import Path
from typing import Any

from imle.data.splits import Splits
from imle.errors import UserError
from imle.memory import is_out_of_memory
from imle.runs.build import build, resolve
from imle.runs.fitted import is_family


def run_job(config: dict[str, Any], path: Path, sweep: str | None, is_resuming: bool = False) -> float:
    try:
        # Each kind of job imports seconds' worth of libraries that the other does not need.
        if not is_family(resolve(config["model"].get("_target_"), "model._target_")):
            splits = _read_data(config)
            from imle.cli.network_job import run_network_job

            gc.set_threshold(700)  # Python's own again, now that all is loaded: a long run must not pile up garbage
            return run_network_job(config, splits, path, sweep, is_resuming)
        if is_resuming:
            raise UserError("this run fitted a family in one go, so there is nothing to resume")
        from imle.cli.family_job import run_family_job

        return run_family_job(config, _read_data(config), path, sweep)
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        raise UserError(
            "the memory ran out: lower estimator.batch_size, estimator.matched, model.width or evaluation.samples"
        ) from error


def _read_data(config: dict[str, Any]) -> Splits:
    splits = build(config["data"], "data")
    if not isinstance(splits, Splits):
        raise UserError(f"data._target_ must return imle.data.Splits, not {type(splits).__name__}")
    return build(config["condition"], "condition", splits) if config["condition"] else splits
