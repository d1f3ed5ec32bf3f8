"""Reading the conditions that a user wants samples for."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from imle.data.arrays import as_images, range_of
from imle.data.listing import list_images
from imle.data.pictures import ENDINGS, deep_extremes, own_pixel_limit, read_picture
from imle.data.pixel_range import black_and_white
from imle.data.schema import Dialect, Schema
from imle.data.sources import reading
from imle.errors import UserError
from imle.models.condition import UNCONDITIONAL, Condition


def read_given(
    condition: Condition | None, schema: Schema, label: str | None, file: str | None, dialect: Dialect
) -> Tensor | None:
    """From labels with commas between them, or from a table, an .npy file, an image or a folder of images."""
    if condition is None or (condition.classes and file is None):
        if label is not None and condition:
            return condition.places(
                [label] if label in condition.names else [name.strip() for name in label.split(",")]
            )
        if label is not None or file is not None:
            raise UserError(UNCONDITIONAL)
        return None
    if (given := schema.given) is None:
        raise UserError("this model takes a label, not a file: write label=…")
    if file is None or label is not None:
        wanted = f"the columns {', '.join(c.name for c in given.columns)}" if given.columns else f"shape {given.shape}"
        raise UserError(f"this model needs condition=FILE, with {wanted}")
    if not (path := Path(file).expanduser()).exists():
        raise UserError(f"there is no file {path}")
    if given.columns and path.suffix.lower() != ".npy":
        from imle.data.table_reader import read_values

        return read_values(path, given, schema.dialect, dialect)
    tensor = _read_tensor(path, given, given.black_and_white or schema.black_and_white)
    return condition.for_samples(max(1, tensor.numel() // given.size), tensor, bool(given.may_lack))


def _read_tensor(path: Path, given: Schema, ends: tuple[float, float] | None) -> Tensor:
    """Images of more than 8 bits take the run's black and white, if it had such."""
    shape = given.shape
    if given.is_image and (path.is_dir() or path.suffix.lower() in ENDINGS):
        paths = sorted(path / file.name for file in list_images(path)) if path.is_dir() else [path]
        with own_pixel_limit():
            if not ends and (found := [value for picture in paths for value in deep_extremes(picture) or ()]):
                ends = black_and_white(min(found), max(found), path)
            return torch.from_numpy(np.stack([read_picture(picture, shape, ends) for picture in paths])) / 255
    if path.suffix.lower() != ".npy":
        raise UserError(f"cannot read conditions of shape {shape} from {path}: save them as .npy")
    with reading(path):
        array = np.load(path, allow_pickle=False)
        tensor = torch.from_numpy(array.astype(float))
    is_ready = array.shape[-3:] == shape and array.dtype.kind == "f" and 0 <= array.min() <= array.max() <= 1
    if is_ready or not given.is_image:
        return tensor
    is_single = array.ndim == 2 or array.shape in (shape, (*shape[1:], shape[0]))
    ends = ends if ends and array.dtype != np.uint8 else range_of([array], path)
    return as_images(array[None] if is_single else array, path, ends) / 255
