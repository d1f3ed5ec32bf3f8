"""Where things are kept between runs, and how a file is written without ever being half there."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from platformdirs import user_cache_path


def cache_folder() -> Path:
    return user_cache_path("imle")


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
