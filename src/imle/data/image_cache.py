"""Decoding many images once, in parallel, into a file that is mapped rather than read."""

import hashlib
import json
import math
import os
import shutil
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import chain
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from imle.data.listing import File
from imle.data.pictures import own_pixel_limit, read_picture
from imle.errors import UserError
from imle.files import cache_folder, replacing

_DECODER = 1  # part of the key: raise it when `read_picture` changes
_AHEAD, _TASK = 512, 8  # images that may wait for the writer, and that a thread takes at once


def decoded(folder: Path, files: Sequence[File], shape: tuple[int, ...]) -> tuple[Tensor, dict[str, str]]:
    """The files that can be read, as bytes (n, *shape), and what is wrong with each of the others, by name.

    Only files that are new or changed since the last call are decoded.
    """
    from filelock import FileLock

    home = cache_folder() / "images" / _digest([os.fsdecode(folder.resolve()), shape, _DECODER])
    home.mkdir(parents=True, exist_ok=True)
    keys = [f"{file.name} {file.stamp}" for file in files]
    with FileLock(home / "lock"):  # the jobs of a sweep, and the ranks of a job, decode once between them
        known, old = _read_cache(home, shape)
        with own_pixel_limit(), warnings.catch_warnings(action="ignore"):  # of odd metadata
            fresh = [file for file, key in zip(files, keys, strict=True) if key not in known]
            # Broken files are tried again each time, and rewrite nothing if they still are broken.
            if old is not None and list(known) == [key for key in keys if key in known] and len(fresh) <= _AHEAD:
                results = list(_decode_all(folder, fresh, shape))
                if all(isinstance(result, str) for result in results):
                    return _as_tensor(old), {file.name: str(said) for file, said in zip(fresh, results, strict=True)}
                pictures = iter(results)
            else:
                pictures = _decode_all(folder, fresh, shape)
            if (needed := len(files) * math.prod(shape)) > shutil.disk_usage(home).free:
                raise UserError(f"{home} lacks room for {needed / 1e9:,.1f} GB: lower data.size, or set XDG_CACHE_HOME")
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
    except (OSError, ValueError, KeyError):  # a missing or damaged cache is made anew
        return {}, None
    return {key: row for row, key in enumerate(index["keys"])}, values


def _decode_all(folder: Path, files: Sequence[File], shape: tuple[int, ...]) -> Iterator[np.ndarray | str]:
    """In threads: Pillow lets go of the interpreter while it decodes and resizes."""

    def decode_some(start: int) -> list[np.ndarray | str]:
        return list(map(decode, files[start : start + _TASK]))

    def decode(file: File) -> np.ndarray | str:
        try:
            return read_picture(f"{folder}/{file.name}", shape)
        except UserError as error:
            return str(error)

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
