"""Decoding many images once, in parallel, into a file that is mapped rather than read."""

import hashlib
import json
import math
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from imle.data.listing import File
from imle.data.pictures import DEEP_ENDINGS, deep_extremes, own_pixel_limit, read_picture
from imle.data.pixel_range import Range
from imle.errors import UserError
from imle.files import cache_folder, replacing, require_disk

_DECODER = 1  # part of the key: raise it when `read_picture` changes
_AHEAD, _TASK = 512, 8  # images that may wait for the writer, and that a thread takes at once


def extremes(folder: Path, files: Sequence[File]) -> Range | None:
    """Over the images of more than 8 bits, if there are any. Each file is looked at once."""
    path, known = cache_folder() / "images" / f"{_digest(os.fsdecode(folder.resolve()))}.json", {}
    with suppress(OSError, ValueError):
        known = json.loads(path.read_bytes())
    keys = {f"{file.name} {file.stamp}": file for file in files if file.name.lower().endswith(DEEP_ENDINGS)}
    if fresh := [key for key in keys if key not in known]:
        with own_pixel_limit(), warnings.catch_warnings(action="ignore"):
            known |= dict(zip(fresh, _in_threads(deep_extremes, folder, [keys[key] for key in fresh]), strict=True))
        with replacing(path) as partial:
            partial.write_text(json.dumps({key: known[key] for key in keys}))
    found = [value for key in keys for value in known[key] or ()]
    return (min(found), max(found)) if found else None


def decoded(
    folder: Path, files: Sequence[File], shape: tuple[int, ...], ends: Range | None
) -> tuple[Tensor, dict[str, str]]:
    """The files that can be read, as bytes (n, *shape), and what is wrong with each of the others, by name.

    Only files that are new or changed since the last call are decoded.
    """
    from filelock import FileLock

    home = cache_folder() / "images" / _digest([os.fsdecode(folder.resolve()), shape, _DECODER])
    home.mkdir(parents=True, exist_ok=True)
    keys = [f"{file.name} {file.stamp} {ends or ''}".strip() for file in files]

    def decode(path: str) -> np.ndarray | str:
        try:
            return read_picture(path, shape, ends)
        except UserError as error:
            return str(error)

    with FileLock(home / "lock"):  # the jobs of a sweep, and the ranks of a job, decode once between them
        known, old = _read_cache(home, shape)
        with own_pixel_limit(), warnings.catch_warnings(action="ignore"):  # of odd metadata
            fresh = [file for file, key in zip(files, keys, strict=True) if key not in known]
            # Broken files are tried again each time, and rewrite nothing if they still are broken.
            if old is not None and list(known) == [key for key in keys if key in known] and len(fresh) <= _AHEAD:
                results = list(_in_threads(decode, folder, fresh))
                if all(isinstance(result, str) for result in results):
                    return _as_tensor(old), {file.name: str(said) for file, said in zip(fresh, results, strict=True)}
                pictures = iter(results)
            else:
                pictures = _in_threads(decode, folder, fresh)
            require_disk(home, len(files) * math.prod(shape), "lower data.size, or set XDG_CACHE_HOME")
            kept, broken, name = [], {}, _digest(keys)
            with replacing(home / f"{name}.bytes") as partial, partial.open("wb") as output:
                for file, key in zip(files, keys, strict=True):
                    picture = old[known[key]] if old is not None and key in known else next(pictures)
                    if isinstance(picture, str):
                        broken[file.name] = picture
                    else:
                        output.write(np.ascontiguousarray(picture).data)
                        kept.append(key)
        with replacing(home / "index.json") as partial:
            partial.write_text(json.dumps({"name": name, "keys": kept}))
        for stale in [*home.glob("*.bytes"), *home.glob(".partial-*")]:
            if stale.stem != name:
                with suppress(OSError):  # Windows keeps a file that a run has open
                    stale.unlink()
        values = _read_cache(home, shape)[1]
    return torch.empty(0, *shape, dtype=torch.uint8) if values is None else _as_tensor(values), broken


def _read_cache(home: Path, shape: tuple[int, ...]) -> tuple[dict[str, int], np.ndarray | None]:
    try:
        index = json.loads((home / "index.json").read_bytes())
        values = np.memmap(home / f"{index['name']}.bytes", np.uint8, "r").reshape(len(index["keys"]), *shape)
    except OSError, ValueError, KeyError:  # a missing or damaged cache is made anew
        return {}, None
    return {key: row for row, key in enumerate(index["keys"])}, values


def _in_threads(read: Callable[[str], Any], folder: Path, files: Sequence[File]) -> Iterator[Any]:
    """Pillow lets go of the interpreter while it decodes and resizes."""

    def decode_some(start: int) -> list[Any]:
        return [read(f"{folder}/{file.name}") for file in files[start : start + _TASK]]

    workers = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    progress = tqdm(total=len(files), desc="Decoding", unit=" images", delay=2, disable=None)
    with ThreadPoolExecutor(min(16, workers)) as pool, progress:
        for start in range(0, len(files), _AHEAD):
            tasks = pool.map(decode_some, range(start, min(start + _AHEAD, len(files)), _TASK))
            yield from chain.from_iterable(list(tasks))
            progress.update(min(_AHEAD, len(files) - start))


def _as_tensor(values: np.ndarray) -> Tensor:
    with warnings.catch_warnings(action="ignore"):  # that it is read-only: nothing writes to a split
        return torch.from_numpy(values)


def _digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:24]
