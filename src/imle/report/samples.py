"""Writing samples to files, a batch at a time."""

import csv
import math
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from torch import Tensor

from imle.errors import UserError
from imle.files import replacing
from imle.models.generator import is_image
from imle.models.sampling import Sampler
from imle.report.tables import inert

_MOST_IN_PICTURE = 10_000


def write_samples(sampler: Sampler, n: int, seed: int, path: Path, as_folder: bool = False) -> None:
    """The format follows the ending of `path`; without one, it is a folder of PNGs."""
    shape, ending = sampler.footprint.shape, "" if as_folder else path.suffix.lower()
    if ending not in ("", ".png", ".npy", ".csv"):
        raise UserError(f"cannot write {ending}: end the name in .png, .npy or .csv, or in / for a folder")
    if ending == ".png" and n > _MOST_IN_PICTURE:
        raise UserError(f"one picture holds at most {_MOST_IN_PICTURE:,} samples: write .npy, .csv or a folder")
    if ending == "":
        if not is_image(shape):
            raise UserError("this model does not make images: write .csv, .npy, or .png for a plot")
        _write_folder(sampler.batches(n, seed), n, path)
        return
    with replacing(path) as partial:
        if ending == ".png":
            from imle.report.figures import samples_picture

            samples_picture(sampler.sample(n, seed), columns=sampler.columns).save(partial, "PNG")
        else:
            (_write_npy if ending == ".npy" else _write_csv)(sampler, n, seed, partial)


def _write_npy(sampler: Sampler, n: int, seed: int, path: Path) -> None:
    kind = f"<f{sampler.dtype.itemsize}"
    with path.open("wb") as file:
        header = {"descr": kind, "fortran_order": False, "shape": (n, *sampler.footprint.shape)}
        np.lib.format.write_array_header_1_0(file, header)
        for batch in sampler.batches(n, seed):
            file.write(np.ascontiguousarray(batch.numpy(), kind).data)


def _write_csv(sampler: Sampler, n: int, seed: int, path: Path) -> None:
    names = sampler.columns or [f"x{column}" for column in range(math.prod(sampler.footprint.shape))]
    digits = 9 if sampler.dtype.itemsize == 4 else 17  # enough to read back the same value
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerow(map(inert, names))
        for batch in sampler.batches(n, seed):
            np.savetxt(file, batch.reshape(len(batch), -1).numpy(), fmt=f"%.{digits}g", delimiter=",")


def _write_folder(batches: Iterable[Tensor], n: int, folder: Path) -> None:
    from imle.report.figures import as_picture

    folder.mkdir(parents=True, exist_ok=True)
    for index, image in enumerate(image for batch in batches for image in batch):
        as_picture(image).save(folder / f"{index:0{len(str(n - 1))}}.png")
