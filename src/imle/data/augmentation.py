"""Mirrored and cropped views of training images."""

from typing import Annotated

import torch
from pydantic import Field
from pydantic.dataclasses import dataclass
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample


@dataclass(frozen=True)
class Augmentation:
    """What training may do to an image. Validation and scores see the images as they are.

    Args:
        flips: mirror half of them, left to right.
        crops: the least share of each side that a crop keeps. It is enlarged to the image's size; 1 keeps all.
    """

    flips: bool = True
    crops: Annotated[float, Field(ge=0.1, le=1)] = 1.0

    def draw(self, count: int, rng: torch.Generator) -> Tensor:
        """Views (count, 2, 3): each maps a place in the view to its place in the image, where both span -1 to 1."""
        sides, mirrors, across, down = torch.rand(4, count, generator=rng, device=rng.device)
        sides, zeros = 1 - (1 - self.crops) * sides, torch.zeros_like(sides)
        widths = sides.where(mirrors < 0.5, -sides) if self.flips else sides
        entries = [widths, zeros, (1 - sides) * (2 * across - 1), zeros, sides, (1 - sides) * (2 * down - 1)]
        return torch.stack(entries, 1).view(count, 2, 3)

    def __call__(self, images: Tensor, views: Tensor) -> Tensor:
        if self.crops == 1:  # no pixel needs to be resampled
            return images.where(views[:, :1, :1, None] > 0, images.flip(3))
        with torch.autocast(images.device.type, enabled=False):
            places = affine_grid(views, list(images.shape), align_corners=False)
            return grid_sample(images, places, "bicubic", "reflection", align_corners=False).clamp(0, 1)
