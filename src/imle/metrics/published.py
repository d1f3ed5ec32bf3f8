"""FID and FD-DINOv2 as papers report them: their networks, their resizing and their reference set."""

from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor, nn

from imle.data.split import Split
from imle.errors import UserError
from imle.metrics.distribution import FrechetDistance
from imle.models.networks.pretrained import Pretrained

SCORE_NAMES = {"inception": "fid", "dinov2": "fd"}
DINOV2 = "facebook/dinov2-large"
_MOST_REAL, _BATCH_SIZE = 100_000, 256  # of each split


class Inception(nn.Module):
    """Its 2,048 features of images in [0, 1]. torch-fidelity downloads the weights on first use."""

    def __init__(self) -> None:
        super().__init__()
        from torchmetrics.image.fid import FrechetInceptionDistance

        try:
            with torch.random.fork_rng(devices=[]):
                # Without antialiasing it resizes as TensorFlow did for the first FID.
                self.model = FrechetInceptionDistance(2048, antialias=False).inception
        except ImportError as error:
            raise UserError("features=inception needs torch-fidelity: install imle's `inception` extra") from error
        except OSError as error:
            raise UserError(f"Inception's weights could not be downloaded: {error}") from error

    def forward(self, images: Tensor) -> Tensor:
        return self.model(_levels(images.expand(-1, 3, -1, -1) * 255).byte())


def published_network(name: str) -> nn.Module:
    return Inception() if name == "inception" else Pretrained(DINOV2, 224, resize=resize_as_pillow)


def resize_as_pillow(images: Tensor, side: int) -> Tensor:
    """Bicubic, across and then down, with 8 bits before and after each pass."""
    levels = _levels(images * 255)
    for size in (images.shape[2], side), (side, side):
        levels = _levels(nn.functional.interpolate(levels, size, mode="bicubic", antialias=True))
    return levels / 255


def distances_to(
    reference: Sequence[Split], features: Callable[[Tensor], Tensor], sets: Sequence[Iterable[Tensor]]
) -> list[float]:
    """The Fréchet distance of each set, which comes in batches, from all the reference's examples together."""
    real = torch.cat([features(batch) for split in reference for batch in in_batches(split)])
    return [FrechetDistance(real).score(torch.cat([*map(features, one)]))["frechet"].item() for one in sets]


def in_batches(split: Split) -> Iterable[Tensor]:
    return (split[rows] for rows in split.some_rows(_MOST_REAL).sort().values.split(_BATCH_SIZE))


def _levels(values: Tensor) -> Tensor:
    return (values + 0.5).floor_().clamp_(0, 255)
