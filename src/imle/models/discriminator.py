"""Customary discriminators for the GAN baseline."""

import math
from collections.abc import Sequence

from torch import nn
from torch.nn.utils.parametrizations import spectral_norm

from imle.models.generator import is_image


def discriminator_for(generator: nn.Module, shape: Sequence[int]) -> nn.Module:
    """Examples (batch, *shape) -> logits (batch, 1). Convolutional if the generator is."""
    if is_image(shape) and any(weight.ndim == 4 for weight in generator.parameters()):
        return _convolutional(*shape)
    layers, inputs = nn.Sequential(nn.Flatten()), math.prod(shape)
    for width in (512, 256) if is_image(shape) else (256, 256, 256):
        layers.extend([nn.Linear(inputs, width), nn.LeakyReLU(0.2)])
        if is_image(shape):
            layers.append(nn.Dropout(0.3))
        inputs = width
    return layers.append(nn.Linear(inputs, 1))


def _convolutional(channels: int, height: int, width: int) -> nn.Module:
    """DCGAN's strided layers, with spectral normalisation (Miyato et al., 2018) in place of batch norm."""
    layers, filters = nn.Sequential(), 32
    while min(height, width) > 4:
        layers.extend([spectral_norm(nn.Conv2d(channels, filters, 4, stride=2, padding=1)), nn.LeakyReLU(0.2)])
        channels, filters, height, width = filters, min(2 * filters, 512), height // 2, width // 2
    return layers.extend([nn.Flatten(), spectral_norm(nn.Linear(channels * height * width, 1))])
