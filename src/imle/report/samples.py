"""Writing samples to files, a batch at a time."""

import csv
import io
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import count, takewhile
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor

from imle.data.schema import Column, Schema
from imle.errors import UserError
from imle.files import replacing, require_disk
from imle.report.scores import inert
from imle.runs.ranges import quantiles
from imle.runs.sampler import DataSampler

_MOST_IN_PICTURE, _MOST_QUANTILES = 10_000, 2**18
_BLOCK = 4096  # bytes that a file takes at least


def write_samples(
    sampler: DataSampler, n: int, seed: int, path: Path, as_folder: bool = False, given: Any = None
) -> int:
    """n samples, or n for each condition or fixed row, and how many that made. `path`'s ending gives the format."""
    ending, total = "" if as_folder else path.suffix.lower(), n * (1 if given is None else len(given))
    if ending not in ("", ".png", ".npy", ".csv"):
        raise UserError(f"cannot write {ending}: end the name in .png, .npy or .csv, or in / for a folder")
    if ending == ".png" and total > _MOST_IN_PICTURE:
        raise UserError(f"one picture holds at most {_MOST_IN_PICTURE:,} samples: write .npy, .csv or a folder")
    if ending == "" and not sampler.schema.is_image:
        raise UserError("this model does not make images: write .csv, .npy, or .png for a plot")
    fixed, given = (None, given) if sampler.condition else (given, None)
    require_disk(path, total * _bytes_each(sampler, ending, given), "lower n")
    conditions = sampler.conditions(n, seed) if given is None else _Repeated(given, n)
    batches = sampler.batches(total, seed, conditions) if fixed is None else sampler.fixed_batches(fixed, n, seed)
    if ending == "":
        _write_folder(batches, total, path)
        return total
    with replacing(path) as partial, partial.open("wb") as file:
        if ending == ".png":
            _picture(torch.cat(list(batches)), sampler, n, given).save(file, "PNG")
        elif ending == ".npy":
            _write_array(batches, (total, *sampler.shape), sampler.dtype, file)
        else:
            done = 0
            for batch in batches:
                own = None if conditions is None else conditions[done : done + len(batch)]
                file.write(_as_csv(batch, sampler.schema, own, not done))
                done += len(batch)
    return total


def write_quantiles(sampler: DataSampler, levels: Sequence[float], path: Path, given: Tensor) -> None:
    """A row for each condition. In a .csv it holds the given columns, and then each column's quantiles."""
    schema, ending = sampler.schema, path.suffix.lower()
    if ending not in (".csv", ".npy"):
        raise UserError("quantiles are written to a .csv or an .npy file")
    require_disk(path, 8 * len(given) * len(levels) * schema.size, "ask for fewer quantiles")
    pieces = given.split(1 + _MOST_QUANTILES // (len(levels) * schema.size))
    batches = (quantiles(sampler, rows, levels) for rows in pieces)
    with replacing(path) as partial, partial.open("wb") as file:
        if ending == ".npy":
            _write_array(batches, (len(given), len(levels), *sampler.shape), sampler.dtype, file)
            return
        columns = schema.columns or map(Column, schema.value_names)
        named = Schema.of_columns([replace(c, name=f"{c.name}_{level}") for c in columns for level in levels])
        for rows, batch in zip(pieces, batches, strict=True):
            values = batch.flatten(2).transpose(1, 2).flatten(1)
            file.write(_as_csv(values, replace(named, given=schema.given), rows, not file.tell()))


def _write_array(batches: Iterable[Tensor], shape: tuple[int, ...], dtype: torch.dtype, file: BinaryIO) -> None:
    header: Any = {"descr": f"<f{dtype.itemsize}", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, header)
    file.writelines(np.ascontiguousarray(batch.numpy(), header["descr"]).data for batch in batches)


class _Repeated:
    """Each row n times, without the copies."""

    def __init__(self, rows: Tensor, n: int) -> None:
        self.rows, self.n = rows, n

    def __getitem__(self, part: slice) -> Tensor:
        return self.rows[torch.arange(part.start, min(part.stop, len(self.rows) * self.n)) // self.n]


def _bytes_each(sampler: DataSampler, ending: str, given: Tensor | None) -> float:
    if ending in (".npy", ".png"):
        return sampler.schema.size * sampler.dtype.itemsize if ending == ".npy" else 0
    conditions = sampler.conditions(4, 0) if given is None else _Repeated(given, 4)[0:4]
    some = sampler.draw(4, 0, conditions)
    if ending == ".csv":
        return len(_as_csv(some, sampler.schema, conditions, False)) / len(some)
    from imle.report.figures import as_picture

    as_picture(some[0]).save(file := io.BytesIO(), "PNG")
    return _BLOCK * math.ceil(file.tell() / _BLOCK)


def _picture(samples: Tensor, sampler: DataSampler, n: int, given: Tensor | None) -> Image:
    from imle.report.figures import grid
    from imle.report.plots import samples_over_data
    from imle.report.tables import column_charts

    schema = sampler.schema
    if schema.is_image:
        return grid(samples, n if given is not None and len(given) > 1 else math.ceil(math.sqrt(len(samples))))
    if schema.is_synthetic and (not schema.given or any(column.levels for column in schema.columns)):
        return column_charts(schema.columns, samples.numpy())
    if given is None or not (schema.given and schema.given.columns):
        return samples_over_data(samples, None, sampler.columns)
    shown = torch.cat([given.flatten(1)[:, :1].repeat_interleave(n, 0), samples.flatten(1)], 1)
    return samples_over_data(shown, None, schema.given.value_names[:1] + schema.value_names)


def _as_csv(samples: Tensor, schema: Schema, conditions: Tensor | None, with_header: bool) -> bytes:
    """Each row of a table starts with the columns that it was given."""
    text = io.StringIO()
    given = schema.given if schema.given and schema.given.columns else None
    names = [column.name for column in (given.columns if given else ())] + (
        [c.name for c in schema.columns] or schema.value_names
    )
    csv.writer(text, lineterminator="\n").writerows([map(inert, names)] * with_header)
    if not (given or schema.columns):
        digits = 9 if samples.dtype.itemsize == 4 else 17  # enough to read back the same value
        np.savetxt(text, samples.flatten(1).numpy(), fmt=f"%.{digits}g", delimiter=",")
        return text.getvalue().encode()
    import pandas as pd

    from imle.report.csv_text import csv_text

    rows = pd.concat(
        [*([given.frame(conditions)] if given and conditions is not None else []), schema.frame(samples)], axis=1
    )
    return text.getvalue().encode() + csv_text(rows, with_header=False)


def _write_folder(batches: Iterable[Tensor], n: int, folder: Path) -> None:
    """Once all are drawn they take the place of an earlier call's, which ran from 0 without a gap."""
    from imle.report.figures import as_picture

    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".partial-", dir=folder) as scratch:
        for index, image in enumerate(image for batch in batches for image in batch):
            as_picture(image).save(Path(scratch, f"{index:0{len(str(n - 1))}}.png"))
        for digits in [len(path.stem) for path in folder.iterdir() if re.fullmatch(r"0+\.png", path.name)]:
            earlier = list(takewhile(Path.exists, (folder / f"{index:0{digits}}.png" for index in count())))
            for path in earlier if len(str(len(earlier) - 1)) == digits else ():
                path.unlink()
        for path in Path(scratch).iterdir():
            path.replace(folder / path.name)
