"""A generator for super-resolution, all of whose samples shrink back to their input."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import interpolate

from imle.errors import UserError
from imle.models.condition import Condition
from imle.models.networks.generator import Generator, is_image

_NOISE = 2  # values for each pixel of the small image
_DETAIL = 0.25  # the scale of what the network adds


def _layer(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.LeakyReLU(0.2, inplace=True))


class Enlarger(Generator):
    """Convolutions draw detail for a small image and its noise. A smooth image is then added, with which the whole
    shrinks to the input by averaging; only the clipping to [0, 1] can leave it slightly off.

    Args:
        width: channels at the input's size. Each doubling has fewer.
        depth: convolutions at that size, and as many at half of it.
        spread: multiplies the noise, but not in training: more variety and wider ranges, less fidelity.
    """

    def __init__(
        self,
        shape: Sequence[int],
        width: PositiveInt = 96,
        depth: PositiveInt = 2,
        spread: PositiveFloat = 1.0,
        condition: Condition | None = None,
    ) -> None:
        if not (condition and is_image(condition.shape) and is_image(shape) and condition.shape[0] == shape[0]):
            raise UserError("an enlarger must be given the small image: add condition=low_resolution")
        channels, *sides = condition.shape
        super().__init__(shape, _NOISE * math.prod(sides), None)
        self.condition, self.spread = condition, spread
        doublings = max(1, math.ceil(math.log2(shape[1] / sides[0])))
        self.near = nn.Sequential(_layer(channels + _NOISE, width), *(_layer(width, width) for _ in range(depth - 1)))
        self.far = nn.Sequential(*(_layer(width, width, 1 + (layer == 0)) for layer in range(depth)))
        self.rise = nn.Sequential(_layer(width, width))
        for wide, narrow in pairwise(widths := [width, *(max(12, width >> 2 * step + 1) for step in range(doublings))]):
            self.rise.extend([nn.Upsample(scale_factor=2), _layer(wide, narrow)])
        self.output = nn.Conv2d(widths[-1], channels, 3, padding=1)
        nn.init.normal_(self.output.weight, std=0.01)
        for name, few, many in zip(("rows", "columns"), sides, shape[1:], strict=True):
            shrink = interpolate(torch.eye(many)[None], few, mode="area")[0]
            grow = interpolate(torch.eye(few)[None, None], (few, many), mode="bicubic")[0, 0]
            self.register_buffer(f"shrink_{name}", shrink, persistent=False)
            self.register_buffer(f"grow_{name}", torch.linalg.solve(grow @ shrink, grow), persistent=False)
        self.to(memory_format=torch.channels_last)

    def forward(self, latents: Tensor, conditions: Tensor) -> Tensor:
        noise = 0.5 * (1 if self.training else self.spread) * latents.unflatten(1, (_NOISE, *conditions.shape[2:]))
        near = self.near(torch.cat([4 * conditions - 2, noise], 1).contiguous(memory_format=torch.channels_last))
        features = self.rise(near + interpolate(self.far(near), near.shape[2:]))
        detail = _DETAIL * interpolate(self.output(features), self.shape[1:], mode="bilinear").float().contiguous()
        shrink_rows, grow_rows, shrink_columns, grow_columns = self.buffers(recurse=False)
        with torch.autocast(detail.device.type, enabled=False):
            lack = conditions - shrink_rows.T @ detail @ shrink_columns
            return (detail + grow_rows.T @ lack @ grow_columns).clamp(0, 1)
