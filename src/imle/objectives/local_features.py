"""An image as the sets of its parts: patches of pixels, and a frozen network's activations at each place."""

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, interpolate, pixel_unshuffle

from imle.errors import UserError
from imle.models.networks.pretrained import Pretrained

_PATCH = 4
SHRINKINGS = (1, 4)  # of the image, before it is cut into patches


class LocalFeatures:
    """`network` is convolutional, and sees images that are under `resolution` pixels a side enlarged to that."""

    def __init__(self, network: str, stages: int, resolution: int) -> None:
        self.name, self.stages, self.resolution = network, stages, resolution
        self.network = Pretrained(network, setting="network")
        if stages > len(self.network.stages):
            raise UserError(f"stages={stages}, but {network} has {len(self.network.stages)}")

    def check(self, shape: tuple[int, ...]) -> None:
        if len(shape) != 3 or shape[0] not in (1, 3):
            raise UserError(f"features are matched for grey or colour images, not for shape {shape}")
        if any(layer.ndim != 4 for layer in self._activations(torch.zeros(1, *shape, device=self.network.mean.device))):
            raise UserError(f"features are matched in a convolutional network, which {self.name} is not")

    def __call__(self, images: Tensor, offset: int) -> list[Tensor]:
        """Maps (batch, height, width, values): the patches first, and the deepest last.

        The patches' grid moves with `offset`. In one place, it would print itself on the samples.
        """
        patches = [_patches(images, factor, offset) for factor in SHRINKINGS]
        return [layer.permute(0, 2, 3, 1).float() for layer in (*patches, *self._activations(images))]

    def _activations(self, images: Tensor) -> list[Tensor]:
        if (growth := self.resolution / min(images.shape[2:])) > 1:
            images = interpolate(images, [round(growth * side) for side in images.shape[2:]], mode="bilinear")
        return self.network.activations(images, self.stages)


def _patches(images: Tensor, factor: int, offset: int) -> Tensor:
    height, width = (max(2 * _PATCH, side // factor) for side in images.shape[2:])
    small, (down, across) = adaptive_avg_pool2d(images, (height, width)), divmod(7 * offset % _PATCH**2, _PATCH)
    height, width = ((side // _PATCH - 1) * _PATCH for side in (height, width))
    return pixel_unshuffle(small[:, :, down : down + height, across : across + width], _PATCH)
