"""Finding a named data set's files, and naming those that cannot be read."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from imle.errors import UserError
from imle.files import cache_folder


def data_root(root: str | Path | None) -> Path:
    return Path(root or os.environ.get("IMLE_DATA") or cache_folder() / "data").expanduser()


def first_existing(*paths: Path) -> Path | None:
    return next((path for path in paths if path.exists()), None)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Names the file in whatever a decoder raises: damaged bytes fail in too many ways to list."""
    try:
        yield
    except PermissionError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from error
    except Exception as error:
        reason = str(error) or type(error).__name__
        raise UserError(f"{path} is truncated or corrupt ({reason}). Delete it or replace it.") from error
