"""Fetching a file that several mirrors have, from where an earlier attempt broke off."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from imle.errors import UserError

_TIMEOUT = 20  # seconds without an answer


def download(mirrors: Sequence[str], md5: str, target: Path, by_hand: str) -> Path:
    """Fetches `target.name` from the first mirror that serves it. It appears only whole and checked."""
    from filelock import FileLock

    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(target.with_name(".imle-lock")):  # the jobs of a sweep download once between them
            failures = _try_each(mirrors, md5, target)
    except OSError as error:
        failures = [f"cannot write to {target.parent}: {error.strerror}"]
    if target.exists():
        return target
    kept = " What did arrive is kept for the next try." * _partial(target).exists()
    raise UserError(
        f"{target.name} is missing and could not be downloaded ({'; '.join(failures)}).{kept}\n"
        f"{by_hand}, or set data.root or IMLE_DATA to the folder that holds your copy."
    )


def _try_each(mirrors: Sequence[str], md5: str, target: Path) -> list[str]:
    import requests

    partial, waiting, failures = _partial(target), list(mirrors), []
    while waiting and not target.exists():
        mirror, is_continued = waiting.pop(0), partial.exists()
        try:
            _fetch_rest(mirror + target.name, partial)
        except requests.RequestException as error:
            failures.append(f"{mirror} failed with {type(error).__name__}")
            continue
        with partial.open("rb") as file:
            is_right = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest() == md5
        if is_right:
            partial.replace(target)
        elif is_continued:  # the fault may lie in the part that was there
            waiting.insert(0, mirror)
        else:
            failures.append(f"{mirror} sent a file with the wrong checksum")
        partial.unlink(missing_ok=True)
    return failures


def _fetch_rest(address: str, partial: Path) -> None:
    import requests
    from tqdm import tqdm

    held = partial.stat().st_size if partial.exists() else 0
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={held}-"} if held else {})
    with requests.get(address, headers=headers, stream=True, timeout=_TIMEOUT) as answer:
        if held and answer.status_code == requests.codes.range_not_satisfiable:  # there is no more
            return
        answer.raise_for_status()
        held *= answer.status_code == requests.codes.partial_content
        total = held + int(answer.headers.get("Content-Length", 0))
        bar = tqdm(initial=held, total=total, unit="B", unit_scale=True, desc=address.rpartition("/")[2])
        with bar, partial.open("ab" if held else "wb") as file:
            for piece in answer.iter_content(2**16):
                bar.update(file.write(piece))


def _partial(target: Path) -> Path:
    return target.with_name(f"{target.name}.part")
