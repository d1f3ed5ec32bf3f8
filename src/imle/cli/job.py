"""One job: read the data, then fit a network through Lightning or a family directly."""

from pathlib import Path
from typing import Any

from imle.data.splits import Splits
from imle.errors import UserError
from imle.runs.build import build, resolve
from imle.runs.fitted import is_family


def run_job(config: dict[str, Any], path: Path, sweep: str | None) -> float:
    splits = build(config["data"], "data")
    if not isinstance(splits, Splits):
        raise UserError(f"data._target_ must return imle.data.Splits, not {type(splits).__name__}")
    # Each kind of job imports seconds' worth of libraries that the other does not need.
    if is_family(resolve(config["model"].get("_target_"), "model._target_")):
        from imle.cli.family_job import run_family_job

        return run_family_job(config, splits, path, sweep)
    from imle.cli.network_job import run_network_job

    return run_network_job(config, splits, path, sweep)
