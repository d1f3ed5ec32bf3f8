"""From examples to codes, for an autoencoder."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from imle.models.networks.generator import is_image


class Encoder(nn.Module):
    """Strided convolutions for images, or two hidden layers. Each value of the code has mean 0 and variance 1."""

    offset: Tensor
    scale: Tensor

    def __init__(self, shape: Sequence[int], code_size: int, width: int) -> None:
        super().__init__()
        self.register_buffer("offset", torch.full(tuple(shape), 0.5))
        self.register_buffer("scale", torch.ones(tuple(shape)))
        self.layers, (channels, *sides) = nn.Sequential(), shape
        if is_image(shape) and max(sides) > 8:
            filters = width
            while max(sides) > 4:
                size = 4 if not self.layers and min(sides) > 1 else 3
                self.layers.extend([nn.Conv2d(channels, filters, size, stride=2, padding=1), nn.LeakyReLU(0.2)])
                channels, filters = filters, min(2 * filters, 8 * width)
                sides = [(side + 2 - size) // 2 + 1 for side in sides]
            self.layers.append(nn.Flatten())
        else:
            self.layers.extend([nn.Flatten(), nn.Linear(math.prod(shape), 8 * width), nn.LeakyReLU(0.2)])
            self.layers.extend([nn.Linear(8 * width, 8 * width), nn.LeakyReLU(0.2)])
            channels, sides = 8 * width, []
        self.layers.append(nn.Linear(channels * math.prod(sides), code_size))
        self.layers.append(nn.BatchNorm1d(code_size, affine=False))
        self.layers.to(memory_format=torch.channels_last)

    def forward(self, examples: Tensor) -> Tensor:
        return self.layers((examples - self.offset) / self.scale).float()

    @torch.no_grad()
    def calibrate(self, examples: Tensor) -> None:
        if not is_image(self.offset.shape):
            spreads = examples.std(0, correction=0)
            self.offset.copy_(examples.mean(0))
            self.scale.copy_(spreads.where(spreads > 0, 1))
