"""A user's own images: a folder, or an array in a file."""

import logging
from collections import Counter
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import Field

from imle.data.arrays import ARRAY_ENDINGS, as_images, read_arrays
from imle.data.image_cache import decoded
from imle.data.listing import File, list_images, roles_and_classes, split_sizes
from imle.data.splits import Split, Splits
from imle.errors import UserError

Side = Annotated[int, Field(ge=4, le=1024)]
_DEFAULT_SIDE = 64


def folder(
    path: str | Path,
    size: Side | tuple[Side, Side] | None = None,
    grey: bool = False,
    broken: Literal["error", "skip"] = "error",
    conditions: str | Path | None = None,
) -> Splits:
    """Sub-folders named train, val and test are the splits, and the sub-folders below them are the labels.

    Args:
        path: a folder, or an .npy or .npz file.
        size: a side, or (height, width). Images are cropped to those proportions and resized. By default
            64 for a folder, and an array's own.
        broken: what to do about files that cannot be read.
        conditions: a second folder, whose image of the same name a conditional model is given.
    """
    path, sides = Path(path).expanduser(), (size, size) if isinstance(size, int) else size
    if path.is_dir():
        shape = (1 if grey else 3, *(sides or (_DEFAULT_SIDE,) * 2))
        parts, names = _read_folder(path, shape, broken, conditions and Path(conditions).expanduser())
    elif path.is_file() and path.suffix.lower() in ARRAY_ENDINGS and not conditions:
        parts, names = _read_file(path, sides, grey)
    else:
        raise UserError(
            f"{path} is not a folder{'' if conditions else ', an .npy or an .npz file'}"
            if path.exists()
            else f"there is no folder {path}"
        )
    kept, *held_out = split_sizes([len(part) if part else 0 for part in parts], path)
    train, taken = parts[0], kept
    assert train is not None
    others = []
    for part, count in zip(parts[1:], held_out, strict=True):
        others.append(part or train.subset(slice(taken, taken := taken + count)))
    return Splits(train.subset(slice(kept)), others[0], others[1], label_names=names)


def count_images(path: Path) -> int:
    if path.is_dir():
        return len(list_images(path))
    return sum(len(part["images"]) for part in read_arrays(path) if part)


def _read_folder(
    path: Path, shape: tuple[int, ...], broken: str, partners: Path | str | None
) -> tuple[list[Split | None], tuple[str, ...]]:
    files = list_images(path)
    roles, classes = roles_and_classes([file.name for file in files])
    # By role, so that each split is one stretch of the cache and needs no copy.
    rows = sorted(zip(roles, files, classes or [""] * len(files), strict=True), key=lambda row: row[0])
    values, faults = decoded(path, [file for _, file, _ in rows], shape)
    _report(faults, broken)
    rows = [row for row in rows if row[1].name not in faults]
    names = tuple(sorted({name for _, _, name in rows})) if classes else ()
    codes = {name: code for code, name in enumerate(names)}
    labels = torch.tensor([codes[name] for _, _, name in rows], dtype=torch.long) if names else None
    given = _read_partners(Path(partners), [file for _, file, _ in rows], shape) if partners else None
    everything, counts = Split(values, labels, given), Counter(role for role, _, _ in rows)
    ends = np.cumsum([0, counts[0], counts[1], counts[2]]).tolist()
    return [everything.subset(slice(*ends[role : role + 2])) for role in range(3)], names


def _read_partners(path: Path, files: list[File], shape: tuple[int, ...]) -> torch.Tensor:
    if not path.is_dir():
        raise UserError(f"there is no folder {path}")
    by_stem = {file.name.rpartition(".")[0]: file for file in list_images(path)}
    if lonely := [file.name for file in files if file.name.rpartition(".")[0] not in by_stem]:
        raise UserError(f"{path} has no partner for {len(lonely):,} images, such as {min(lonely)}")
    values, faults = decoded(path, [by_stem[file.name.rpartition(".")[0]] for file in files], shape)
    _report(faults, None)
    return values


def _report(faults: dict[str, str], broken: str | None) -> None:
    if not faults:
        return
    listed = "; ".join(sorted(faults.values())[:5]) + f"; and {len(faults) - 5:,} more" * (len(faults) > 5)
    if broken != "skip":
        raise UserError(listed + ". data.broken=skip leaves such files out" * bool(broken))
    logging.getLogger(__name__).warning(f"Left out: {listed}.")


def _read_file(path: Path, size: tuple[int, int] | None, grey: bool) -> tuple[list[Split | None], tuple[str, ...]]:
    parts = read_arrays(path)
    classes = np.unique(np.concatenate([part["labels"].ravel() for part in parts if "labels" in part] or [np.empty(0)]))

    def as_split(part: dict[str, np.ndarray]) -> Split:
        images, labels, given = as_images(part["images"], path, size, grey), part.get("labels"), part.get("conditions")
        if labels is not None and labels.size != len(images):
            raise UserError(f"the labels of {path} have shape {labels.shape}: give one for each image")
        if given is not None and (given.dtype.kind not in "buif" or not np.isfinite(given).all()):
            raise UserError(f"the conditions of {path} must be finite numbers")
        codes = None if labels is None else torch.from_numpy(classes.searchsorted(labels.ravel()))
        if given is None:
            return Split(images, codes)
        return Split(
            images,
            codes,
            as_images(given, path) if given.ndim > 2 else torch.tensor(given).float().view(len(given), -1),
        )

    train, *others = (as_split(part) if part else None for part in parts)
    assert train is not None
    return [train.subset(train.some_rows(len(train))), *others], tuple(map(str, classes.tolist()))
