"""A user's own images: a folder, or an array in a file."""

import logging
import zlib
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import numpy as np
import torch
from pydantic import Field

from imle.data.arrays import ARRAY_ENDINGS, as_images, range_of, read_arrays
from imle.data.holding_out import FEWEST, held_out_sizes, shuffled_order
from imle.data.image_cache import decoded, extremes
from imle.data.listing import File, list_images, roles_and_classes
from imle.data.pixel_range import Range, black_and_white
from imle.data.schema import Schema
from imle.data.split import Split
from imle.data.splits import Splits
from imle.errors import UserError

Side = Annotated[int, Field(ge=4, le=1024)]
_DEFAULT_SIDE, _MOST_HELD_OUT = 64, 5000


class _Found(NamedTuple):
    parts: list[Split | None]  # those marked train, validation and test
    keys: np.ndarray  # of the first, in rising order
    names: tuple[str, ...]  # of the labels
    schema: Schema


def folder(
    path: str | Path,
    size: Side | tuple[Side, Side] | None = None,
    grey: bool = False,
    broken: Literal["error", "skip"] = "error",
    conditions: str | Path | None = None,
    format_1: bool = False,
) -> Splits:
    """Sub-folders named train, val and test are the splits, and the sub-folders below them are the labels.

    Args:
        path: a folder, or an .npy or .npz file.
        size: a side, or (height, width). Images are cropped to those proportions and resized. By default
            64 for a folder, and an array's own.
        broken: what to do about files that cannot be read.
        conditions: a second folder, whose image of the same name a conditional model is given.
        format_1: split as runs of that format did, by the number of images, and take black and white from the type.
    """
    path, sides = Path(path).expanduser(), (size, size) if isinstance(size, int) else size
    if path.is_dir():
        shape = (1 if grey else 3, *(sides or (_DEFAULT_SIDE,) * 2))
        found = _read_folder(path, shape, broken, conditions and Path(conditions).expanduser(), format_1)
    elif path.is_file() and path.suffix.lower() in ARRAY_ENDINGS and not conditions:
        found = _read_file(path, sides, grey, format_1)
    else:
        raise UserError(
            f"{path} is not a folder{'' if conditions else ', an .npy or an .npz file'}"
            if path.exists()
            else f"there is no folder {path}"
        )
    train, validation, test = _held_out(found.parts, found.keys, path, format_1)
    splits = Splits(train, validation, test, label_names=found.names, schema=found.schema)
    first = splits.train.values[0, :, :1, :1]
    if all((images == first).all() for images in splits.train.values.split(64)):
        raise UserError(f"the images of {path} are all one flat colour: check how they were saved")
    return splits


def _held_out(parts: list[Split | None], keys: np.ndarray, path: Path, by_count: bool) -> list[Split]:
    """About a tenth of the training images, which are in the order of their keys, stands in for a missing split."""
    train, validation, test = parts
    count, total = len(keys), sum(len(part) for part in parts if part)
    sizes = (max(FEWEST, count // 10),) * 2 if by_count else held_out_sizes(keys)
    last, first = (
        0 if part else max(FEWEST, min(_MOST_HELD_OUT, size)) for part, size in zip(parts[1:], sizes, strict=True)
    )
    if not train or min(count - last - first, *(len(part) for part in parts if part)) < FEWEST:
        raise UserError(
            f"{path} has {total:,} images, and at least {FEWEST} each are needed to train, to validate and to test"
        )
    stretches = slice(first, count - last), slice(count - last, None), slice(first)
    if by_count:
        stretches = slice(count - last - first), slice(count - last - first, count - first), slice(count - first, None)
    return [train.subset(stretches[0]), validation or train.subset(stretches[1]), test or train.subset(stretches[2])]


def count_images(path: Path) -> int:
    if path.is_dir():
        return len(list_images(path))
    return sum(len(part["images"]) for part in read_arrays(path) if part)


def _read_folder(path: Path, shape: tuple[int, ...], broken: str, partners: Path | str | None, by_type: bool) -> _Found:
    files = list_images(path)
    roles, classes = roles_and_classes([file.name for file in files])
    # By role, so that each split is one stretch of the cache and needs no copy.
    rows = sorted(zip(roles, files, classes or [""] * len(files), strict=True), key=lambda row: row[0])
    values, faults, schema = _decode(path, [file for _, file, _ in rows], shape, broken, by_type)
    rows = [row for row in rows if row[1].name not in faults]
    names = tuple(sorted({name for _, _, name in rows})) if classes else ()
    codes = {name: code for code, name in enumerate(names)}
    labels = torch.tensor([codes[name] for _, _, name in rows], dtype=torch.long) if names else None
    files, given = [file for _, file, _ in rows], None
    if partners:
        given, _, of_given = _decode(Path(partners), _partners(Path(partners), files), shape, None, by_type)
        schema = replace(schema, given=of_given)
    everything, counts = Split(values, labels, given), Counter(role for role, _, _ in rows)
    ends = np.cumsum([0, counts[0], counts[1], counts[2]]).tolist()
    keys = np.array([file.key for file in files[: counts[0]]], np.uint64)
    return _Found([everything.subset(slice(*ends[role : role + 2])) for role in range(3)], keys, names, schema)


def _partners(path: Path, files: list[File]) -> list[File]:
    if not path.is_dir():
        raise UserError(f"there is no folder {path}")
    by_stem = {file.name.rpartition(".")[0]: file for file in list_images(path)}
    if lonely := [file.name for file in files if file.name.rpartition(".")[0] not in by_stem]:
        raise UserError(f"{path} has no partner for {len(lonely):,} images, such as {min(lonely)}")
    return [by_stem[file.name.rpartition(".")[0]] for file in files]


def _decode(
    path: Path, files: list[File], shape: tuple[int, ...], broken: str | None, by_type: bool
) -> tuple[torch.Tensor, dict[str, str], Schema]:
    found = None if by_type else extremes(path, files)
    ends = black_and_white(*found, path) if found else None
    values, faults = decoded(path, files, shape, ends)
    _report(faults, broken)
    return values, faults, Schema(shape, black_and_white=ends)


def _report(faults: dict[str, str], broken: str | None) -> None:
    if not faults:
        return
    listed = "; ".join(sorted(faults.values())[:5]) + f"; and {len(faults) - 5:,} more" * (len(faults) > 5)
    if broken != "skip":
        raise UserError(listed + ". data.broken=skip leaves such files out" * bool(broken))
    logging.getLogger(__name__).warning(f"Left out: {listed}.")


def _read_file(path: Path, size: tuple[int, int] | None, grey: bool, as_format_1: bool) -> _Found:
    parts = read_arrays(path)
    classes = np.unique(np.concatenate([part["labels"].ravel() for part in parts if "labels" in part] or [np.empty(0)]))

    def ends_of(kind: str) -> Range | None:
        arrays = [part[kind] for part in parts if kind in part and part[kind].ndim > 2]
        if as_format_1 and arrays and arrays[0].dtype == np.uint16 and arrays[0].max() > 255:
            return 0, 65535
        return range_of(arrays, path) if arrays else None

    ends, given_ends = ends_of("images"), ends_of("conditions")

    def as_split(part: dict[str, np.ndarray]) -> Split:
        images = as_images(part["images"], path, ends, size, grey)
        labels, given = part.get("labels"), part.get("conditions")
        if labels is not None and labels.size != len(images):
            raise UserError(f"the labels of {path} have shape {labels.shape}: give one for each image")
        if given is not None and (given.dtype.kind not in "buif" or not np.isfinite(given).all()):
            raise UserError(f"the conditions of {path} must be finite numbers")
        codes = None if labels is None else torch.from_numpy(classes.searchsorted(labels.ravel()))
        if given is None or given.ndim > 2:
            return Split(images, codes, None if given is None else as_images(given, path, given_ends))
        return Split(
            images,
            codes,
            torch.tensor(given, dtype=torch.float32 if as_format_1 else torch.float64).view(len(given), -1),
        )

    train, *others = (as_split(part) if part else None for part in parts)
    assert train is not None
    order, keys = shuffled_order(np.array([zlib.crc32(image) for image in train.values.numpy()], np.uint64))
    train = train.subset(train.some_rows(len(train)) if as_format_1 else torch.from_numpy(order))
    of_given = (
        Schema(tuple(train.conditions.shape[1:]), black_and_white=given_ends)
        if given_ends and train.conditions is not None
        else None
    )
    schema = Schema(train.shape, given=of_given, black_and_white=ends)
    return _Found([train, *others], keys, tuple(map(str, classes.tolist())), schema)
