"""Customary discriminators for the GAN baseline."""

import math
from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn

from imle.models.networks.generator import is_convolutional, is_image


def discriminator_for(generator: nn.Module, shape: Sequence[int]) -> nn.Module:
    """Examples (batch, *shape) -> logits (batch, 1). Convolutional if the generator is."""
    if not is_image(shape):
        return _dense(math.prod(shape), 128, 128, 128)
    return nn.Sequential(
        _Centre(), _strided(*shape) if is_convolutional(generator) else _dense(math.prod(shape), 512, 256)
    )


class _Centre(nn.Module):
    def forward(self, images: Tensor) -> Tensor:
        return 2 * images - 1


def _dense(*widths: int) -> nn.Module:
    layers = nn.Sequential(nn.Flatten())
    for inputs, outputs in pairwise(widths):
        layers.extend([nn.Linear(inputs, outputs), nn.LeakyReLU(0.2)])
    return layers.append(nn.Linear(widths[-1], 1))


def _strided(channels: int, height: int, width: int) -> nn.Module:
    layers, filters = nn.Sequential(), 32
    while min(height, width) > 4:
        layers.extend([nn.Conv2d(channels, filters, 4, stride=2, padding=1), nn.LeakyReLU(0.2)])
        channels, filters, height, width = filters, min(2 * filters, 512), height // 2, width // 2
    return layers.append(_dense(channels * height * width))
