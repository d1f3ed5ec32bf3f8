"""Which files of a folder are images, and what its sub-folders say about them."""

import hashlib
import logging
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from imle.data.pictures import ENDINGS
from imle.errors import UserError

ROLES = {"train": 0, "training": 0, "val": 1, "valid": 1, "validation": 1, "test": 2, "testing": 2}
_UNREADABLE = {".heic", ".heif", ".jxl", ".psd", ".dng", ".cr2", ".cr3", ".nef", ".arw"}


class File(NamedTuple):
    name: str  # within the folder, with / between the parts
    stamp: tuple[int, ...]  # changes whenever the file does

    @property
    def key(self) -> int:
        """64 random bits that depend on nothing but the name."""
        return int.from_bytes(hashlib.sha1(os.fsencode(self.name), usedforsecurity=False).digest()[:8])


def list_images(folder: Path) -> list[File]:
    """At any depth, and in the order of their keys. Hidden ones are left out, and so are the figures of runs."""
    found = list(_walk(str(folder), "", set()))
    files = [file for file in found if _ending(file.name) in ENDINGS]
    if others := [file.name for file in found if _ending(file.name) in _UNREADABLE]:
        message = f"{len(others):,} images in {folder} have formats that cannot be read, such as {others[0]}"
        if not files:
            raise UserError(f"{message}: save them as JPEG or PNG")
        logging.getLogger(__name__).warning(f"{message}. They are left out.")
    if not files:
        raise UserError(f"{folder} holds no images: it has no JPEG, PNG, WebP, AVIF, BMP, GIF or TIFF file")
    return sorted(files, key=lambda file: file.key)


def roles_and_classes(names: Sequence[str]) -> tuple[list[int], list[str] | None]:
    """0, 1 or 2 for a file under train, validation or test; and the sub-folder below that, if all have one."""
    paths = [name.split("/")[:-1] for name in names]
    while all(paths) and len({path[0] for path in paths}) == 1:  # as archives unpack
        paths = [path[1:] for path in paths]
    roles = [ROLES.get(path[0].casefold()) if path else None for path in paths]
    if 0 in roles or None not in roles:
        paths = [path if role is None else path[1:] for path, role in zip(paths, roles, strict=True)]
    else:  # a folder named test among cats and dogs is one more class
        roles = [None] * len(paths)
    has_classes = all(paths) and len({path[0] for path in paths}) > 1
    return [role or 0 for role in roles], [path[0] for path in paths] if has_classes else None


def _ending(name: str) -> str:
    return name[name.rfind(".") :].lower()


def _walk(folder: str, prefix: str, visited: set[str]) -> Iterator[File]:
    if (real := os.path.realpath(folder)) in visited:  # links may form a loop
        return
    visited.add(real)
    with os.scandir(folder) as scan:
        entries = sorted(scan, key=lambda entry: (entry.is_symlink(), entry.name))
    if {"config.yaml", "checkpoints"} <= {entry.name for entry in entries}:
        entries = [entry for entry in entries if entry.name not in ("figures", "wandb")]
    for entry in entries:
        if entry.name.startswith(".") or entry.name in ("__MACOSX", "@eaDir"):
            continue
        if entry.is_dir():
            yield from _walk(entry.path, f"{prefix}{entry.name}/", visited)
        elif entry.is_file():
            status = entry.stat()
            yield File(prefix + entry.name, (status.st_size, status.st_mtime_ns, status.st_ctime_ns))
        elif entry.is_symlink():  # a dead link is named as broken later
            yield File(prefix + entry.name, ())
