"""An image as the sets of its parts: patches of pixels, and a frozen network's activations at each place."""

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, pixel_unshuffle

from imle.errors import UserError
from imle.models.networks.pretrained import Pretrained

_PATCH = 4
_ZOOM, _SHIFT = 0.1, 1 / 16  # at most, as shares of a side
SHRINKINGS = (1, 4)  # of the image, before it is cut into patches


class LocalFeatures:
    """`network` is convolutional, and sees images that are under `resolution` pixels a side enlarged to that."""

    def __init__(self, network: str, stages: int, resolution: int) -> None:
        self.name, self.stages, self.resolution = network, stages, resolution
        self.network = Pretrained(network, setting="network")
        self.network.check_stages(stages, "stages")

    def check(self, shape: tuple[int, ...]) -> None:
        self.network.check_shape(shape)
        blank = torch.zeros(1, shape[0], self.resolution, self.resolution, device=self.network.mean.device)
        if any(layer.ndim != 4 for layer in self.network.activations(blank, self.stages)):
            raise UserError(f"features are matched in a convolutional network, which {self.name} is not")

    def __call__(self, images: Tensor, offset: int, jitter: Tensor) -> list[Tensor]:
        """Maps (batch, height, width, values): the patches first, and the deepest last.

        The patches' grid moves with `offset`, and the network's view of each image with `jitter` (batch, 2, 2), which
        is uniform in [0, 1]. On a fixed grid, samples would learn patterns that only this network takes for objects.
        """
        patches = [_patches(images, factor, offset) for factor in SHRINKINGS]
        growth = max(1, self.resolution / min(images.shape[2:]))
        down, across = (
            _resampling(side, round(growth * side), jitter[:, axis]) for axis, side in enumerate(images.shape[2:])
        )
        layers = self.network.activations(down @ images @ across.mT, self.stages)
        return [layer.permute(0, 2, 3, 1).float() for layer in (*patches, *layers)]


def _resampling(side: int, new_side: int, jitter: Tensor) -> Tensor:
    """Matrices (batch, 1, new_side, side) that zoom and shift a little, linearly, with a mirror at each end."""
    zoom, shift = (2 * jitter[:, :, None, None, None] - 1).unbind(1)
    places = (torch.arange(new_side, device=jitter.device)[:, None] + 0.5) / new_side
    places = 0.5 + (places - 0.5) * (1 + _ZOOM * zoom) + _SHIFT * shift
    pixels = ((1 - (1 - places.abs()).abs()) * side - 0.5).clamp(0, side - 1)
    return (1 - (pixels - torch.arange(side, device=jitter.device)).abs()).clamp_min(0)


def _patches(images: Tensor, factor: int, offset: int) -> Tensor:
    height, width = (max(2 * _PATCH, side // factor) for side in images.shape[2:])
    small, (down, across) = adaptive_avg_pool2d(images, (height, width)), divmod(7 * offset % _PATCH**2, _PATCH)
    height, width = ((side // _PATCH - 1) * _PATCH for side in (height, width))
    return pixel_unshuffle(small[:, :, down : down + height, across : across + width], _PATCH)
