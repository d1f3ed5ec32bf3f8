"""Writing samples to files, a batch at a time."""

import csv
import math
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor

from imle.data.categories import Columns, is_text
from imle.data.given import Given
from imle.errors import UserError
from imle.files import replacing
from imle.models.networks.generator import is_image
from imle.models.sampling import Sampler
from imle.report.tables import inert

_MOST_IN_PICTURE = 10_000


def write_samples(
    sampler: Sampler, n: int, seed: int, path: Path, as_folder: bool = False, given: Given | None = None
) -> int:
    """n samples, or n for each condition, and how many that made. The ending of `path` gives the format."""
    shape, ending = sampler.footprint.shape, "" if as_folder else path.suffix.lower()
    if ending not in ("", ".png", ".npy", ".csv"):
        raise UserError(f"cannot write {ending}: end the name in .png, .npy or .csv, or in / for a folder")
    total = n * (len(given.values) if given else 1)
    if ending == ".png" and total > _MOST_IN_PICTURE:
        raise UserError(f"one picture holds at most {_MOST_IN_PICTURE:,} samples: write .npy, .csv or a folder")
    conditions = _Repeated(given.values, n) if given else sampler.conditions(n, seed)
    batches = sampler.batches(total, seed, conditions)
    if ending == "":
        if not is_image(shape):
            raise UserError("this model does not make images: write .csv, .npy, or .png for a plot")
        _write_folder(batches, total, path)
        return total
    with replacing(path) as partial:
        if ending == ".png":
            _picture(torch.cat(list(batches)), sampler, n, given).save(partial, "PNG")
        elif ending == ".npy":
            _write_npy(batches, sampler, total, partial)
        else:
            _write_csv(batches, sampler, n, given.columns if given else {}, partial)
    return total


class _Repeated:
    """Each row n times, without the copies."""

    def __init__(self, rows: Tensor, n: int) -> None:
        self.rows, self.n = rows, n

    def __getitem__(self, part: slice) -> Tensor:
        return self.rows[torch.arange(part.start, min(part.stop, len(self.rows) * self.n)) // self.n]


def _picture(samples: Tensor, sampler: Sampler, n: int, given: Given | None) -> Image:
    from imle.report.figures import grid, samples_picture

    if given and is_image(samples.shape[1:]) and len(given.values) > 1:
        return grid(samples, n)
    if given and given.columns and sampler.condition and sampler.columns:
        first = given.values[:, :1].repeat_interleave(n, 0).to(samples)
        return samples_picture(
            torch.cat([first, samples], 1), columns=sampler.condition.value_names[:1] + sampler.columns
        )
    return samples_picture(samples, columns=sampler.columns)


def _write_npy(batches: Iterable[Tensor], sampler: Sampler, total: int, path: Path) -> None:
    kind = f"<f{sampler.dtype.itemsize}"
    with path.open("wb") as file:
        header = {"descr": kind, "fortran_order": False, "shape": (total, *sampler.footprint.shape)}
        np.lib.format.write_array_header_1_0(file, header)
        for batch in batches:
            file.write(np.ascontiguousarray(batch.numpy(), kind).data)


def _write_csv(batches: Iterable[Tensor], sampler: Sampler, n: int, given: Columns, path: Path) -> None:
    """Each row starts with the columns that it was given."""
    names = sampler.columns or [f"x{column}" for column in range(math.prod(sampler.footprint.shape))]
    digits = 9 if sampler.dtype.itemsize == 4 else 17  # enough to read back the same value
    cells = [list(map(inert, values)) if is_text(values) else values.tolist() for values in given.values()]
    starts = (row for row in zip(*cells, strict=True) for _ in range(n))
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(map(inert, [*given, *names]))
        for batch in batches:
            rows = batch.reshape(len(batch), -1).numpy()
            if given:
                writer.writerows([*next(starts), *(f"{value:.{digits}g}" for value in row)] for row in rows.tolist())
            else:
                np.savetxt(file, rows, fmt=f"%.{digits}g", delimiter=",")


def _write_folder(batches: Iterable[Tensor], n: int, folder: Path) -> None:
    from imle.report.figures import as_picture

    folder.mkdir(parents=True, exist_ok=True)
    for index, image in enumerate(image for batch in batches for image in batch):
        as_picture(image).save(folder / f"{index:0{len(str(n - 1))}}.png")
