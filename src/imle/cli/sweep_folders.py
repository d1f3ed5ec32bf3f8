"""Where a sweep and its jobs go."""

import hashlib
import re
from collections.abc import Iterable
from pathlib import Path

from omegaconf import DictConfig

from imle.errors import UserError


def place_sweep(config: DictConfig, task: list[str]) -> None:
    """One command has one folder, so that repeating it goes on there."""
    if config.hydra.sweep.dir == "auto":
        config.hydra.sweep.dir = f"runs/sweep_{_digest(' '.join(sorted(task)))}"
    for name, start in ("summary.csv", b"job,status"), ("multirun.yaml", b"hydra:"):
        if (path := Path(config.hydra.sweep.dir, name)).exists() and not path.read_bytes().startswith(start):
            raise UserError(f"a sweep would write over {path}: choose another hydra.sweep.dir")


def job_folder(settings: Iterable[str]) -> str:
    name = ",".join(settings).replace("'", "") or "job"
    plain = re.sub(r"[^\w=,.+\[\]-]", "_", name)[:150]
    return plain if plain == name else f"{plain}_{_digest(name)}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8]
