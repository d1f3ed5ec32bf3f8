"""Writing samples to files, a batch at a time."""

import math
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from torch import Tensor

from imle.errors import UserError
from imle.files import replacing
from imle.models.generator import is_image
from imle.models.sampling import Sampler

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

            samples_picture(sampler.sample(n, seed)).save(partial, "PNG")
        else:
            (_write_npy if ending == ".npy" else _write_csv)(sampler.batches(n, seed), (n, *shape), partial)


def _write_npy(batches: Iterable[Tensor], shape: tuple[int, ...], path: Path) -> None:
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": shape})
        for batch in batches:
            file.write(np.ascontiguousarray(batch.numpy(), "<f4").data)


def _write_csv(batches: Iterable[Tensor], shape: tuple[int, ...], path: Path) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.write(",".join(f"x{column}" for column in range(math.prod(shape[1:]))) + "\n")
        for batch in batches:
            np.savetxt(file, batch.reshape(len(batch), -1).numpy(), fmt="%.9g", delimiter=",")


def _write_folder(batches: Iterable[Tensor], n: int, folder: Path) -> None:
    from imle.report.figures import as_picture

    folder.mkdir(parents=True, exist_ok=True)
    for index, image in enumerate(image for batch in batches for image in batch):
        as_picture(image).save(folder / f"{index:0{len(str(n - 1))}}.png")
