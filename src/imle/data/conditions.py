"""Turning a data set into a conditional one."""

from dataclasses import replace
from typing import Annotated

import torch
from pydantic import Field
from torch.nn.functional import interpolate

from imle.data.split import Split
from imle.data.splits import Splits
from imle.errors import UserError


def with_labels(splits: Splits) -> Splits:
    """The model is given each example's class."""
    if splits.train.labels is None:
        raise UserError("condition=label needs labels: a sub-folder for each class, or `labels` in an .npz file")
    return splits.map(lambda split: replace(split, conditions=split.labels))


def with_low_resolution(splits: Splits, factor: Annotated[int, Field(ge=2)] = 4) -> Splits:
    """Super-resolution: the model is given each image shrunk by `factor`, by averaging."""
    if not splits.schema.is_image or min(splits.shape[1:]) < factor:
        raise UserError(f"data of shape {splits.shape} cannot be shrunk by {factor}")
    size, piece = [side // factor for side in splits.shape[1:]], max(1, 2**22 // splits.train[0].numel())

    def shrink(split: Split) -> Split:
        pieces = (split[start : start + piece] for start in range(0, len(split), piece))
        return replace(split, conditions=torch.cat([interpolate(images, size, mode="area") for images in pieces]))

    return splits.map(shrink)
