"""Finding a named data set's files, and downloading the ones that are missing."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from imle.errors import UserError
from imle.files import cache_folder

_TIMEOUT = 20  # seconds without an answer


def data_root(root: str | Path | None) -> Path:
    return Path(root or os.environ.get("IMLE_DATA") or cache_folder() / "data").expanduser()


def first_existing(*paths: Path) -> Path | None:
    return next((path for path in paths if path.exists()), None)


def download(mirrors: Sequence[str], md5: str, target: Path, by_hand: str) -> Path:
    """Fetches `target.name` from the first mirror that serves it. It appears only whole and checked."""
    import pooch

    pooch.get_logger().setLevel("WARNING")
    failures = []
    for mirror in mirrors:
        downloader = pooch.HTTPDownloader(progressbar=True, timeout=_TIMEOUT)
        try:
            pooch.retrieve(mirror + target.name, f"md5:{md5}", target.name, target.parent, downloader=downloader)
        except ValueError:
            failures.append(f"{mirror} sent a file with the wrong checksum")
        except OSError as error:  # requests' errors are OSErrors without an errno
            if error.errno:
                failures = [f"cannot write to {target.parent}: {error.strerror}"]
                break
            failures.append(f"{mirror} failed with {type(error).__name__}")
        else:
            return target
    raise UserError(
        f"{target.name} is missing and could not be downloaded ({'; '.join(failures)}).\n"
        f"{by_hand}, or set data.root or IMLE_DATA to the folder that holds your copy."
    )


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
