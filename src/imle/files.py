"""Where things are kept between runs, and how a file is written without ever being half there."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from platformdirs import user_cache_path

from imle.errors import UserError


def cache_folder() -> Path:
    return user_cache_path("imle")


def require_disk(place: Path, size: float, advice: str) -> None:
    existing = next(folder for folder in (place.absolute(), *place.absolute().parents) if folder.exists())
    if size > (free := shutil.disk_usage(existing).free):
        raise UserError(f"{place} would take about {size / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB are free: {advice}")


@contextmanager
def replacing(path: Path, durable: bool = False) -> Iterator[Path]:
    """Yields a path to write to, which takes the place of `path` only if the block succeeds.

    A `durable` file is on the disk before it does, so that a power cut cannot leave an empty one.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    # Beside the target, since a rename is atomic only within one file system.
    partial = path.with_name(f".partial-{os.getpid()}-{path.name}")
    try:
        yield partial
        if durable:
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
