"""Images in .npy or .npz files, in the layouts and ranges that people save."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from imle.data.pictures import fit
from imle.data.pixel_range import Range, black_and_white
from imle.data.sources import reading
from imle.errors import UserError

ARRAY_ENDINGS = (".npy", ".npz")
_IMAGES, _LABELS = ("images", "image", "x", "data", "arr_0"), ("labels", "label", "y", "arr_1")
_PARTS = ("train",), ("val", "valid", "validation"), ("test",)


def read_arrays(path: Path) -> list[dict[str, np.ndarray]]:
    """For train, validation and test: what the file has of `images`, `labels` and `conditions`."""
    with reading(path):
        content = np.load(path, mmap_mode="r", allow_pickle=False)
        arrays = (
            {"images": content} if isinstance(content, np.ndarray) else {key.lower(): content[key] for key in content}
        )
    kinds = {"images": _IMAGES, "labels": _LABELS, "conditions": ("conditions",)}
    parts = [
        {kind: a for kind, names in kinds.items() if (a := _find(arrays, names, part)) is not None} for part in _PARTS
    ]
    if not parts[0]:
        candidates = [array for name, array in arrays.items() if array.ndim >= 3 and name != "conditions"]
        parts[0] = {"images": candidates[0]} if len(candidates) == 1 else {}
        parts[0] |= {kind: a for kind, names in kinds.items() if (a := _find(arrays, names, ("",))) is not None}
    if "images" not in parts[0]:
        shapes = ", ".join(f"{name} {array.shape}" for name, array in arrays.items())
        raise UserError(f"cannot tell which array of {path} holds the images: name it `images`. It has {shapes}")
    for part in filter(None, parts):
        if part.keys() != parts[0].keys() or len({array.shape[:1] for array in part.values()}) > 1:
            raise UserError(f"the arrays of {path} must have one row for each image, in every split")
    return parts


def range_of(arrays: Sequence[np.ndarray], path: Path) -> Range | None:
    """Black and white, for all of a file's splits together. None for bytes."""
    if any(array.dtype.kind not in "buif" or not array.size for array in arrays):
        return None  # `as_images` refuses them
    low, high = float(np.min([array.min() for array in arrays])), float(np.max([array.max() for array in arrays]))
    if not np.isfinite(high - low):
        raise UserError(f"the images of {path} hold NaN or infinity")
    return None if arrays[0].dtype == np.uint8 and high > 1 else black_and_white(low, high, path)


def as_images(
    array: np.ndarray, path: Path, ends: Range | None, size: tuple[int, int] | None = None, grey: bool = False
) -> Tensor:
    """(n, height, width), or with 1, 3 or 4 channels first or last, to bytes (n, channels, height, width)."""
    if array.ndim == 3:
        array = array[..., None]
    elif array.ndim == 4 and array.shape[1] in (1, 3, 4) and array.shape[3] not in (1, 3):
        array = array.transpose(0, 2, 3, 1)
    if array.ndim != 4 or array.shape[3] not in (1, 3, 4) or array.dtype.kind not in "buif" or not array.size:
        raise UserError(
            f"{path} holds {array.dtype} of shape {array.shape}, not images: (n, height, width[, 3]) is one way"
        )
    black, white = ends or (0, 255)
    channels = 1 if grey or array.shape[3] == 1 else 3
    images = torch.empty(len(array), channels, *(size or array.shape[1:3]), dtype=torch.uint8)
    piece = max(1, 2**22 // array[0].size)
    for start in range(0, len(array), piece):
        values = (array[start : start + piece] - np.float32(black)) / (white - black)
        if values.shape[3] == 4:
            values = 1 - values[..., 3:] * (1 - values[..., :3])
        if values.shape[3] > channels:
            values = values @ np.array([[0.299], [0.587], [0.114]], np.float32)
        pixels = (values * 255).round().clip(0, 255).astype(np.uint8)
        if size and size != pixels.shape[1:3]:
            pictures = (Image.fromarray(image[..., 0] if channels == 1 else image) for image in pixels)
            pixels = np.stack([np.atleast_3d(np.asarray(fit(picture, size[1], size[0]))) for picture in pictures])
        images[start : start + piece] = torch.from_numpy(pixels).permute(0, 3, 1, 2)
    return images


def _find(arrays: Mapping[str, np.ndarray], names: tuple[str, ...], parts: tuple[str, ...]) -> np.ndarray | None:
    keys = (key.strip("_") for name in names for part in parts for key in (f"{name}_{part}", f"{part}_{name}"))
    return next((arrays[key] for key in keys if key in arrays), None)
