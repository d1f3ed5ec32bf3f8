"""Reading the conditions that a user wants samples for."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from imle.data.arrays import as_images
from imle.data.categories import Columns
from imle.data.listing import list_images
from imle.data.pictures import ENDINGS, own_pixel_limit, read_picture
from imle.data.sources import reading
from imle.data.tables import table_conditions
from imle.errors import UserError
from imle.models.condition import Condition
from imle.models.networks.generator import is_image


class Given(NamedTuple):
    values: Tensor  # (conditions, ...), as the model takes them
    columns: Columns  # as a table had them


def read_given(condition: Condition | None, label: str | None, file: str | None) -> Given | None:
    """From labels with commas between them, or from a table, an .npy file, an image or a folder of images."""
    if condition is None or (condition.classes and file is None):
        if label is not None and condition:
            names = [label] if label in condition.names else label.split(",")
            return Given(torch.cat([condition.for_samples(1, name.strip()) for name in names]), {})
        if label is not None or file is not None:
            raise UserError("this model is not conditional: it takes no label or condition")
        return None
    if condition.classes:
        raise UserError("this model takes a label, not a file: write label=…")
    if file is None or label is not None:
        wanted = f"the columns {', '.join(condition.columns)}" if condition.columns else f"shape {condition.shape}"
        raise UserError(f"this model needs condition=FILE, with {wanted}")
    path = Path(file).expanduser()
    if not path.exists():
        raise UserError(f"there is no file {path}")
    if condition.columns and path.suffix.lower() != ".npy":
        values, columns = table_conditions(path, condition)
        return Given(torch.from_numpy(values), columns)
    tensor = _read_tensor(path, condition.shape)
    count = max(1, tensor.numel() // torch.Size(condition.shape).numel())
    return Given(condition.for_samples(count, tensor), {})


def _read_tensor(path: Path, shape: tuple[int, ...]) -> Tensor:
    if is_image(shape) and (path.is_dir() or path.suffix.lower() in ENDINGS):
        paths = sorted(path / file.name for file in list_images(path)) if path.is_dir() else [path]
        with own_pixel_limit():
            return torch.from_numpy(np.stack([read_picture(picture, shape) for picture in paths])) / 255
    if path.suffix.lower() != ".npy":
        raise UserError(f"cannot read conditions of shape {shape} from {path}: save them as .npy")
    with reading(path):
        array = np.load(path, allow_pickle=False)
        tensor = torch.from_numpy(array.astype(float))
    if not is_image(shape) or (
        array.shape[-3:] == shape and array.dtype.kind == "f" and 0 <= array.min() <= array.max() <= 1
    ):
        return tensor
    is_single = array.ndim == 2 or array.shape in (shape, (*shape[1:], shape[0]))
    return as_images(array[None] if is_single else array, path) / 255
