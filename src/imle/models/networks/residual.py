"""A modern generator: a mapping network steers residual blocks, and every resolution has an output."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn.functional import interpolate, leaky_relu, normalize, pixel_shuffle, pixel_unshuffle

from imle.models.condition import Condition
from imle.models.networks.generator import Generator, is_image, mean_logit, require_images

_SLOPE = 0.2
_SATURATED, _LEAK = 5, 0.005


def _plan(shape: Sequence[int], width: int, patch: int) -> tuple[tuple[int, int], list[int]]:
    """The first feature map's size, about 4 x 4, and each stage's channels."""
    stages = 1 + max(0, math.ceil(math.log2(max(shape[1:]) / patch / 4)))
    growth = patch * 2 ** (stages - 1)
    channels = [max(8, round(width / 8 * 0.25 ** (stage / max(1, stages - 1))) * 8) for stage in range(stages)]
    return (-(-shape[1] // growth), -(-shape[2] // growth)), channels


def _leaky_sigmoid(logits: Tensor) -> Tensor:
    excess = logits - logits.clamp(-_SATURATED, _SATURATED)
    return logits.sigmoid() + _LEAK * (excess - excess.detach())


class Block(nn.Module):
    """Two convolutions around a gain and a shift from the style. It starts as the identity, so needs no norm."""

    def __init__(self, channels: int, style_dim: int) -> None:
        super().__init__()
        self.first, self.second = (nn.Conv2d(channels, channels, 3, padding=1) for _ in range(2))
        self.steer = nn.Linear(style_dim, 2 * channels)
        nn.init.zeros_(self.second.weight)

    def forward(self, features: Tensor, style: Tensor) -> Tensor:
        gain, shift = self.steer(style)[:, :, None, None].chunk(2, 1)
        return features + self.second(leaky_relu(torch.addcmul(shift, self.first(features), 1 + gain), _SLOPE))


class ResidualGenerator(Generator):
    """Stages of `depth` blocks from about 4 x 4 upwards. Each stage adds detail to the image of the one before.

    Args:
        width: the first stage's channels. The last has a quarter of them.
        mapping_depth: hidden layers from the latent to the style, which is twice as wide as `width`.
        patch: each feature paints patch x patch pixels. 2 costs a third of what 1 does.
        sphere: use only the direction of the latent, so that a few examples cannot be left to its rare, long values.
        leaky: let a little gradient through pixels that are saturated, so that a bad step can be undone.
    """

    def __init__(
        self,
        shape: Sequence[int],
        latent_dim: PositiveInt = 64,
        width: PositiveInt = 128,
        depth: PositiveInt = 1,
        mapping_depth: PositiveInt = 2,
        patch: PositiveInt = 2,
        sphere: bool = False,
        condition: Condition | None = None,
        leaky: bool = False,
    ) -> None:
        super().__init__(shape, latent_dim, condition)
        require_images(shape)
        (self.start, channels), self.patch, style_dim = _plan(shape, width, patch), patch, 2 * width
        self.sphere, self.leaky, self.mapping = sphere, leaky, nn.Sequential()
        for inputs in [self.input_dim] + [style_dim] * (mapping_depth - 1):
            self.mapping.extend([layer := nn.Linear(inputs, style_dim), nn.LeakyReLU(_SLOPE)])
            nn.init.kaiming_normal_(layer.weight, _SLOPE)
        self.project = nn.Linear(style_dim + self.input_dim, math.prod(self.start) * channels[0])
        self.narrow = nn.ModuleList(nn.Conv2d(a, 4 * b, 1) for a, b in pairwise(channels))
        self.blocks = nn.ModuleList(nn.ModuleList(Block(size, style_dim) for _ in range(depth)) for size in channels)
        self.heads = nn.ModuleList(nn.Conv2d(size, shape[0] * patch**2, 3, padding=1) for size in channels)
        self.guides = nn.ModuleList()  # an image that is given enters every stage, so that its detail is kept
        if condition and is_image(condition.shape):
            self.guides.extend(nn.Conv2d(condition.shape[0] * patch**2, size, 3, padding=1) for size in channels)
        self.bias = nn.Parameter(torch.zeros(shape[0], 1, 1))
        self.to(memory_format=torch.channels_last)

    def pyramid(self, latents: Tensor, conditions: Tensor | None = None) -> list[Tensor]:
        """The image at every stage, the smallest first."""
        latents = self.joined(normalize(latents) * self.latent_dim**0.5 if self.sphere else latents, conditions)
        style = self.mapping(latents)
        features = self.project(torch.cat([style, latents], 1)).unflatten(1, (*self.start, -1)).permute(0, 3, 1, 2)
        logits: list[Tensor] = []
        for stage, (blocks, head) in enumerate(zip(self.blocks, self.heads, strict=True)):
            if stage > 0:
                features = pixel_shuffle(self.narrow[stage - 1](features), 2)
            if self.guides and conditions is not None:
                guide = interpolate(conditions, [side * self.patch for side in features.shape[2:]], mode="bilinear")
                features = features + self.guides[stage](pixel_unshuffle(4 * guide - 2, self.patch))
            for block in blocks.children():
                features = block(features, style)
            below = interpolate(logits[-1], scale_factor=2, mode="bilinear") if logits else self.bias
            logits.append(pixel_shuffle(head(features), self.patch).float().contiguous() + below)
        scales = [2**stage for stage in reversed(range(len(logits)))]
        sizes = [(-(-self.shape[1] // scale), -(-self.shape[2] // scale)) for scale in scales]
        squash = _leaky_sigmoid if self.leaky and self.training else torch.sigmoid
        return [squash(image[:, :, :rows, :columns]) for image, (rows, columns) in zip(logits, sizes, strict=True)]

    def forward(self, latents: Tensor, conditions: Tensor | None = None) -> Tensor:
        return self.pyramid(latents, conditions)[-1]

    @torch.no_grad()
    def calibrate(self, examples: Tensor) -> None:
        self.bias.copy_(mean_logit(examples.mean((0, 2, 3)))[:, None, None])
